"""Marks for the functions that compiled code calls. They may neither allocate nor raise."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

MARKED: dict[Callable[..., Any], bool] = {}  # and whether each is inlined


def kernel(function: F) -> F:
    MARKED[function] = False
    return function


def inline(function: F) -> F:
    """A kernel that is copied into each caller, where constant arguments fold away."""
    MARKED[function] = True
    return function
