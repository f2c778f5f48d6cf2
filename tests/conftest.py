"""What all tests share: the example network, compiled models, the cache and the property-test profile."""

import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import npusim
from examples.network import write_network
from tests.support.paths import ROOT, SHARED

# Vela's builds and numba's kernels outlive a run, but stay out of the user's own cache.
os.environ.setdefault("NPUSIM_CACHE", str(ROOT / ".npusim_cache"))

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--whole-matrix",
        action="store_true",
        help="run the differential and corpus tests on all eleven NPUs, not on a part of them",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "whole_matrix: runs only with --whole-matrix")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("whole_matrix"):
        config.hook.pytest_deselected(
            items=[item for item in items if item.get_closest_marker("whole_matrix")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("whole_matrix")]


@pytest.fixture(scope="session")
def example(tmp_path_factory) -> Path:
    """The example network, uncompiled: int8 (1, 96, 96, 3) to int8 (1, 10)."""
    return write_network(tmp_path_factory.mktemp("network") / "example.tflite")


@pytest.fixture(scope="session")
def example_for(example):
    """`example_for(npu, **options of npusim.load)` gives the example's Program. Flags go in a tuple."""
    return cache(lambda npu="ethos-u55-128", **options: npusim.load(example, npu, **options))


@pytest.fixture
def compile_model(tmp_path):
    """`compile_model(model, *outputs, npu=..., **options of npusim.load)` gives a built model's Program."""

    def compile_model(model, *outputs, npu="ethos-u55-128", **options):
        return npusim.load(model.save(tmp_path / "model.tflite", *outputs), npu, **options)

    return compile_model


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of third-party models and measurements. Only tests marked `corpus` may use it."""
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is missing")
    return SHARED
