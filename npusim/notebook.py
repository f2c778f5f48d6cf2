"""Results that show themselves in a notebook. They do not know how: the package's `__init__` says."""

from collections.abc import Callable
from typing import ClassVar


class Displayable:
    render: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return Displayable.render(self)
