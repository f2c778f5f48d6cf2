"""Two builds, or two saved results, side by side."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npusim.errors import UsageError
from npusim.program import Arrays
from npusim.study.agreement import Agreement, Side, agreement
from npusim.study.result import LayerRecord, PortRecords, Result

Pair = tuple[LayerRecord | None, LayerRecord | None]  # a layer of A and of B


def traffic(ports: PortRecords) -> int:
    return sum(port.read_bytes + port.write_bytes for port in (ports.sram, ports.ext))


METRICS: dict[str, Callable[[Result], float]] = {  # lower is better
    "cycles": lambda result: result.cycles,
    "latency": lambda result: result.latency_ms,
    "traffic": lambda result: traffic(result.ports),
    "sram_traffic": lambda result: result.ports.sram.read_bytes + result.ports.sram.write_bytes,
    "ext_traffic": lambda result: result.ports.ext.read_bytes + result.ports.ext.write_bytes,
    "sram": lambda result: result.memory["sram"].needed,
    "ext": lambda result: result.memory["ext"].needed,
}


class Regression(NamedTuple):
    metric: str
    a: float
    b: float
    threshold: float  # percent


@dataclass(frozen=True)
class Comparison:
    a: Result
    b: Result
    layers: list[Pair]
    outputs: Agreement
    thresholds: Mapping[str, float]

    @property
    def regressions(self) -> list[Regression]:
        """The metrics in which B is worse than A by more than their threshold."""
        gauged = (
            Regression(name, METRICS[name](self.a), METRICS[name](self.b), percent)
            for name, percent in self.thresholds.items()
        )
        return [r for r in gauged if (r.b - r.a) * 100 > r.a * r.threshold]

    @property
    def passed(self) -> bool:
        return self.outputs.same is not False and not self.regressions


def compare(
    a: Side,
    b: Side,
    *,
    thresholds: Mapping[str, float] | None = None,
    inputs: Arrays | None = None,
    seed: int | None = None,
    outputs: bool = True,
) -> Comparison:
    """Compare B with the baseline A. Models get `inputs`, or random ones seeded as a saved run was."""
    for name, percent in (thresholds or {}).items():
        if name not in METRICS:
            raise UsageError(f"there is no threshold on {name!r}; choose from {', '.join(METRICS)}")
        if not 0 <= percent < float("inf"):
            raise UsageError(f"the threshold on {name} is {percent}; give a percentage from 0 up")
    agreed = agreement(a, b, inputs, seed) if outputs else Agreement(None, "as asked")
    first, second = (side if isinstance(side, Result) else Result.of(side.time()) for side in (a, b))
    return Comparison(first, second, _paired(first.layers, second.layers), agreed, dict(thresholds or {}))


def _paired(a: Sequence[LayerRecord], b: Sequence[LayerRecord]) -> list[Pair]:
    """By name, or where a side has only stream offsets for names, by the work done. The order is A's."""
    named = [not all(re.search(r" at 0x[0-9a-f]+", layer.name) for layer in side) for side in (a, b)]

    def key(layer: LayerRecord) -> Hashable:
        if all(named):
            return layer.name
        return layer.macs if any(named) else (layer.macs, layer.operator)  # a database renames operators too

    places = defaultdict[Hashable, deque[int]](deque)
    for place, layer in enumerate(a):
        places[key(layer)].append(place)
    partners: dict[int, LayerRecord] = {}
    extras, place = defaultdict(list), -1  # layers of B alone, by the layer of A that they follow
    for layer in b:
        if places[key(layer)]:
            place = places[key(layer)].popleft()
            partners[place] = layer
        else:
            extras[place].append(layer)
    pairs: list[Pair] = [(None, layer) for layer in extras[-1]]
    for place, layer in enumerate(a):
        pairs += [(layer, partners.get(place)), *((None, extra) for extra in extras[place])]
    return pairs
