"""From steps to a Program: memory, then operations, then waits, then commands."""

from collections.abc import Iterator, Sequence

from npusim import isa, program
from npusim.analysis.block_order import first_overrun, headroom
from npusim.analysis.ordering import synchronise
from npusim.analysis.overlap import hull
from npusim.build.arena import Arena, InPlace, Lifetime
from npusim.build.lowering import Lowering
from npusim.build.task import GraphStep
from npusim.build.tensor import GraphTensor
from npusim.build.view import Address, Home
from npusim.errors import StreamError, UsageError
from npusim.geometry import round_up
from npusim.hardware.memory_system import MemoryMode
from npusim.hardware.npu import ALIGNMENT, Npu
from npusim.operations import Kernel, Wait
from npusim.program import ARENA, CONSTANTS, FAST_SCRATCH, Buffer, Extent, Layer, Program, Purpose, Stream

_ELSEWHERE, _OFM, _IFM = range(3)  # regions, which here only tell the homes apart


def link(
    name: str,
    npu: Npu,
    mode: MemoryMode,
    steps: Sequence[GraphStep],
    inputs: Sequence[GraphTensor],
    outputs: Sequence[GraphTensor],
    may_overlap: bool,
) -> Program:
    lifetimes = _lifetimes(steps, inputs, outputs)
    sharing = dict(_sharing(steps, npu, lifetimes)) if may_overlap else {}
    addresses, regions = _lay_out(lifetimes, sharing, mode)
    commands, layers = _commands(steps, Lowering(npu, addresses.__getitem__))

    def for_host(tensor: GraphTensor) -> program.Tensor:
        view, arena = tensor.view, regions[ARENA].buffer
        offset = addresses[view.home].offset + view.offset
        return program.Tensor(
            tensor.name, tensor.shape, tensor.dtype, arena, offset, tensor.scale, tensor.zero_point
        )

    ends = tuple(map(for_host, inputs)), tuple(map(for_host, outputs))
    stream = Stream(npu, commands, regions, *ends, layers)
    return Program(name, npu, (stream,), *ends, memory_mode=mode.value)


def _lifetimes(
    steps: Sequence[GraphStep], inputs: Sequence[GraphTensor], outputs: Sequence[GraphTensor]
) -> dict[Home, Lifetime]:
    """The host writes the inputs before the first step, and reads the outputs after the last."""
    uses = [(-1, tensor.view.home) for tensor in inputs]
    uses += ((n, home) for n, step in enumerate(steps) for task in step.tasks for home in task.homes())
    uses += ((len(steps), tensor.view.home) for tensor in outputs)
    first = {home: n for n, home in reversed(uses)}
    return {home: (first[home], n) for n, home in uses}


def _sharing(
    steps: Sequence[GraphStep], npu: Npu, lifetimes: dict[Home, Lifetime]
) -> Iterator[tuple[tuple[Home, Home], InPlace]]:
    """Each OFM that is born in a step, with each IFM that dies in it."""
    for n, step in enumerate(steps):
        ofm = step.tasks[-1].ofm.view.home
        for ifm in dict.fromkeys(source.view.home for task in step.tasks for source in task.sources):
            born, dies = lifetimes[ifm]
            if ifm.content is None and born < n == dies == lifetimes[ofm][0]:
                yield (ofm, ifm), in_place(step, npu, ofm, ifm)


def _lay_out(
    lifetimes: dict[Home, Lifetime], sharing: dict[tuple[Home, Home], InPlace], mode: MemoryMode
) -> tuple[dict[Home, Address], dict[int, Extent]]:
    addresses, constants = {}, bytearray()
    offsets: dict[bytes, int] = {}  # equal constants are stored once
    scratch: dict[int, dict[Home, Lifetime]] = {ARENA: {}}
    for home, lifetime in lifetimes.items():
        if home.content is None:
            fast = home.staging and mode is MemoryMode.DEDICATED_SRAM
            scratch.setdefault(FAST_SCRATCH if fast else ARENA, {})[home] = lifetime
            continue
        if home.content not in offsets:
            offsets[home.content] = len(constants)
            constants += home.content.ljust(round_up(home.size, ALIGNMENT), b"\0")
        addresses[home] = Address(CONSTANTS, offsets[home.content])

    buffers = {CONSTANTS: Buffer(Purpose.CONSTANTS, len(constants), bytes(constants))}
    for region, homes in scratch.items():
        placed, size = Arena(homes, sharing).allocate()
        addresses |= {home: Address(region, offset) for home, offset in placed.items()}
        buffers[region] = Buffer(Purpose.ARENA if region == ARENA else Purpose.FAST_SCRATCH, size)
    return addresses, {region: Extent(buffer, 0, buffer.size) for region, buffer in buffers.items()}


def _commands(steps: Sequence[GraphStep], lowering: Lowering) -> tuple[bytes, dict[int, Layer]]:
    """The stream, and the layer at the offset of each operation."""
    lowered, npu = [pair for step in steps for pair in lowering.step(step)], lowering.npu
    commands = isa.assemble(synchronise((operation for _, operation in lowered), npu), npu)
    try:
        offsets = [
            operation.offset for operation in isa.decode(commands, npu) if not isinstance(operation, Wait)
        ]
    except StreamError as error:
        raise UsageError(f"the stream is too large to simulate: {error.message}") from error
    return commands, {offset: task.layer for offset, (task, _) in zip(offsets, lowered, strict=True)}


def in_place(step: GraphStep, npu: Npu, ofm: Home, ifm: Home) -> InPlace:
    """How far a step's OFM may overlap an IFM, given the order of its blocks."""

    def kernels(ifm_region: int) -> list[Kernel]:
        regions = {ofm: _OFM, ifm: ifm_region}
        lowering = Lowering(npu, lambda home: Address(regions.get(home, _ELSEWHERE), 0))
        return [operation for _, operation in lowering.step(step) if isinstance(operation, Kernel)]

    within = 0  # the lead that a kernel needs over its own reading
    between = 0  # and that which it needs over the reading of later kernels
    unread = ifm.size + ofm.size  # the lowest byte of the IFM that they read; at first, out of reach
    for kernel in reversed(kernels(_IFM)):
        reads = _hulls(kernel, _IFM)
        if written := _hulls(kernel, _OFM).get("OFM"):
            within = max([within, *(-headroom(kernel, role) for role in reads)])
            between = max(between, written[1] - unread)
        unread = min([unread, *(low for low, _ in reads.values())])
    coincide = within > 0 and between == 0 and not any(first_overrun([kernel]) for kernel in kernels(_OFM))
    return InPlace(max(within, between), coincide)


def _hulls(kernel: Kernel, region: int) -> dict[str, tuple[int, int]]:
    """The lowest and the end address of what a kernel touches in a region, by role."""
    return {role: hull(source.ranges(box)) for role, source, box in kernel.maps() if source.region == region}
