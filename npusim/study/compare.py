"""Two builds, or two saved results, side by side."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npusim.errors import HostError, UsageError
from npusim.inputs import random_inputs
from npusim.program import Arrays, Program
from npusim.simulator import Simulator
from npusim.study.result import LayerRecord, PortRecords, Result, Run

Side = Simulator | Result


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


class Agreement(NamedTuple):
    same: bool | None  # None if the outputs could not be compared
    detail: str


class Regression(NamedTuple):
    metric: str
    a: float
    b: float
    threshold: float  # percent


@dataclass(frozen=True)
class Comparison:
    a: Result
    b: Result
    layers: list[tuple[LayerRecord | None, LayerRecord | None]]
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
    agreement = _agreement(a, b, inputs, seed) if outputs else Agreement(None, "as asked")
    first, second = (side if isinstance(side, Result) else Result.of(side.time()) for side in (a, b))
    return Comparison(first, second, _paired(first.layers, second.layers), agreement, dict(thresholds or {}))


def _agreement(a: Side, b: Side, inputs: Arrays | None, seed: int | None) -> Agreement:
    saved = [side.run for side in (a, b) if isinstance(side, Result)]
    if not all(saved):
        return Agreement(None, "a result of `npusim time` has none; save one of `npusim run`")
    simulators = [side for side in (a, b) if isinstance(side, Simulator)]
    if len({_signature(simulator.program) for simulator in simulators}) > 1:
        return Agreement(None, "the models take different inputs")
    if seed is None:
        seed = next((run.seed for run in saved if run and run.seed is not None), 0)
    runs, values = [run for run in saved if run], []
    for simulator in simulators:
        try:
            given, results = _run(simulator, inputs, seed)
        except HostError as error:
            return Agreement(None, str(error))
        runs.append(Run.of(simulator.program, given, results))
        values.append(results)
    fed, gave = (
        [[array.sha256 for array in getattr(run, end)] for run in runs] for end in ("inputs", "outputs")
    )
    if fed[0] != fed[1]:
        return Agreement(None, "the two ran on different inputs")
    source = (
        "their saved input" if not simulators else "the given input" if inputs else f"random input {seed}"
    )
    if gave[0] == gave[1]:
        return Agreement(True, f"bit for bit, on {source}")
    if len(gave[0]) != len(gave[1]):
        return Agreement(False, "the two have different numbers of outputs")
    index = next(i for i, (one, other) in enumerate(zip(*gave, strict=True)) if one != other)
    return Agreement(False, f"output {index}{_difference([side[index] for side in values])}, on {source}")


def _signature(program: Program) -> Hashable:
    return tuple((tensor.nbytes, tensor.dtype) for tensor in program.inputs)


def _run(simulator: Simulator, inputs: Arrays | None, seed: int) -> tuple[Arrays, Arrays]:
    program = simulator.program
    given = inputs or random_inputs(program, seed)
    stacked = any(array.nbytes > tensor.nbytes for array, tensor in zip(given, program.inputs, strict=False))
    return given, simulator.run_many(given) if stacked else simulator.run(given)


def _difference(arrays: Arrays) -> str:
    """A saved result holds only a digest of each output, so this needs both models."""
    if len(arrays) < 2:
        return ""
    one, other = (array.ravel().astype(np.float64) for array in arrays)
    if one.size != other.size or arrays[0].dtype != arrays[1].dtype:
        return " is of another shape or type"
    gaps = np.abs(one - other)
    return f" has {np.count_nonzero(gaps):,} of {one.size:,} values changed, by up to {gaps.max():g}"


def _paired(
    a: Sequence[LayerRecord], b: Sequence[LayerRecord]
) -> list[tuple[LayerRecord | None, LayerRecord | None]]:
    """By name, or where a side has only stream offsets for names, by the work done. The order is A's."""
    named = [not all(re.search(r" at 0x[0-9a-f]+", layer.name) for layer in side) for side in (a, b)]

    def key(layer: LayerRecord) -> Hashable:
        return layer.name if all(named) else layer.macs if any(named) else (layer.macs, layer.operator)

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
    pairs: list[tuple[LayerRecord | None, LayerRecord | None]] = [(None, layer) for layer in extras[-1]]
    for place, layer in enumerate(a):
        pairs += [(layer, partners.get(place)), *((None, extra) for extra in extras[place])]
    return pairs
