"""Two builds, or two saved results, side by side."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import structs

from npusim.errors import HostError, MissingWeightsError, UsageError
from npusim.program import COPY, Arrays, Program
from npusim.runtime.inputs import random_inputs
from npusim.simulator import Simulator
from npusim.study.pairing import LayerPair, OfmDepth, ofm_depths, paired
from npusim.study.result import PortRecords, Result, Run, UntimedRecord, needed

Side = Simulator | Result

CPU_OPERATORS = "cpu_operators"  # the metric of a regression that no threshold allows


def cpu_operators(result: Result) -> Counter[str]:
    """A runtime's own copying is not counted."""
    return Counter(node.operator for node in result.cpu_operators if node.operator != COPY)


def untimed(result: Result) -> Counter[str]:
    """Those that are in none of the metrics."""
    return Counter(node.operator for node in result.untimed if node.operator != COPY)


def traffic(ports: PortRecords) -> int:
    return sum(port.read_bytes + port.write_bytes for port in (ports.sram, ports.ext))


METRICS: dict[str, Callable[[Result], float]] = {  # lower is better
    "cycles": lambda result: result.cycles,
    "latency": lambda result: result.latency_ms,
    "energy": lambda result: result.energy_uj or 0,
    "traffic": lambda result: traffic(result.ports),
    "sram_traffic": lambda result: result.ports.sram.read_bytes + result.ports.sram.write_bytes,
    "ext_traffic": lambda result: result.ports.ext.read_bytes + result.ports.ext.write_bytes,
    "sram": lambda result: needed(result.memory, "sram"),
    "ext": lambda result: needed(result.memory, "ext"),
}


class Regression(NamedTuple):
    metric: str
    a: float
    b: float
    threshold: float  # percent


class Agreement(NamedTuple):
    same: bool | None  # None if the outputs could not be compared
    detail: str


class PaddedOfm(NamedTuple):
    """A layer whose depth differs between the sides, and on this one does not fill its last brick."""

    side: str
    layer: str
    channels: int
    stored: int


@dataclass(frozen=True)
class Comparison:
    a: Result
    b: Result
    layers: list[LayerPair]
    outputs: Agreement
    thresholds: Mapping[str, float]
    padded: tuple[PaddedOfm, ...] = ()

    @property
    def moved_to_cpu(self) -> Counter[str]:
        return cpu_operators(self.b) - cpu_operators(self.a)

    @property
    def regressions(self) -> list[Regression]:
        """The metrics in which B is worse than A by more than their threshold.

        No threshold is met by leaving work to the CPU. That work must have a cost, and the latency must
        then stay within its own threshold, or else that on cycles, or else not rise. On another board,
        whose clock may differ, the threshold on cycles holds for the latency too.
        """
        thresholds = dict(self.thresholds)
        is_other_board = self.b.board_check and self.a.system != self.b.system
        if (thresholds and self.moved_to_cpu) or ("cycles" in thresholds and is_other_board):
            thresholds.setdefault("latency", thresholds.get("cycles", 0))
        gauged = (
            Regression(name, METRICS[name](self.a), METRICS[name](self.b), percent)
            for name, percent in thresholds.items()
        )
        found = [r for r in gauged if (r.b - r.a) * 100 > r.a * r.threshold]
        if thresholds and (untimed(self.b) - untimed(self.a) or not self.b.layers):
            before, after = (cpu_operators(side).total() for side in (self.a, self.b))
            found.append(Regression(CPU_OPERATORS, before, after, 0))
        return found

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
    agreed = _agreement(a, b, inputs, seed) if outputs else Agreement(None, "as asked")
    (first, depths_a), (second, depths_b) = _timed(a, b)
    first, second = _costed_like(first, second), _costed_like(second, first)
    if "energy" in (thresholds or {}) and None in (first.energy_uj, second.energy_uj):
        raise UsageError(
            "a threshold on energy needs coefficients on both sides, such as --set energy.mac_pj=0.2"
        )
    layers = paired(first.layers, second.layers)
    padded = tuple(_padded(layers, depths_a, depths_b))
    return Comparison(first, second, layers, agreed, dict(thresholds or {}), padded)


