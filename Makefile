# Each target sets up what it needs in .venv. Nothing is installed anywhere else.
PYTHON ?= python3
BIN := .venv/bin
TORCH := .venv/executorch
VELAS := 3.12.0 4.2.0 4.5.0 5.0.0 5.1.0 5.2.0

.PHONY: reports demo test lint fuzz executorch executorch-suite corpus matrix releases some-release benchmarks clean

demo: .venv/.npusim
	mkdir -p out
	$(BIN)/python examples/network.py out/example.tflite
	$(BIN)/npusim run out/example.tflite --board nuvoton-m55m1 --place constants=flash --report out/example.html

test: .venv/.test
	$(BIN)/pytest -q -n auto

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/.test
	PYTHONPATH=examples $(BIN)/python -m tests.fuzz $(FUZZ)

# PyTorch is compiled to bytecode as it is imported: pip would take a minute over all of it.
executorch executorch-suite: export PYTHONDONTWRITEBYTECODE =
executorch executorch-suite: export OMP_NUM_THREADS = 1

# Real exports, and a part of ExecuTorch's own tests, which the commit decides.
executorch: $(TORCH)/.npusim
	$(TORCH)/bin/pytest -q -n auto -m "" -W ignore tests/executorch/test_*.py tests/corpus/test_cases_pte.py
	$(TORCH)/bin/python -m tests.executorch.arm_suite -q --sample 8

executorch-suite: $(TORCH)/.npusim
	$(TORCH)/bin/python -m tests.executorch.arm_suite -q -n auto $(SUITE)

# The next targets read third-party models and measurements from ../shared.
corpus: .venv/.test
	$(BIN)/pytest -q -n auto -m corpus

matrix: .venv/.test
	$(BIN)/pytest -q -n auto -m "" --whole-matrix

releases: $(VELAS:%=release-%)

# A part of one release's tests. The commit decides which.
some-release:
	$(MAKE) SHARE=0.25 release-$$(git rev-parse HEAD | cksum | awk '{ n = split("$(VELAS)", v); print v[$$1 % n + 1] }')

release-%: .venv/.test .venv/vela/%/bin/vela
	NPUSIM_VELA=$(CURDIR)/.venv/vela/$*/bin/vela $(BIN)/pytest -q -n auto -m "" --each-family --share $(or $(SHARE),1) \
		tests/differential tests/tosa tests/corpus/test_sources.py

benchmarks: .venv/.npusim
	$(BIN)/python -m benchmarks

reports: .venv/.test
	$(BIN)/python reports/regenerate.py

clean:
	rm -rf .venv out build *.egg-info .*_cache .hypothesis

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/vela/%/bin/vela
.venv/vela/%/bin/vela: | $(BIN)/python
	$(PYTHON) -m venv --without-pip .venv/vela/$*
	$(BIN)/pip --python .venv/vela/$*/bin/python install -q ethos-u-vela==$* $(if $(filter 3.% 4.0.% 4.1.%,$*),"numpy<2")

$(TORCH)/.executorch:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install -q --no-compile torch==2.13.0 "executorch[ethos-u]==1.4.1" pytest pytest-xdist
	$(TORCH)/bin/pip freeze > $(TORCH)/packages.txt
	touch $@

# grep lists any package that npusim changed, which fails the target.
$(TORCH)/.npusim: pyproject.toml $(TORCH)/.executorch
	$(TORCH)/bin/pip install -q --no-compile -e ".[executorch]"
	! $(TORCH)/bin/pip freeze | grep -vxFf - $(TORCH)/packages.txt
	touch $@

.venv/.npusim: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[test]"
	touch $@

.venv/.lint: .venv/.test
	$(BIN)/pip install -q -e ".[test,lint]"
	touch $@
