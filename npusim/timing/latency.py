"""A whole inference: the NPU's jobs, the driver around each and the CPU's operators, which all take turns."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from npusim.hardware.system import System
from npusim.program import CpuOperator, Program, Stream
from npusim.timing.cpu import cpu_cycles


class CpuTiming(NamedTuple):
    """An operator that runs on the CPU."""

    name: str
    operator: str
    cycles: int | None  # of the CPU's clock; None if npusim has no cost for it
    ms: float  # 0 if it has none
    reason: str  # why it is not on the NPU
    node: int  # index in Program.nodes


class Phase(NamedTuple):
    kind: Literal["NPU", "CPU", "driver"]
    name: str
    start_ms: float
    end_ms: float
    cycle: int  # NPU_ACTIVE at its start


class Latency(NamedTuple):
    npu_ms: float
    cpu_ms: float  # of the operators that have a cost
    driver_ms: float


def time_cpu(program: Program, system: System) -> tuple[CpuTiming, ...]:
    costs = program.memo(_cpu_cycles, system.cpu.beside(program.npu))
    return tuple(
        CpuTiming(
            node.name, node.operator, cycles, _ms(cycles or 0, system.cpu_mhz), _reason(program, node), index
        )
        for index, node, cycles in costs
    )


def _cpu_cycles(program: Program, core: str) -> list[tuple[int, CpuOperator, int | None]]:
    nodes = ((index, node) for index, node in enumerate(program.nodes) if isinstance(node, CpuOperator))
    return [(index, node, cpu_cycles(node, core)) for index, node in nodes]


def _reason(program: Program, node: CpuOperator) -> str:
    if program.compilation.source:
        return program.known_reason(node) or "Vela gave no reason"
    return program.known_reason(node) or "the file does not record why; `npusim check` asks Vela"


def latency(system: System, job_cycles: Sequence[int], operators: Sequence[CpuTiming]) -> Latency:
    driver_ms = _ms(len(job_cycles) * system.cpu.driver_cycles, system.cpu_mhz)
    return Latency(
        _ms(sum(job_cycles), system.clock_mhz), sum((each.ms for each in operators), 0.0), driver_ms
    )


def phases(
    program: Program, system: System, job_cycles: Sequence[int], operators: Sequence[CpuTiming]
) -> Iterator[Phase]:
    """In order. All of the driver's time is put before its job."""
    jobs, left, driver_ms = (
        enumerate(job_cycles),
        iter(operators),
        _ms(system.cpu.driver_cycles, system.cpu_mhz),
    )
    now, cycle = 0.0, 0
    for node in program.nodes:
        if isinstance(node, Stream):
            number, cycles = next(jobs)
            if driver_ms:
                yield Phase("driver", f"job {number}", now, now := now + driver_ms, cycle)
            yield Phase("NPU", f"job {number}", now, now := now + _ms(cycles, system.clock_mhz), cycle)
            cycle += cycles
        else:
            yield Phase("CPU", node.name, now, now := now + next(left).ms, cycle)


def _ms(cycles: int, clock_mhz: float) -> float:
    return cycles / clock_mhz / 1e3
