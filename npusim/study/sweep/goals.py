"""Upper limits that a point must stay within."""

import math
import re
from typing import NamedTuple

from npusim.errors import UsageError
from npusim.study.sweep.worker import Figures
from npusim.units import byte_count

# Each quantity's attribute in Figures, and an example of a limit on it.
_QUANTITIES = {
    "latency": ("latency_ms", "1ms"),
    "cycles": ("cycles", "500000"),
    "sram": ("sram_bytes", "256KiB"),
    "ext": ("ext_bytes", "2MiB"),
    "macs": ("npu_macs", "256"),
}
_MILLISECONDS = {"s": 1e3, "ms": 1, "us": 1e-3, "µs": 1e-3}


class Goal(NamedTuple):
    attribute: str
    limit: float
    strict: bool
    text: str

    @staticmethod
    def parse(text: str) -> "Goal":
        """Read `latency<1ms` or `sram<=256KiB`. A plain `=`, which needs no quotes in a shell, means `<=`."""
        match = re.fullmatch(r"\s*(\w+)\s*(<=|<|=)\s*(.+?)\s*", text)
        if not match or match[1].lower() not in _QUANTITIES:
            examples = ", ".join(f"{name}<={example}" for name, (_, example) in _QUANTITIES.items())
            raise UsageError(f"cannot read the goal {text!r}; goals are like {examples}")
        name, strict, amount = match[1].lower(), match[2] == "<", match[3]
        attribute, example = _QUANTITIES[name]
        limit = _limit(attribute, amount.lower())
        if limit is None or not 0 <= limit < math.inf:
            raise UsageError(f"cannot read the limit in the goal {text!r}; write it like {name}<={example}")
        return Goal(attribute, limit, strict, f"{name} {'<' if strict else '<='} {amount}")

    def met_by(self, figures: Figures) -> bool:
        value: float = getattr(figures, self.attribute)
        return value < self.limit if self.strict else value <= self.limit

    def excess(self, figures: Figures) -> float:
        """How far over the limit, as a share of it."""
        value: float = getattr(figures, self.attribute)
        return max(value - self.limit, 0) / (self.limit or 1)

    def __str__(self) -> str:
        return self.text


def _limit(attribute: str, amount: str) -> float | None:
    if attribute.endswith("_bytes"):
        return byte_count(amount)
    number = amount.rstrip("".join(_MILLISECONDS))
    units = _MILLISECONDS if attribute == "latency_ms" else {"": 1}
    try:
        return float(number) * units[amount.removeprefix(number)]
    except (ValueError, KeyError):
        return None
