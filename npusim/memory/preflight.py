"""Whether a program can run on a particular board: its NPU, its core driver and its memories."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from npusim.errors import UnsetRegisterError
from npusim.hardware.npu import ALIGNMENT, Family, Npu
from npusim.hardware.system import PORTS, Memory, MemoryMode, PortName, System
from npusim.memory.evidence import site
from npusim.memory.finding import Finding, Kind, Site
from npusim.memory.lifetimes import MemoryMap
from npusim.memory.touch import all_touches
from npusim.program import (
    COPY,
    FAST_SCRATCH,
    Buffer,
    CpuOperator,
    Program,
    Purpose,
    Reservation,
    Runtime,
    Stream,
)

_ARCHITECTURES = {Family.U55: (1, 1), Family.U65: (1, 0), Family.U85: (2, 0)}  # in the core driver's headers
_CUSTOM_DMA = 1 << 27


Rebuild = Callable[[], Program]  # the same model, compiled with --optimise Size


@dataclass(frozen=True)
class MemoryUse:
    buffers: tuple[Buffer, ...]
    needed: int  # what firmware must reserve
    peak: int  # the most that is live at once
    size: int | None  # what the system has, if it says
    parts: Mapping[str, int]  # of what is needed, largest first


def memory_use(program: Program, system: System, memory: MemoryMap) -> dict[PortName, MemoryUse]:
    use, mode = {}, _mode(program, system)
    for port in PORTS:
        buffers = tuple(buffer for buffer in program.buffers if mode.port(buffer.purpose.value) == port)
        shares = _reservations(program, mode, port)
        constant = sum(share.size for share in shares if share.purpose is Purpose.CONSTANTS)
        live = memory.peak([buffer for buffer in buffers if buffer.purpose is not Purpose.CONSTANTS])
        parts = _by_name(shares)
        needed = sum(parts.values())
        use[port] = MemoryUse(buffers, needed, min(constant + live, needed), system.memory(port).size, parts)
    return use


def preflight(
    program: Program, system: System, npu: Npu | None = None, smallest: Rebuild | None = None
) -> list[Finding]:
    """What would stop a program on a board with this system and NPU; by default, the NPU is its own."""
    npu = npu or program.npu
    refusals = dict.fromkeys(refusal for stream in program.all_streams for refusal in _refusals(stream, npu))
    return [
        *file_faults(program),
        *(Finding(Kind.DRIVER, message, fix) for message, fix in refusals),
        *_mode_faults(program, _mode(program, system), npu),
        *_shortages(program, system, npu, smallest),
    ]


def unused_npu(program: Program) -> Iterator[Finding]:
    if not program.all_streams:
        fix = "run Vela with --show-cpu-operations to see why; it takes only quantised operators"
        yield Finding(Kind.NPU_UNUSED, "Vela left every operator on the CPU", fix, tolerated=True)


def file_faults(program: Program) -> Iterator[Finding]:
    for message, fix, by_driver in program.deployment.refusals:
        yield Finding(Kind.DRIVER if by_driver else Kind.RUNTIME, message, fix)


def cpu_operators(program: Program) -> Counter[str]:
    """The operators that firmware must register besides the NPU's own, and how often each occurs."""
    return Counter(
        node.operator for node in program.all_nodes if isinstance(node, CpuOperator) and node.operator != COPY
    )


def _mode(program: Program, system: System) -> MemoryMode:
    return system.memory_mode or MemoryMode(program.memory_mode or MemoryMode.usual(program.npu))


def _reservations(program: Program, mode: MemoryMode, port: PortName) -> list[Reservation]:
    shares = list(program.reservations)
    if program.deployment.runtime is Runtime.TFLITE_MICRO and mode is MemoryMode.DEDICATED_SRAM:
        # The driver moves region 2 to its fast memory, whether or not the stream uses it.
        size = max((stream.region_sizes[FAST_SCRATCH] for stream in program.all_streams), default=0)
        shares = [share for share in shares if share.purpose is not Purpose.FAST_SCRATCH]
        shares.append(Reservation("fast scratch", Purpose.FAST_SCRATCH, size))
    return [share for share in shares if share.size and mode.port(share.purpose.value) == port]


def _by_name(shares: list[Reservation]) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for name, _, size in shares:
        sizes[name] += size
    return dict(sizes.most_common())


def _refusals(stream: Stream, npu: Npu) -> Iterator[tuple[str, str]]:
    """The core driver's own tests, of which a board shows no more than "invoke failed"."""
    again = f"compile it with --accelerator-config {npu}"
    config, architecture = stream.header.config, stream.header.architecture
    if stream.npu != npu:
        yield f"the model was compiled for {stream.npu}, and the board has {npu}", again
    elif config is not None:
        if config >> 28 != npu.family.value:
            message = f"the model's config word names an Ethos-U55, which Vela 3.2 and earlier do for {npu}"
            yield message, "upgrade Vela, and compile it again"
        fields = {"command stream version": (config >> 4 & 0xF, int(npu.is_u85))}
        if npu.is_u85:
            fields["count of SRAM ports"] = 1 << (config >> 8 & 3), Memory().wired_ports(npu, "sram")
            fields["count of EXT ports"] = 1 << (config >> 10 & 1), Memory().wired_ports(npu, "ext")
        for name, (asked, present) in fields.items():
            if asked != present:
                yield f"the model's {name} is {asked}, and that of {npu} is {present}", again
        if config & _CUSTOM_DMA:
            yield f"the model asks for a custom DMA, which a standard {npu} lacks", again
        major, minor = _ARCHITECTURES[npu.family]
        if architecture and (architecture[0] != major or architecture[1] > minor):
            asked_for = ".".join(map(str, architecture))
            yield f"the model needs architecture {asked_for}, and {npu} has {major}.{minor}", again
    for region, extent in stream.regions.items():
        if extent.offset % ALIGNMENT:
            message = f"region {region} starts at byte {extent.offset} of the {extent.buffer.purpose.value}"
            yield message, f"place it on a multiple of {ALIGNMENT}"


