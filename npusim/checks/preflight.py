"""Whether a program can run on a particular board: its NPU, its core driver and its memories."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from npusim.analysis.dataflow import all_touches
from npusim.analysis.lifetimes import MemoryMap
from npusim.checks.finding import Finding, Kind, Site, site
from npusim.errors import UnsetRegisterError
from npusim.hardware.npu import ALIGNMENT, Npu, architecture_in
from npusim.hardware.system import Memory, MemoryMode, System
from npusim.program import (
    COPY,
    FAST_SCRATCH,
    Buffer,
    CpuOperator,
    Framework,
    Program,
    Purpose,
    Reservation,
    Stream,
)

_CUSTOM_DMA = 1 << 27


Rebuild = Callable[[], Program]  # the same model, compiled with --optimise Size


@dataclass(frozen=True)
class MemoryUse:
    buffers: tuple[Buffer, ...]
    needed: int  # what firmware must reserve
    peak: int  # the most that is live at once
    size: int | None  # what the system has, if it says
    parts: Mapping[str, int]  # of what is needed, largest first


def memory_use(program: Program, system: System, memory_map: MemoryMap) -> dict[str, MemoryUse]:
    """By the memory's name."""
    use = {}
    for memory in system.memories:
        buffers = tuple(buffer for buffer in program.buffers if system.home(buffer.purpose.area) == memory)
        shares = _reservations(program, system, memory)
        constant = sum(share.size for share in shares if share.purpose is Purpose.CONSTANTS)
        live = memory_map.peak([buffer for buffer in buffers if buffer.purpose is not Purpose.CONSTANTS])
        parts = _by_name(shares)
        needed = sum(parts.values())
        use[memory.name] = MemoryUse(buffers, needed, min(constant + live, needed), memory.size, parts)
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
        *_placement_faults(program, system, npu),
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


def _reservations(program: Program, system: System, memory: Memory) -> list[Reservation]:
    shares = list(program.reservations)
    if program.deployment.framework is Framework.TFLITE_MICRO and system.has_cache:
        # The driver moves region 2 to its fast memory, whether or not the stream uses it.
        size = max((stream.region_sizes[FAST_SCRATCH] for stream in program.all_streams), default=0)
        shares = [share for share in shares if share.purpose is not Purpose.FAST_SCRATCH]
        shares.append(Reservation("fast scratch", Purpose.FAST_SCRATCH, size))
    return [share for share in shares if share.size and system.home(share.purpose.area) == memory]


def _by_name(shares: list[Reservation]) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for name, _, size in shares:
        sizes[name] += size
    return dict(sizes.most_common())


def _refusals(stream: Stream, npu: Npu) -> Iterator[tuple[str, str]]:
    """The core driver's own tests, of which a board shows no more than "invoke failed"."""
    again = f"compile it with --accelerator-config {npu}"
    config, architecture = stream.header.config, stream.header.architecture
    if stream.npu.name != npu.name:
        yield f"the model was compiled for {stream.npu}, and the board has {npu}", again
    elif config is not None:
        if config >> 28 != npu.config_word >> 28:
            message = f"the model's config word names an Ethos-U55, which Vela 3.2 and earlier do for {npu}"
            yield message, "upgrade Vela, and compile it again"
        own = _compared_fields(npu.config_word, npu)
        for name, asked in _compared_fields(config, npu).items():
            if asked != own[name]:
                yield f"the model's {name} is {asked}, and that of {npu} is {own[name]}", again
        if config & _CUSTOM_DMA:
            yield f"the model asks for a custom DMA, which a standard {npu} lacks", again
        major, minor, _ = architecture_in(npu.id_word)
        if architecture and (architecture[0] != major or architecture[1] > minor):
            asked_for = ".".join(map(str, architecture))
            yield f"the model needs architecture {asked_for}, and {npu} has {major}.{minor}", again
    for region, extent in stream.regions.items():
        if extent.offset % ALIGNMENT:
            message = f"region {region} starts at byte {extent.offset} of the {extent.buffer.purpose.value}"
            yield message, f"place it on a multiple of {ALIGNMENT}"


def _compared_fields(config: int, npu: Npu) -> dict[str, int]:
    ports = {"count of SRAM ports": 1 << (config >> 8 & 3), "count of EXT ports": 1 << (config >> 10 & 1)}
    return {"command stream version": config >> 4 & 0xF} | (ports if npu.is_u85 else {})


def _placement_faults(program: Program, system: System, npu: Npu) -> Iterator[Finding]:
    mode = system.memory_mode
    for area, fault in system.write_faults(npu):
        fix = f"use Shared_Sram or Sram_Only, or --place {area}=sram"
        yield Finding(Kind.MEMORY_MODE, f"under {mode} the {area} is misplaced: {fault}", fix)
        if write := _first_write(program, [purpose for purpose in Purpose if purpose.area == area]):
            yield Finding(
                Kind.READ_ONLY, f"{write} would be written to {system.home(area).name}", fix, (write,)
            )
    # TFLite Micro puts both scratch tensors at offset 0, and leaves it to the driver to part them.
    outcomes = {Framework.TFLITE_MICRO: "land on the arena", Framework.EXECUTORCH: "go to a null address"}
    outcome = None if system.has_cache else outcomes.get(program.deployment.framework)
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
    for memory in system.memories:
        size, shares = memory.size, _reservations(program, system, memory)
        if size is None or (needed := sum(share.size for share in shares)) <= size:
            continue
        parts = ", ".join(f"{name} {share:,}" for name, share in _by_name(shares).items())
        message = f"the model needs {needed:,} bytes of {memory.name} ({parts}), and the system has {size:,}"
        if all(share.purpose is Purpose.FAST_SCRATCH for share in shares):
            if program.deployment.framework is Framework.TFLITE_MICRO:
                message += ', so the driver says "Fast memory area too small"'
            dedicated = any(buffer.purpose is Purpose.FAST_SCRATCH for buffer in program.buffers)
            mode = "" if dedicated else f"--memory-mode {MemoryMode.DEDICATED_SRAM} "
            fixes = [f"compile with {mode}--arena-cache-size {size}"]
        else:
            fixes = [*_shrinking(program, system, memory, size, smallest), *_moving(program, system, npu)]
        yield Finding(Kind.TOO_BIG, message, ", or ".join([*fixes, f"raise {memory.name}.size"]))


def _shrinking(
    program: Program, system: System, memory: Memory, size: int, smallest: Rebuild | None
) -> Iterator[str]:
    """How to make a model fit where it is. A smaller schedule is advised only if it can help."""
    shares = _reservations(program, system, memory)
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
    elif (least := sum(share.size for share in _reservations(smallest(), system, memory))) <= size:
        yield f"compile with --optimise Size, which needs {least:,}"
    else:
        yield f"even Vela's smallest schedule needs {least:,}: shrink the model's largest feature maps"


def _moving(program: Program, system: System, npu: Npu) -> Iterator[str]:
    """A mode that moves enough out of SRAM. The fast scratch can be made as small as need be."""

    def fits(other: System, memory: Memory) -> bool:
        shares = (s for s in _reservations(program, other, memory) if s.purpose is not Purpose.FAST_SCRATCH)
        return memory.size is None or sum(share.size for share in shares) <= memory.size

    modes = list(MemoryMode)
    for mode in modes[modes.index(system.memory_mode or modes[-1]) + 1 :]:
        other = system.replace({"memory_mode": mode})
        if not any(other.write_faults(npu)) and all(fits(other, memory) for memory in other.memories):
            yield f"compile for {mode}"
            return
