"""Where a .tflite file's tensors live, and which regions each of its streams is given."""

import math
from collections.abc import Collection, Mapping

import numpy as np
from msgspec import Struct

from npusim.errors import FormatError
from npusim.formats.limits import MAX_MEMORY_BYTES, require_within
from npusim.formats.payload import STATE_IN_SEPARATE_IO, Payload
from npusim.formats.tflite import OFFLINE_PLAN, Key, Model, TensorInfo
from npusim.geometry import round_up
from npusim.hardware.npu import ALIGNMENT
from npusim.operations import REGIONS
from npusim.program import (
    ARENA,
    CONSTANTS,
    FAST_SCRATCH,
    INPUTS,
    OUTPUTS,
    Buffer,
    Extent,
    Purpose,
    Stream,
    Tensor,
)


class NpuCall(Struct, frozen=True, eq=False):
    """An `ethos-u` operator. Its operands go by position: Vela's two cores name them differently."""

    payload: Payload
    constants: Key
    scratch: Key
    fast_scratch: Key
    inputs: list[Key]
    outputs: list[Key]


class TensorHomes:
    """Gives each tensor its home as TFLite Micro would: in the arena if Vela planned it, or else apart."""

    def __init__(self, model: Model, calls: Collection[NpuCall]) -> None:
        self._info = model.tensor
        self._tensors: dict[Key, Tensor] = {}
        self._constants: dict[bytes, Buffer] = {}
        plan = planned_offsets(model) if calls else {}
        self._separate = self._place_separately([c for c in calls if c.payload.header.separate_io], plan)
        self.has_separate_io = bool(self._separate)
        self._offsets = {} if self._separate else plan  # in the arena
        self._arena = self._make_arena(calls)
        self._fast_scratch = Buffer(Purpose.FAST_SCRATCH, max(map(self._fast_size, calls), default=0))

    def tensor(self, key: Key) -> Tensor:
        if key not in self._tensors:
            info = self._info(*key)
            if info.content:
                buffer, offset = self._holding(info.content), 0
            elif key in self._offsets:
                buffer, offset = self._arena, self._offsets[key]
            else:
                buffer, offset = Buffer(Purpose.TENSOR, self._size(key), self._initial_content(key)), 0
            self._tensors[key] = _placed(info, buffer, offset)
        return self._tensors[key]

    def stream(self, call: NpuCall) -> Stream:
        payload, constants = call.payload, self._holding(self._info(*call.constants).content)
        arena = Extent(self._arena, self._offsets.get(call.scratch, 0), self._size(call.scratch))
        fast = Extent(self._fast_scratch, 0, self._fast_size(call))
        # With shared SRAM Vela lists the scratch twice; its legacy core lists an unused twin.
        if call.fast_scratch == call.scratch or (
            fast.size == arena.size and FAST_SCRATCH not in payload.reach
        ):
            fast = arena
        regions = {CONSTANTS: Extent(constants, 0, constants.size), ARENA: arena, FAST_SCRATCH: fast}
        if call in self._separate:
            inputs, outputs = self._separate[call]
            for region, side in ((INPUTS, inputs), (OUTPUTS, outputs)):
                if side:
                    regions[region] = Extent(side[0].buffer, 0, side[0].buffer.size)
        else:
            inputs, outputs = tuple(map(self.tensor, call.inputs)), tuple(map(self.tensor, call.outputs))
            for region, tensor in zip(range(INPUTS, REGIONS), (*inputs, *outputs), strict=False):
                regions[region] = Extent(tensor.buffer, tensor.offset, tensor.nbytes)
        return Stream(payload.npu, payload.commands, regions, inputs, outputs, header=payload.header)

    def _fast_size(self, call: NpuCall) -> int:
        """The legacy core counts too few bytes for its weight buffers, which still lie within its cache."""
        declared = self._size(call.fast_scratch)
        if call.payload.header.from_default_core or call.fast_scratch == call.scratch:
            return declared
        return max(declared, call.payload.reach.get(FAST_SCRATCH, 0))

    def _place_separately(
        self, calls: list[NpuCall], plan: Mapping[Key, int]
    ) -> dict[NpuCall, list[tuple[Tensor, ...]]]:
        """With --separate-io-regions, each stream has one region for its inputs and one for its outputs."""
        written = {key for call in calls for key in call.outputs}
        if any(subgraph or self._info(subgraph, index).is_variable for subgraph, index in written):
            raise FormatError(STATE_IN_SEPARATE_IO)
        if any(written.intersection(call.inputs) for call in calls):
            raise FormatError(
                "with --separate-io-regions, Vela does not record where a stream expects an earlier"
                " stream's output; compile it without"
            )
        return {call: [self._region_of(side, plan) for side in (call.inputs, call.outputs)] for call in calls}

    def _region_of(self, keys: list[Key], plan: Mapping[Key, int]) -> tuple[Tensor, ...]:
        """These tensors in a new buffer. It becomes the home of each that has none yet."""
        if len(keys) > 1 and not all(key in plan for key in keys):  # as from Vela 4.5
            raise FormatError(
                "it does not record where tensors lie in their separate I/O regions; use Vela 5.0 or later"
            )
        size = max((plan.get(key, 0) + self._size(key) for key in keys), default=0)
        buffer = Buffer(Purpose.TENSOR, round_up(size, ALIGNMENT))
        tensors = {key: _placed(self._info(*key), buffer, plan.get(key, 0)) for key in keys}
        self._tensors |= {key: tensor for key, tensor in tensors.items() if key not in self._tensors}
        return tuple(tensors[key] for key in keys)

    def _make_arena(self, calls: Collection[NpuCall]) -> Buffer:
        scratches = {call.scratch for call in calls}
        elsewhere = {call.fast_scratch for call in calls} - scratches  # though it too has an offset
        planned = dict.fromkeys(scratches, 0) | {
            k: at for k, at in self._offsets.items() if k not in elsewhere
        }
        size = max((at + self._size(key) for key, at in planned.items()), default=0)
        require_within("the size of the arena", size, MAX_MEMORY_BYTES)
        content = bytearray()
        for key, at in planned.items():
            if initial := self._initial_content(key):
                content.extend(bytes(max(at - len(content), 0)))
                content[at : at + len(initial)] = initial
        return Buffer(Purpose.ARENA, size, bytes(content))

    def _holding(self, content: bytes) -> Buffer:
        return self._constants.setdefault(content, Buffer(Purpose.CONSTANTS, len(content), content))

    def _size(self, key: Key) -> int:
        info = self._info(*key)
        size = math.prod(info.shape) * info.dtype.itemsize
        return require_within(f"the size of {info.name!r}", size, MAX_MEMORY_BYTES)

    def _initial_content(self, key: Key) -> bytes:
        """Both interpreters reset an int8 variable to its zero point, and any other to 0."""
        info = self._info(*key)
        if info.is_variable and info.type == "INT8":
            return bytes([info.zero_point & 0xFF]) * self._size(key)
        return b""


def planned_offsets(model: Model) -> dict[Key, int]:
    """The offset of each tensor that Vela placed, but for the handles of resource variables."""
    plan = model.metadata.get(OFFLINE_PLAN)
    if plan is None:
        raise FormatError("it has no OfflineMemoryAllocation metadata to place its tensors; compile it again")
    keys = [(g, i) for g, graph in enumerate(model.subgraphs) for i in range(len(graph.tensors))]
    offsets = np.frombuffer(plan, "<i4", len(keys), offset=12).tolist()
    placed = zip(keys, offsets, strict=True)
    return {key: offset for key, offset in placed if offset >= 0 and model.tensor(*key).type != "RESOURCE"}


def _placed(info: TensorInfo, buffer: Buffer, offset: int) -> Tensor:
    return Tensor(info.name, info.shape, info.dtype, buffer, offset, info.scale, info.zero_point)
