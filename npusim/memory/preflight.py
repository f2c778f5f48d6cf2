"""Whether a program can run on a particular board: its NPU, its core driver and its memories."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from npusim.errors import UnsetRegisterError
from npusim.hardware.npu import ALIGNMENT, Family, Npu
from npusim.hardware.system import PORTS, Memory, MemoryMode, PortName, System
from npusim.memory.evidence import site
from npusim.memory.finding import Finding, Kind, Site
from npusim.memory.lifetimes import MemoryMap
from npusim.memory.touch import all_touches
from npusim.program import Buffer, CpuOperator, Program, Purpose, Stream

_ARCHITECTURES = {Family.U55: (1, 1), Family.U65: (1, 0), Family.U85: (2, 0)}  # in the core driver's headers
_CUSTOM_DMA = 1 << 27


@dataclass(frozen=True)
class MemoryUse:
    buffers: tuple[Buffer, ...]
    needed: int  # what firmware must reserve
    peak: int  # the most that is live at once
    size: int | None  # what the system has, if it says


def memory_use(program: Program, system: System, memory: MemoryMap) -> dict[PortName, MemoryUse]:
    use = {}
    for port in PORTS:
        buffers, commands = _residents(program, system, port)
        needed = commands + sum(buffer.size for buffer in buffers)
        use[port] = MemoryUse(buffers, needed, commands + memory.peak(buffers), system.memory(port).size)
    return use


def preflight(program: Program, system: System, npu: Npu | None = None) -> list[Finding]:
    """What would stop a program on a board with this system and NPU; by default, the NPU is its own."""
    npu = npu or program.npu
    refusals = dict.fromkeys(refusal for stream in program.streams for refusal in _refusals(stream, npu))
    return [
        *(Finding(Kind.DRIVER, message, fix) for message, fix in refusals),
        *_mode_faults(program, _mode(program, system), npu),
        *_shortages(program, system),
    ]


def cpu_operators(program: Program) -> Counter[str]:
    """The operators that firmware must register besides the NPU's own, and how often each occurs."""
    return Counter(node.operator for node in program.all_nodes if isinstance(node, CpuOperator))


def _mode(program: Program, system: System) -> MemoryMode:
    return system.memory_mode or MemoryMode(program.memory_mode or MemoryMode.usual(program.npu))


def _residents(program: Program, system: System, port: PortName) -> tuple[tuple[Buffer, ...], int]:
    """The buffers behind a port, and the bytes of commands."""
    mode = _mode(program, system)
    buffers = tuple(buffer for buffer in program.buffers if mode.port(buffer.purpose.value) == port)
    has_commands = mode.port(Purpose.CONSTANTS.value) == port
    return buffers, sum(len(stream.commands) for stream in program.streams) if has_commands else 0


def _refusals(stream: Stream, npu: Npu) -> Iterator[tuple[str, str]]:
    """The core driver's own tests, of which a board shows no more than "invoke failed"."""
    again = f"compile it with --accelerator-config {npu}"
    config, architecture = stream.header.config, stream.header.architecture
    if stream.npu != npu:
        yield f"the model was compiled for {stream.npu}, and the board has {npu}", again
    elif config is not None:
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
    coincide = mode is not MemoryMode.DEDICATED_SRAM and program.container == "tflite"
    if coincide and (write := _first_write(program, [Purpose.FAST_SCRATCH])):
        message = (
            f"the model was compiled for Dedicated_Sram; under {mode} the driver has no fast memory, "
            f"so {write} would land on the arena"
        )
        fix = f"register fast memory with ethosu_init, or compile with --memory-mode {mode}"
        yield Finding(Kind.MEMORY_MODE, message, fix, (write,))


def _first_write(program: Program, purposes: list[Purpose]) -> Site | None:
    """Where the NPU first writes to a buffer that has one of these purposes."""
    buffers = [buffer for buffer in program.buffers if buffer.purpose in purposes]
    with suppress(UnsetRegisterError):  # which is a finding of its own
        for touch in all_touches(program) if buffers else ():
            if touch.writes and touch.role and touch.space in buffers:
                return site(touch)
    return None


def _shortages(program: Program, system: System) -> Iterator[Finding]:
    for port in PORTS:
        buffers, commands = _residents(program, system, port)
        shares = Counter({"commands": commands})
        for buffer in buffers:
            shares[buffer.purpose.value] += buffer.size
        size = system.memory(port).size
        if size is None or shares.total() <= size:
            continue
        parts = ", ".join(f"{name} {share:,}" for name, share in shares.most_common() if share)
        if shares[Purpose.FAST_SCRATCH.value]:
            fix = f"compile with --arena-cache-size {size}"
        elif not shares[Purpose.ARENA.value]:
            fix = "prune or shrink the model"
        elif commands and port == "sram":
            fix = "compile with --optimise Size, or use Shared_Sram"
        else:
            fix = "compile with --optimise Size"
        message = f"the model needs {shares.total():,} bytes of {port} ({parts}), and the system has {size:,}"
        yield Finding(Kind.TOO_BIG, message, f"{fix}, or raise {port}.size")
