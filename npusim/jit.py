"""How npusim's hot loops are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, config

from npusim.storage import cache_dir

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def cpu_features() -> frozenset[str]:
    listed = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return frozenset(feature[1:] for feature in listed.split(",") if feature.startswith("+"))


def entry(function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    digest = hashlib.sha256(
        repr((sorted(cpu_features()), config.BOUNDSCHECK, os.environ.get("NPUSIM_PORTABLE"))).encode()
    )
    for path in sorted(
        [
            *Path(function.__code__.co_filename).parent.glob("*.py"),
            Path(__file__).parent / "core/jobs.py",
            Path(__file__).parent / "operations/operation.py",
        ]
    ):
        digest.update(path.read_bytes())
    usual, config.CACHE_DIR = config.CACHE_DIR, str(cache_dir() / "kernels" / digest.hexdigest()[:16])
    try:
        return cast(F, numba.njit(function, cache=True, nogil=True, **_OPTIONS))
    finally:
        config.CACHE_DIR = usual


def kernel(function: F) -> F:
    """Compile a function that only compiled code calls. It may not allocate."""
    return cast(F, numba.njit(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS))


def inline(function: F) -> F:
    """A kernel that is copied into each caller, where constant arguments fold away."""
    return cast(F, numba.njit(function, no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS))
