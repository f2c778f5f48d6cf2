"""All that `npusim check` finds out about a program and the board that it is meant for."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from npusim.analysis.lifetimes import MemoryMap, memory_map
from npusim.analysis.paths import longest
from npusim.checks.capacity import MemoryUse, memory_use
from npusim.checks.finding import Finding
from npusim.checks.hazards import hazards
from npusim.checks.preflight import cpu_operators, preflight, unused_npu
from npusim.errors import StreamError
from npusim.hardware.board import Board, find_board
from npusim.hardware.npu import Npu, find_npu
from npusim.hardware.system import System
from npusim.loading import recompiled
from npusim.placement import system_for
from npusim.program import Program
from npusim.storage import StrPath


@dataclass(frozen=True)
class CheckResult:
    program: Program
    system: System
    npu: Npu  # the board's
    findings: list[Finding]
    warnings: list[Finding]
    memory_map: MemoryMap | None  # None if a stream cannot be followed, as when an access is out of bounds
    memory: dict[str, MemoryUse]  # by the memory's name
    cpu_operators: Counter[str]


def check(
    program: Program,
    system: System | StrPath | None = None,
    npu: Npu | str | None = None,
    *,
    board: Board | StrPath | None = None,
) -> CheckResult:
    """Look for hazards, and test the program against a board. By default that has the program's own NPU."""
    npu = find_npu(npu or (program.npu if board is None else find_board(board).npu_for(program.npu)))
    system = system_for(program, system, npu=npu, board=board)
    rebuild = partial(recompiled, program) if program.compilation.source else None
    found = [*preflight(program, system, npu, rebuild), *unused_npu(program), *hazards(program)]
    try:
        memory = memory_map(longest(program))
    except StreamError:
        memory = None
    return CheckResult(
        program,
        system,
        npu,
        [finding for finding in found if not finding.tolerated],
        [finding for finding in found if finding.tolerated],
        memory,
        memory_use(program, system) if memory else {},
        cpu_operators(program),
    )
