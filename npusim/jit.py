"""How npusim's hot loops are compiled and cached."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def entry(function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return cast(F, numba.njit(function, cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True))


def kernel(function: F) -> F:
    """Compile a function that only compiled code calls. It may not allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(F, numba.njit(function, error_model="numpy", **options))
