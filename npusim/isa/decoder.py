"""From registers to operations: the part that all families share.

Registers keep stale values, so each operation reads only those that it needs.
"""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from npusim.errors import BranchError, StreamError, UnsetRegisterError
from npusim.geometry import Resize, Shape4D, Slide, Upscale, Window
from npusim.hardware.npu import TABLE_MEMORY, Npu
from npusim.isa import limits
from npusim.isa.encoding import LONG, WORD, Command, CommandSet, words_of
from npusim.operations import (
    BRICK,
    INTERNAL,
    SLOT_SPAN,
    BasicBlock,
    CommandStream,
    Control,
    Dma,
    DType,
    FeatureMap,
    Function,
    Kernel,
    Layout,
    Lookup,
    Operation,
    Queue,
    Ranges,
    Signal,
    Table,
    Tile,
    Traversal,
    Wait,
)

DTYPES = {
    (signed, f"B{8 * size}"): np.dtype(f"{'ui'[signed]}{size}") for signed in (0, 1) for size in (1, 2, 4, 8)
}
POOLS = {
    "MAX": Function.MAX_POOL,
    "MIN": Function.MIN_POOL,
    "SUM": Function.SUM_POOL,
    "AVERAGE": Function.AVERAGE_POOL,
    "REDUCE_SUM": Function.REDUCE_SUM,
    "ARGMAX_X": Function.ARGMAX_X,
    "ARGMAX_Y": Function.ARGMAX_Y,
    "NONE": Function.NOTHING,
}
ELEMENTWISE = {function.name: function for function in Function if function.is_elementwise} | {
    "LRELU": Function.SELECT_SIGN,
    "CMP_EQ": Function.EQUAL,
    "CMP_NE": Function.NOT_EQUAL,
    "CMP_GE": Function.GREATER_EQUAL,
    "CMP_GT": Function.GREATER,
}
UNARY = (Function.ABS, Function.CLZ, Function.NOT)
WAITS = {"OP_KERNEL_WAIT": Queue.KERNEL, "OP_DMA_WAIT": Queue.DMA}
WEIGHT_STREAMS = ("WEIGHT", "WEIGHT1", "WEIGHT2", "WEIGHT3")
_Axis = tuple[int, int, int, int, int]  # taps, stride, dilation, and the padding before and after
_CONTROLS = {f"OP_{control.name}": control for control in Control}


class Registers(dict[str, Any]):
    """Decoded values by register name. One that was never written reads as 0, and is noted."""

    def __init__(self, commands: CommandSet) -> None:
        self._commands = commands
        self._unset: list[str] = []

    def __missing__(self, name: str) -> Any:
        self._unset.append(name)
        return self._commands[name].decode(operand=0, offset=0)

    def take_unset(self) -> tuple[str, ...]:
        """The registers that were read without having been written, since the last call."""
        if not self._unset:
            return ()
        unset, self._unset = self._unset, []
        return tuple(dict.fromkeys(unset))


class _ParserState(NamedTuple):
    """Where the parser is, and all that it has written to registers."""

    offset: int
    registers: dict[str, Any]
    bases: "array[int]"
    states: tuple[dict[str, int], dict[str, int]]  # all but addresses: those of kernels, and of the DMA

    @property
    def key(self) -> Hashable:
        return self.offset, self.bases.tobytes(), *(frozenset(state.items()) for state in self.states)

    def at(self, offset: int) -> "_ParserState":
        return _ParserState(
            offset, dict(self.registers), self.bases[:], (dict(self.states[0]), dict(self.states[1]))
        )


