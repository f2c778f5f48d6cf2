"""What all tests share: the example network, compiled models, the cache and the property-test profile."""

import os
import random
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import npusim
from examples.network import write_network
from tests.support import releases
from tests.support.matrix import turn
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
    parser.addoption(
        "--each-family", action="store_true", help="run every corpus model on one NPU of each family"
    )
    parser.addoption(
        "--share", type=float, default=1, help="run only this share of the tests; each commit takes others"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "whole_matrix: runs only with --whole-matrix")
    config.addinivalue_line("markers", "each_family(runs): whether it runs with --each-family")
    config.addinivalue_line(
        "markers", "since(first, for_u85): runs only with these releases of Vela or later"
    )


def pytest_collection_modifyitems(config, items):
    chosen = {item for item in items if _is_asked_for(item, config) and _suits_the_release(item)}
    if (share := config.getoption("share")) < 1:
        chosen = {item for item in chosen if random.Random(f"{turn()} {item.nodeid}").random() < share}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


def _is_asked_for(item, config):
    if config.getoption("whole_matrix"):
        return True
    if config.getoption("each_family") and (mark := item.get_closest_marker("each_family")):
        return mark.args[0]
    return not item.get_closest_marker("whole_matrix")


def _suits_the_release(item):
    npu = str(item.callspec.params.get("npu", "")) if hasattr(item, "callspec") else ""
    return releases.has(npu) and all(
        releases.within(mark.args["u85" in npu]) for mark in item.iter_markers("since")
    )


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
