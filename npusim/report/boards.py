"""Boards on the terminal."""

import re
from collections.abc import Iterable, Iterator

from rich.console import RenderableType

from npusim.hardware.board import Board
from npusim.hardware.memory_system import Memory, System
from npusim.report.terminal import facts, heading, table
from npusim.report.text import byte_size, percent
from npusim.study.conditions import check_text


def boards_table(boards: Iterable[Board]) -> RenderableType:
    def row(board: Board) -> list[str]:
        system = board.system(board.npu())
        error = " to ".join(percent(check.median) for check in board.checked) or "not checked"
        cpu = board.cpu.removeprefix("cortex-")
        npu = board.npus[0].removeprefix("ethos-") + "+" * (len(board.npus) > 1)
        return [board.name, npu, f"{system.clock_mhz:g}", cpu, memories_text(system), error]

    return table(["board", "NPU", ">MHz", "CPU", "memories", ">median error"], map(row, boards))


def board_parts(board: Board, system: System, file: str) -> Iterator[RenderableType]:
    yield heading(f"{board.name}: {board.title}" if board.title else board.name)
    yield facts(
        {
            "NPU": f"{' or '.join(board.npus)}, at {system.clock_mhz:g} MHz",
            "CPU": f"{board.cpu}, at {system.cpu_mhz:g} MHz",
            "driver": f"{system.cpu.driver_cycles:,} CPU cycles for each job",
            "checked": [f"with {', '.join(c.memories)}: {check_text(c)}" for c in board.checked] or "no",
            "file": file,
        }
    )
    rows = (
        [m.name, _size(m), m.port, "yes" if m.writable else "no", str(m.read_latency), f"{m.bandwidth or ''}"]
        for m in system.memories
    )
    yield table(["memory", ">size", "port", "writable", ">read latency", ">bytes/cycle"], rows)


def memories_text(system: System) -> str:
    return ", ".join(f"{memory.name} {_size(memory)}" for memory in system.memories)


def _size(memory: Memory) -> str:
    return "any" if memory.size is None else re.sub(r"\.0+ |(?<=\.\d)0 ", " ", byte_size(memory.size))
