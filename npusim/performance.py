"""Two ways in which long streams stay quick."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")


class Memoised:
    """A frozen dataclass that keeps what is worked out from it, for as long as it lives."""

    def memo(self, work_out: Callable[..., T], *arguments: Hashable) -> T:
        """`work_out(self, *arguments)`, worked out only once."""
        known, key = vars(self).setdefault("_known", {}), (work_out, arguments)
        if key not in known:
            known[key] = work_out(self, *arguments)
        found: T = known[key]
        return found

    def __getstate__(self) -> dict[str, Any]:
        """Only its fields, so that equal objects have equal pickles."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector doubles the time of work that makes many objects and keeps them all."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
