# Each target sets up what it needs in .venv. Nothing is installed anywhere else.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: reports demo test lint fuzz corpus matrix benchmarks clean

demo: .venv/.npusim
	mkdir -p out
	$(BIN)/python examples/network.py out/example.tflite
	$(BIN)/npusim run out/example.tflite --npu ethos-u55-128 --report out/example.html

test: .venv/.test
	$(BIN)/pytest -q -n auto

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/.test
	PYTHONPATH=examples $(BIN)/python -m tests.fuzz $(FUZZ)

# These three read third-party models and measurements from ../shared.
corpus: .venv/.test
	$(BIN)/pytest -q -n auto -m corpus

matrix: .venv/.test
	$(BIN)/pytest -q -n auto -m "" --whole-matrix

benchmarks: .venv/.npusim
	$(BIN)/python -m benchmarks

reports: .venv/.test
	$(BIN)/python reports/regenerate.py

clean:
	rm -rf .venv out build *.egg-info .*_cache .hypothesis

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.npusim: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[test]"
	touch $@

.venv/.lint: .venv/.test
	$(BIN)/pip install -q -e ".[test,lint]"
	touch $@
