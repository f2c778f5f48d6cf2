"""Whether a program can run on a particular board: its NPU, its core driver and its memories."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from npusim.analysis.dataflow import all_touches
from npusim.checks.capacity import Rebuild, shortages
from npusim.checks.finding import Finding, Kind, Site, site
from npusim.errors import UnsetRegisterError
from npusim.hardware.npu import ALIGNMENT, Npu, architecture_in
from npusim.hardware.system import System
from npusim.program import (
    COPY,
    JUMP,
    CpuOperator,
    Framework,
    Program,
    Purpose,
    Stream,
)

_CUSTOM_DMA = 1 << 27


def preflight(
    program: Program, system: System, npu: Npu | None = None, rebuild: Rebuild | None = None
) -> list[Finding]:
    """What would stop a program on a board with this system and NPU; by default, the NPU is its own."""
    npu = npu or program.npu
    refusals = dict.fromkeys(refusal for stream in program.all_streams for refusal in _refusals(stream, npu))
    return [
        *file_faults(program),
        *(Finding(Kind.DRIVER, message, fix) for message, fix in refusals),
        *_placement_faults(program, system, npu),
        *shortages(program, system, npu, rebuild),
    ]


def unused_npu(program: Program) -> Iterator[Finding]:
    if not program.all_streams:
        is_exported = program.deployment.framework is Framework.EXECUTORCH
        how = "read the partitioner's log" if is_exported else "run Vela with --show-cpu-operations"
        fix = f"{how} to see why; it takes only quantised operators"
        yield Finding(
            Kind.NPU_UNUSED,
            f"{program.compiler} left every operator on the CPU",
            fix,
            tolerated=True,
        )


def file_faults(program: Program) -> Iterator[Finding]:
    for message, fix, by_driver in program.deployment.refusals:
        yield Finding(Kind.DRIVER if by_driver else Kind.RUNTIME, message, fix)
    for tensor in program.deployment.uninitialised:
        message = (
            f"the state {tensor.name} has no initial data, so a board starts with whatever its memory holds"
        )
        fix = "export it with InitializedMutableBufferPass, unless the model writes it before use"
        yield Finding(Kind.NEVER_WRITTEN, message, fix, tolerated=True)


def cpu_operators(program: Program) -> Counter[str]:
    """The operators that firmware must register besides the NPU's own, and how often each occurs."""
    return Counter(
        node.operator
        for node in program.all_nodes
        if isinstance(node, CpuOperator) and node.operator not in (COPY, JUMP)
    )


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
    for area, fault, fix in system.write_faults(npu):
        write = _first_write(program, [purpose for purpose in Purpose if purpose.area == area])
        yield Finding(Kind.MEMORY_MODE, fault, fix, (write,) if write else ())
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
