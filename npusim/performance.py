"""Ways in which start-up and long streams stay quick.

Plain records are msgspec Structs, which take a twentieth of a frozen dataclass's time to define and to make.
Dataclasses are for those that leave fields out of their `repr`, keep a memo, or go into a user's table.
"""

import dataclasses
import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from dataclasses import replace as replace  # whose keywords mypy checks
else:

    def replace(record, /, **changes):
        """A changed copy of a Struct or a dataclass: Python 3.13's `copy.replace`."""
        if hasattr(record, "__replace__"):
            return record.__replace__(**changes)
        return dataclasses.replace(record, **changes)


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
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]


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