class Decoder(ABC):
    """Walks one stream. A base-address register reads as its slot, so what is decoded is a template.

    After a branch, registers depend on the path. So commands are decoded once for each state that they can
    be reached in. There are few, since commands write only constants to registers.
    """

    commands: ClassVar[CommandSet]

    def __init__(self, npu: Npu) -> None:
        self.npu = npu
        self.registers = Registers(self.commands)
        self.offset = 0  # of the action being decoded
        self._known: dict[int, tuple[Command, Any]] = {}  # by their bits: most commands repeat earlier ones
        self._templates: list[Operation] = []
        self._template_of, self._offsets, self._rows = array("q"), array("q"), array("q")
        self._signals: list[Signal] = []

    def read(self, stream: bytes) -> CommandStream:
        width, fault, blocks = 1 + len(self.commands.slots), None, list[BasicBlock]()
        entries = [_ParserState(0, {}, array("q", [0] * width), ({}, {}))]
        known, parsed = {entries[0].key: 0}, 0
        try:
            for entry in entries:
                block, successors = self._basic_block(stream, entry)
                for successor in successors:
                    if known.setdefault(successor.key, len(entries)) == len(entries):
                        entries.append(successor)
                blocks.append(block._replace(exits=tuple(known[each.key] for each in successors)))
                limits.require_few_paths(len(entries), parsed := parsed + len(block.span), block.span.stop)
        except StreamError as error:
            fault = error.with_traceback(None)
        table = np.frombuffer(self._rows, np.int64).reshape(-1, width)
        parts = (*self._templates,), self._template_of, self._offsets, table, (*self._signals,), fault
        has_branches = len(blocks) > 1 or any(block.exits for block in blocks)
        return limits.within_limits(
            CommandStream(self.npu, stream, *parts, (*blocks,) if has_branches else ())
        )

    def _basic_block(self, stream: bytes, entry: _ParserState) -> tuple[BasicBlock, list[_ParserState]]:
        """Decode up to a branch or the stop. The states in which the parser may go on come with it."""
        registers, known, templates = self.registers, self._known, self._templates
        template_of, offsets, rows = self._template_of, self._offsets, self._rows
        first_row, first_signal, (end, _, bases, states) = len(offsets), len(self._signals), entry
        registers.clear()
        registers.update(entry.registers)
        numbers: dict[Hashable, int] = {}  # of the templates
        slots: dict[int, int] = {}  # of the address registers that have been set, by their command's code
        targets: list[int] = []
        last, number = None, 0  # the action before, while only addresses have changed, and its template
        words, most = words_of(stream, end), limits.LIMITS.operations
        for bits in words:
            offset, end = end, end + WORD
            if bits & LONG:
                if (payload := next(words, None)) is None:
                    raise self.commands.fault(stream, offset)
                end += WORD
                if bits in slots:  # the commonest command moves an address, within the first 4 GiB
                    bases[slots[bits]] = payload
                    continue
                bits |= payload << 32
            command, value = known.get(bits) or self._command(bits, stream, offset)
            name = command.name
            if command.is_address:
                slot = slots[command.code] = self.commands.slots[command.code]
                bases[slot] = value
                if name not in registers:
                    registers[name], states[command.is_for_dma][name], last = slot * SLOT_SPAN, 0, None
            elif not command.is_action:
                registers[name], states[command.is_for_dma][name], last = value, bits, None
            elif name in _CONTROLS:
                self._signals.append(Signal(offset, _CONTROLS[name], value))
                if name == "OP_STOP":
                    break
            elif name == "OP_BRANCH":
                targets = [end] * value.conditional + [_target(value.target, offset, stream)]
                break
            else:
                if last != bits:
                    key = bits, name in WAITS or tuple(states[command.is_for_dma].values())
                    number, last = numbers.setdefault(key, len(templates)), bits
                    if number == len(templates):
                        self.offset = offset
                        templates.append(self._operation(name, value))
                template_of.append(number)
                offsets.append(offset)
                rows += bases
                if len(offsets) > most:
                    break
        else:
            raise self.commands.fault(stream, end)
        span = range(entry.offset, end)
        block = BasicBlock(span, range(first_row, len(offsets)), (*self._signals[first_signal:],))
        return block, [entry._replace(registers=registers).at(target) for target in targets]

    def _command(self, bits: int, stream: bytes, offset: int) -> tuple[Command, Any]:
        """The command that a word and its payload spell, and its value."""
        if (command := self.commands.by_code.get(bits & 0xFFFF)) is None:
            raise self.commands.fault(stream, offset)
        found = self._known[bits] = command, command.decode((bits & 0xFFFF_0000) << 16 | bits >> 32, offset)
        return found

    def _operation(self, action: str, mode: Any) -> Operation:
        if action in WAITS:
            return Wait(self.offset, WAITS[action], mode)
        if action == "OP_DMA_START":
            return self.dma()
        if action == "OP_ELEMENTWISE":
            if self.registers["IFM_UPSCALE"] != "NONE":
                raise self.unknown("an elementwise operation with upscaling")
            return self.elementwise(ELEMENTWISE[mode])
        return self.windowed(action, mode)

    @abstractmethod
    def dma(self) -> Dma: ...

    @abstractmethod
    def elementwise(self, function: Function) -> Kernel: ...

    @abstractmethod
    def windowed(self, action: str, mode: Any) -> Kernel:
        """Any kernel operation that is not elementwise."""

    def error(self, message: str) -> StreamError:
        if unset := self.registers.take_unset():
            return UnsetRegisterError(f"{message} (never set: {', '.join(unset)})", self.offset)
        return StreamError(message, self.offset)

    def unknown(self, what: str) -> StreamError:
        return self.error(f"{what} is not supported: what the {self.npu} does with it is not known")

    def extent(self, prefix: str) -> Shape4D:
        """The shape in the OFM or OFM_BLK registers."""
        r = self.registers
        return Shape4D(
            1, r[prefix + "_HEIGHT_M1"] + 1, r[prefix + "_WIDTH_M1"] + 1, r[prefix + "_DEPTH_M1"] + 1
        )

    def dtype(self, name: str) -> DType:
        precision = self.registers[name + "_PRECISION"]
        return DTYPES[precision.signed, precision.precision]

    def value(self, register: str, dtype: DType) -> int:
        """A 16-bit zero point, limit or scalar, which is signed if its tensor is."""
        bits: int = self.registers[register]
        return bits - 0x10000 if bits & 0x8000 and dtype.kind == "i" else bits

    def clamp(self, dtype: DType) -> tuple[int, int]:
        low, high = self.value("ACTIVATION_MIN", dtype), self.value("ACTIVATION_MAX", dtype)
        if low > high:
            raise self.error(f"ACTIVATION_MIN is {low}, which is above ACTIVATION_MAX of {high}")
        return low, high

    def feature_map(self, name: str, shape: Shape4D) -> FeatureMap:
        r, dtype = self.registers, self.dtype(name)
        brick = BRICK * dtype.itemsize
        if r[name + "_PRECISION"].layout == "NHWC":
            layout, stride_x, stride_c = Layout.NHWC, r[name + "_STRIDE_X"], brick
        else:
            layout, stride_x, stride_c = Layout.NHCWB16, brick, r[name + "_STRIDE_C"]
        tiles = self._tiles(name, shape)
        return FeatureMap(
            r[name + "_REGION"], shape, dtype, layout, tiles, r[name + "_STRIDE_Y"], stride_x, stride_c
        )

    def _tiles(self, name: str, shape: Shape4D) -> tuple[Tile, ...]:
        """Tiles 0 and 2 make up the left column, and 1 and 3 the right. Those with no pixels are left out."""
        r, tiles = self.registers, []
        middle = r[name + "_WIDTH0_M1"] + 1
        if middle >= shape.w and r[name + "_HEIGHT0_M1"] + 1 >= shape.h:
            return (Tile((0, shape.h), (0, shape.w), r[name + "_BASE0"]),)
        middle = min(middle, shape.w)
        for side, columns in enumerate(((0, middle), (middle, shape.w))):
            if columns[0] < columns[1]:
                split = min(r[f"{name}_HEIGHT{side}_M1"] + 1, shape.h)
                tiles.append(Tile((0, split), columns, r[f"{name}_BASE{side}"]))
                if split < shape.h:
                    tiles.append(Tile((split, shape.h), columns, r[f"{name}_BASE{side + 2}"]))
        return tuple(tiles)

    def window(self) -> Window:
        r, k = self.registers, self.registers["KERNEL_STRIDE"]
        if k.decomposition != "8X8":
            raise self.unknown("4x4 kernel decomposition")
        y = self._axis(
            "HEIGHT", 1 + k.y_low + 2 * k.y_high, 1 + k.y_dilated, r["IFM_PAD_TOP"], r["IFM_PAD_BOTTOM"]
        )
        upscale = r["IFM_UPSCALE"]
        x = self._axis(
            "WIDTH", 1 + k.x_low + 2 * k.x_high, 1 + k.x_dilated, r["IFM_PAD_LEFT"], r["IFM_PAD_RIGHT"]
        )
        return _shared_window(y, x, upscale)

    def _axis(self, axis: str, stride: int, dilation: int, before: int, after: int) -> _Axis:
        span = self.registers[f"KERNEL_{axis}_M1"]  # already dilated
        if span % dilation:
            raise self.error(f"a dilated kernel cannot have the even {axis.lower()} {span + 1}")
        return span // dilation + 1, stride, dilation, before, after

    def ifm_shape(self, function: Function, motion: Window | Resize, result: Shape4D) -> Shape4D:
        height, width = motion.y.input_size(result.h), motion.x.input_size(result.w)
        if height < 1 or width < 1:
            raise self.error(f"the padding leaves an IFM of {height}x{width} pixels for an OFM of {result}")
        if function is Function.REDUCE_SUM and result.c != 1:
            raise self.error(f"REDUCE_SUM gives one channel, but the OFM has {result.c}")
        depth = self.registers["IFM_DEPTH_M1"] + 1 if function.reduces_depth else result.c
        return Shape4D(1, height, width, depth)

    def traversal(self, function: Function) -> Traversal:
        if function is Function.DEPTHWISE:
            return Traversal.DEPTHWISE
        return Traversal.PART_KERNEL if self.registers["KERNEL_STRIDE"].part_kernel else Traversal.DEPTH_FIRST

    def streams(self, *names: str) -> tuple[Ranges, ...]:
        """Weight or scale streams, which all lie in the region of the first."""
        r, region = self.registers, self.registers[names[0] + "_REGION"]
        return tuple([Ranges(region, r[name + "_BASE"], r[name + "_LENGTH"]) for name in names])

    def table(self, lookup: Lookup, start: int, index_type: DType, entry_type: DType) -> Table:
        """The table that begins `start` bytes into the table memory."""
        size = table_bytes(lookup, entry_type)
        if start + size > TABLE_MEMORY:
            raise self.error(
                f"a table of {size} bytes at byte {start} overruns the {TABLE_MEMORY} of table memory"
            )
        entries = Ranges(INTERNAL, self.npu.table_address + start, size)
        return Table(lookup, entries, entry_type, -128 if index_type == np.int8 else 0)

    def dma_counts(self, stride_mode: str) -> tuple[int, ...]:
        """How often a DMA repeats its length along each further dimension, innermost first."""
        counts = tuple(self.registers[f"DMA0_SIZE{axis}"] for axis in range(int(stride_mode[0]) - 1))
        if 0 in counts or self.registers["DMA0_LEN"] == 0:
            raise self.unknown("a DMA of no bytes")
        return counts

    def dma_side(self, side: str, repeats: tuple[tuple[int, int], ...]) -> Ranges:
        r, place = self.registers, self.registers[f"DMA0_{side}_REGION"]
        return Ranges(INTERNAL if place.internal else place.region, r[f"DMA0_{side}"], r["DMA0_LEN"], repeats)


def _target(target: int, offset: int, stream: bytes) -> int:
    if target >= len(stream) or target % WORD:
        raise BranchError(
            f"it branches to {target:#x}, which is no word of its {len(stream):,} bytes", offset
        )
    return target


@lru_cache
def _shared_window(y: _Axis, x: _Axis, upscale: str) -> Window:
    """A model has only a few, and finding one is quicker than making it."""
    return Window(Slide(*y, Upscale[upscale]), Slide(*x, Upscale[upscale]))


def table_bytes(lookup: Lookup, entry_type: DType) -> int:
    return 256 * entry_type.itemsize if lookup is Lookup.DIRECT else TABLE_MEMORY


def broadcast(shape: Shape4D, h: bool, w: bool, c: bool) -> Shape4D:
    """The shape of an operand that is repeated along these axes to fill `shape`."""
    return Shape4D(1, 1 if h else shape.h, 1 if w else shape.w, 1 if c else shape.c)