def _costed_like(result: Result, other: Result) -> Result:
    """Without the cost of the operators that are untimed on the other side, as all are in an old result."""
    spare, operators = Counter(node.operator for node in other.untimed), []
    spare.subtract(node.operator for node in result.untimed)
    for node in result.cpu_operators:
        is_matched = node.cycles is not None and spare[node.operator] > 0
        spare[node.operator] -= is_matched
        operators.append(structs.replace(node, cycles=None, ms=0.0) if is_matched else node)
    cpu_ms = sum((node.ms for node in operators), 0.0)
    return structs.replace(
        result,
        cpu_operators=tuple(operators),
        untimed=tuple(UntimedRecord.like(node) for node in operators if node.cycles is None),
        cpu_ms=cpu_ms,
        latency_ms=result.npu_ms + cpu_ms + result.driver_ms,
    )


def _timed(a: Side, b: Side) -> list[tuple[Result, dict[str, OfmDepth]]]:
    """A saved result has no stream, so the shapes of its layers are unknown."""
    if isinstance(a, Simulator) and isinstance(b, Simulator):
        timings = [side.time() for side in (a, b)]
        return [(Result.of(timing), ofm_depths(timing)) for timing in timings]
    return [(side if isinstance(side, Result) else Result.of(side.time()), {}) for side in (a, b)]


def _padded(layers: list[LayerPair], *depths: dict[str, OfmDepth]) -> Iterator[PaddedOfm]:
    for pair in layers:
        found = {
            side: (layer.name, known[layer.name])
            for side, layer, known in zip("AB", pair, depths, strict=True)
            if layer and layer.name in known
        }
        if len({depth.channels for _, depth in found.values()}) > 1:
            yield from (
                PaddedOfm(side, name, *d) for side, (name, d) in found.items() if d.stored > d.channels
            )


def _agreement(a: Side, b: Side, inputs: Arrays | None, seed: int | None) -> Agreement:
    simulators = [side for side in (a, b) if isinstance(side, Simulator)]
    runs = [side.run for side in (a, b) if isinstance(side, Result) and side.run]
    if len(simulators) + len(runs) < 2:
        return Agreement(None, "a result of `npusim time` has none; save one of `npusim run`")
    if len({_signature(simulator.program) for simulator in simulators}) > 1:
        return Agreement(None, "the models take different inputs")
    if seed is None:
        seed = next((run.seed for run in runs if run.seed is not None), 0)
    values = []
    for simulator in simulators:
        given = inputs or random_inputs(simulator.program, seed)
        try:
            values.append(_run(simulator, given))
        except (HostError, MissingWeightsError) as error:
            return Agreement(None, str(error))
        runs.append(Run.of(simulator.program, given, values[-1]))
    fresh = "the given input" if inputs else f"random input {seed}"
    return _agreement_of_runs(*runs, values=values, source=fresh if simulators else "their saved input")


def _agreement_of_runs(one: Run, other: Run, *, values: list[Arrays], source: str) -> Agreement:
    """`values` are the outputs of whichever sides were run here."""
    if [array.sha256 for array in one.inputs] != [array.sha256 for array in other.inputs]:
        return Agreement(None, "the two ran on different inputs")
    if len(one.outputs) != len(other.outputs):
        return Agreement(False, "the two have different numbers of outputs")
    for index, (a, b) in enumerate(zip(one.outputs, other.outputs, strict=True)):
        if a.sha256 != b.sha256:
            return Agreement(False, f"output {index}{_difference([v[index] for v in values])}, on {source}")
    return Agreement(True, f"bit for bit, on {source}")


def _signature(program: Program) -> Hashable:
    return tuple((tensor.nbytes, tensor.dtype) for tensor in program.inputs)


def _run(simulator: Simulator, inputs: Arrays) -> Arrays:
    tensors = simulator.program.inputs
    stacked = any(array.nbytes > tensor.nbytes for array, tensor in zip(inputs, tensors, strict=False))
    return simulator.run_many(inputs) if stacked else simulator.run(inputs)


def _difference(arrays: Arrays) -> str:
    """A saved result holds only a digest of each output, so this needs both models."""
    if len(arrays) < 2:
        return ""
    one, other = (array.ravel().astype(np.float64) for array in arrays)
    if one.size != other.size or arrays[0].dtype != arrays[1].dtype:
        return " is of another shape or type"
    gaps = np.abs(one - other)
    return f" has {np.count_nonzero(gaps):,} of {one.size:,} values changed, by up to {gaps.max():g}"
