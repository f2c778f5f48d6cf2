"""Booting a firmware image on an emulated Corstone."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from npusim.checks.finding import Finding
from npusim.errors import UsageError
from npusim.firmware.calls import marked
from npusim.firmware.corstone import Corstone
from npusim.firmware.cpu import Cpu
from npusim.firmware.image import Load, read_image
from npusim.firmware.jobs import job_findings, workloads
from npusim.firmware.machine import Machine
from npusim.firmware.memory import BoardBus, aliases, outside, qemu_ram
from npusim.firmware.peripherals import Console
from npusim.firmware.platform import choose_platform
from npusim.firmware.profile import Profiler
from npusim.firmware.qemu import STOCK_RAM, Qemu
from npusim.firmware.result import Boot, BootJob, Ending
from npusim.firmware.semihosting import Debugger, Semihosting
from npusim.formats.limits import read_file
from npusim.hardware.board import Board
from npusim.hardware.npu import Npu
from npusim.performance import replace
from npusim.storage import StrPath

TIME_LIMIT = 60  # seconds

LoadedContent = bytes | StrPath  # or a file of it


def boot(
    firmware: StrPath,
    board: Board | str | None = None,
    npu: Npu | str | None = None,
    *,
    data: Mapping[int, LoadedContent] | Sequence[tuple[int, LoadedContent]] = (),
    dumps: Sequence[tuple[int, int]] = (),
    uart_input: bytes = b"",
    echo: Callable[[bytes], object] | None = None,
    ends_at_eot: bool = True,
    end_tag: bytes = b"",
    semihosting: Semihosting | None = None,
    profile: bool = False,
    marks: Sequence[str] = (),
    time_limit: float = TIME_LIMIT,
    cycle_limit: int | None = None,
) -> Boot:
    """Run an ELF image to its end. Without a `board` or an `npu`, those that the image is for are used.

    `data` is loaded after the image, by address. Each of `dumps` is an address and a size to read at the end.
    `echo` gets the firmware's output as it comes. `profile` counts instructions by function, and `marks` are
    patterns of functions whose calls are counted whole. `time_limit` is in seconds of this computer's time.
    """
    semihosting = semihosting or Semihosting()
    if not 0 < time_limit < math.inf or (cycle_limit is not None and cycle_limit < 1):
        raise UsageError("a limit on time or cycles must be a number above 0")
    if semihosting.folder and not Path(semihosting.folder).is_dir():
        raise UsageError(f"there is no folder {semihosting.folder} for semihosting")
    image = read_image(firmware)
    loads = [_load(*each) for each in (data.items() if isinstance(data, Mapping) else data)]
    platform = choose_platform(image, loads, board, npu)
    board = platform.board
    for address, size in dumps:
        if size < 0:
            raise UsageError(f"a dump cannot have {size:,} bytes")
        if where := outside(board, address, size):
            raise UsageError(f"a dump of {size:,} bytes at {address:#x} would reach {where}")
    entries = marked(image, [marks] if isinstance(marks, str) else marks)

    console, profiler = Console(echo, ends_at_eot, end_tag), Profiler(image) if profile else None
    with ExitStack() as resources:
        more_ram = qemu_ram(board) is not STOCK_RAM
        qemu = Qemu(resources, console.from_uart, profiler.feed if profiler else None, more_ram=more_ram)
        qemu.connect()
        deadline = time.monotonic() + time_limit
        cpu = Cpu(qemu, deadline, profiler)
        corstone = Corstone(platform, cpu, console, uart_input, qemu.uart)
        _fill(corstone.bus, [*image.loads, *loads])
        debugger = Debugger(
            semihosting, corstone.bus, console, lambda: corstone.cycle, corstone.hertz, resources
        )
        machine = Machine(image, platform, cpu, corstone, console, debugger, profiler, entries)
        ending, explanation = machine.run(deadline, cycle_limit)
        contents = tuple(corstone.bus.read(*dump) for dump in dumps) if machine.has_memory else None
        is_over = machine.has_memory and ending not in (
            Ending.TIME_LIMIT,
            Ending.CYCLE_LIMIT,
            Ending.UNSUPPORTED,
        )
        refusals = machine.driver.findings() if is_over else machine.driver.refusals
        runs = corstone.npu.runs
        work = workloads(runs, platform.npu, image.name, corstone.bus if machine.has_memory else None)

    jobs = tuple(map(BootJob, runs, machine.starters, work))
    # A fault that the firmware recovered from may be one that it meant to have.
    faults = (replace(fault, tolerated=ending is not Ending.FAULT) for fault in machine.faults)
    found = [*refusals, *_job_findings(jobs, board), *faults]
    notes = list(debugger.refusals)
    if events := sorted(corstone.npu.unknown_events):
        notes.append(f"the PMU gave 0 for events that npusim does not count: {', '.join(map(hex, events))}")
    return Boot(
        firmware=image.name,
        board=board,
        npu=platform.npu,
        assumed=platform.assumed,
        ending=ending,
        explanation=explanation,
        exit_status=machine.exit_status,
        output=bytes(console.output),
        dumps=contents,
        findings=tuple(finding for finding in found if not finding.tolerated),
        warnings=tuple(finding for finding in found if finding.tolerated),
        notes=tuple(notes),
        jobs=jobs,
        phases=machine.phases,
        calls=machine.calls.calls,
        waits=tuple(machine.waits),
    )


def _load(address: int, source: LoadedContent) -> Load:
    if isinstance(source, bytes):
        return Load(address, source, "the data")
    return Load(address, read_file(Path(source)), Path(source).name)


def _fill(bus: BoardBus, loads: Sequence[Load]) -> None:
    """A later load replaces what it covers of an earlier one."""
    filled: list[tuple[int, int]] = []
    for address, content, _ in loads:
        low = aliases(address)[0]
        high = low + len(content)
        bus.load(address, content, is_blank=not any(start < high and low < end for start, end in filled))
        filled.append((low, high))


def _job_findings(jobs: Sequence[BootJob], board: Board) -> Iterator[Finding]:
    """Each is reported for the first job that has it."""
    seen = set()
    for number, job in enumerate(jobs):
        for finding in job_findings(job.run, job.workload, board):
            if finding not in seen:
                seen.add(finding)
                sites = tuple(replace(site, node=number) for site in finding.sites)
                message = f"in job {number}, started by {job.started_in}, {finding.message}"
                yield replace(finding, message=message, sites=sites)