def _mode_faults(program: Program, mode: MemoryMode, npu: Npu) -> Iterator[Finding]:
    if not mode.suits(npu):
        fix = "use Shared_Sram or Sram_Only"
        yield Finding(Kind.MEMORY_MODE, f"{npu} cannot have {mode}, as its AXI1 port is read-only", fix)
        if write := _first_write(program, [p for p in Purpose if mode.port(p.value) == "ext"]):
            yield Finding(Kind.READ_ONLY, f"{write} would be written through AXI1", fix, (write,))
        return
    # TFLite Micro puts both scratch tensors at offset 0, and leaves it to the driver to part them.
    outcomes = {Runtime.TFLITE_MICRO: "land on the arena", Runtime.EXECUTORCH: "go to a null address"}
    outcome = None if mode is MemoryMode.DEDICATED_SRAM else outcomes.get(program.deployment.runtime)
    if outcome and (write := _first_write(program, [Purpose.FAST_SCRATCH])):
        message = (
            f"the model was compiled for Dedicated_Sram; under {mode} there is no fast memory for region 2, "
            f"so {write} would {outcome}"
        )
        fix = f"give the firmware a fast scratch, or compile with --memory-mode {mode}"
        yield Finding(Kind.MEMORY_MODE, message, fix, (write,))


def _first_write(program: Program, purposes: list[Purpose]) -> Site | None:
    """Where the NPU first writes to a buffer that has one of these purposes."""
    buffers = [buffer for buffer in program.buffers if buffer.purpose in purposes]
    with suppress(UnsetRegisterError):  # which is a finding of its own
        for touch in all_touches(program) if buffers else ():
            if touch.writes and touch.role and touch.space in buffers:
                return site(touch)
    return None


def _shortages(program: Program, system: System, npu: Npu, smallest: Rebuild | None) -> Iterator[Finding]:
    mode = _mode(program, system)
    for port in PORTS:
        size, shares = system.memory(port).size, _reservations(program, mode, port)
        if size is None or (needed := sum(share.size for share in shares)) <= size:
            continue
        parts = ", ".join(f"{name} {share:,}" for name, share in _by_name(shares).items())
        message = f"the model needs {needed:,} bytes of {port} ({parts}), and the system has {size:,}"
        if all(share.purpose is Purpose.FAST_SCRATCH for share in shares):
            if program.deployment.runtime is Runtime.TFLITE_MICRO:
                message += ', so the driver says "Fast memory area too small"'
            dedicated = any(buffer.purpose is Purpose.FAST_SCRATCH for buffer in program.buffers)
            fixes = [f"compile with {'' if dedicated else f'--memory-mode {mode} '}--arena-cache-size {size}"]
        else:
            fixes = [*_shrinking(program, mode, port, size, smallest), *_moving(program, system, npu)]
        yield Finding(Kind.TOO_BIG, message, ", or ".join([*fixes, f"raise {port}.size"]))


def _shrinking(
    program: Program, mode: MemoryMode, port: PortName, size: int, smallest: Rebuild | None
) -> Iterator[str]:
    """How to make a model fit where it is. A smaller schedule is advised only if it can help."""
    shares = _reservations(program, mode, port)
    room = size - sum(share.size for share in shares if share.purpose is Purpose.CONSTANTS)
    if room < 0:
        yield "the weights alone do not fit: prune or shrink the model"
        return
    cpu_nodes = (node for node in program.nodes if isinstance(node, CpuOperator) and node.operator != COPY)
    whole = {"input": program.inputs, "output": program.outputs} | {
        f"tensors of the CPU's {node.operator}": (*node.inputs, *node.outputs) for node in cpu_nodes
    }
    for what, tensors in whole.items():
        if (least := sum(tensor.nbytes for tensor in {*tensors})) > room:
            yield f"the {what} alone would take {least:,} bytes, which no schedule can cut: shrink the model"
            return
    if re.search(r"--optimise[= ]Size", " ".join(program.compilation.flags)) or not program.streams:
        yield "shrink the model's largest feature maps"
    elif smallest is None:
        yield "if it was not compiled with --optimise Size, try that"
    elif (least := sum(share.size for share in _reservations(smallest(), mode, port))) <= size:
        yield f"compile with --optimise Size, which needs {least:,}"
    else:
        yield f"even Vela's smallest schedule needs {least:,}: shrink the model's largest feature maps"


def _moving(program: Program, system: System, npu: Npu) -> Iterator[str]:
    """A mode that moves enough out of SRAM. The fast scratch can be made as small as need be."""

    def fits(mode: MemoryMode, port: PortName) -> bool:
        shares, size = _reservations(program, mode, port), system.memory(port).size
        return size is None or sum(s.size for s in shares if s.purpose is not Purpose.FAST_SCRATCH) <= size

    modes = list(MemoryMode)  # each keeps less in SRAM than the one before
    for mode in modes[modes.index(_mode(program, system)) + 1 :]:
        if mode.suits(npu) and all(fits(mode, port) for port in PORTS):
            yield f"compile for {mode}"
            return
