"""From operations to commands, for the Ethos-U55 and U65: the inverse of their decoder."""

from collections.abc import Iterable

import numpy as np

from npusim.errors import UsageError
from npusim.geometry import Shape4D, Window
from npusim.hardware.npu import TABLE_SLOT, Family, Npu
from npusim.isa.buffers import shram_layout
from npusim.isa.decoder import ELEMENTWISE, POOLS, WAITS, WEIGHT_STREAMS
from npusim.isa.u55_commands import COMMANDS
from npusim.isa.u55_decoder import INT32_RANGE, ROUNDINGS, SCALE_STREAMS
from npusim.operations import (
    INTERNAL,
    ChainBuffer,
    Dma,
    DType,
    FeatureMap,
    Function,
    Kernel,
    Layout,
    Lookup,
    Operand,
    Operation,
    OutputStage,
    Ranges,
    Scalar,
    Scaler,
    Start,
    Traversal,
)
from npusim.performance import replace

_ROUNDING_NAMES = {rounding: name for name, rounding in ROUNDINGS.items()}
_WAIT_NAMES = {queue: name for name, queue in WAITS.items()}
_MODE_NAMES = {function: name for name, function in (*POOLS.items(), *ELEMENTWISE.items())}
_MODE_NAMES[Function.SUM_POOL] = "AVERAGE"


def assemble(operations: Iterable[Operation], npu: Npu) -> bytes:
    """A whole stream, without the driver's header, that writes only the registers that change.

    Offsets are ignored, and a kernel operation without `shram` is given a layout.
    Raises UsageError for an operation that the registers cannot express.
    """
    if npu.is_u85:
        raise UsageError(f"streams can be written for the Ethos-U55 and U65 only, not for the {npu}")
    assembler = _Assembler(npu)
    if npu.family is Family.U65:
        assembler.set("PARALLEL_MODE", npu.cores == 2)
    for operation in operations:
        if isinstance(operation, Kernel):
            assembler.kernel(operation)
        elif isinstance(operation, Dma):
            assembler.dma(operation)
        else:
            assembler.act(_WAIT_NAMES[operation.queue], operation.outstanding)
    assembler.act("OP_STOP", 0xFFFF)
    return bytes(assembler.stream)


class _Assembler:
    def __init__(self, npu: Npu) -> None:
        self.npu = npu
        self.stream = bytearray()
        self._written: dict[str, bytes] = {}

    def act(self, name: str, *values: int | str) -> None:
        self.stream += COMMANDS[name].encode(*values)

    def set(self, register: str, *values: int | str, **named: int | str) -> None:
        words = COMMANDS[register].encode(*values, **named)
        if self._written.get(register) != words:
            self._written[register] = words
            self.stream += words

    def set_value(self, register: str, value: int, dtype: DType) -> None:
        """A 16-bit zero point, limit or scalar, which is signed if its tensor is."""
        lowest = -0x8000 if dtype.kind == "i" else 0
        if not lowest <= value <= lowest + 0xFFFF:
            raise UsageError(f"{register} is {value}, and must be from {lowest} to {lowest + 0xFFFF}")
        self.set(register, value & 0xFFFF)

    def dma(self, dma: Dma) -> None:
        source, destination = dma.source, dma.destination
        source_skips, destination_skips = _skips(source), _skips(destination)
        if dma.indices or len(source.repeats) > 2 or (any(source_skips) and any(destination_skips)):
            raise UsageError(
                "a DMA can have up to three dimensions, strides on one side only, and no indices"
            )
        if source.repeats and self.npu.family is Family.U55:
            raise UsageError(f"the DMA of the {self.npu} copies one contiguous range at a time")
        strided = "SRC" if any(source_skips) else "DST"
        for side, ranges in (("SRC", source), ("DST", destination)):
            internal = ranges.region == INTERNAL
            region = 0b11 if internal else ranges.region  # inside the NPU, the field is a mask of cores
            self.set(
                f"DMA0_{side}_REGION", region, internal, f"{1 + len(ranges.repeats) * (side == strided)}D"
            )
            self.set(f"DMA0_{side}", ranges.address)
        self.set("DMA0_LEN", source.length)
        for axis, (count, _) in enumerate(source.repeats):
            self.set(f"DMA0_SIZE{axis}", count)
            self.set(f"DMA0_SKIP{axis}", source_skips[axis] + destination_skips[axis])
        self.act("OP_DMA_START")

    def kernel(self, kernel: Kernel) -> None:
        function, ifm, output = kernel.function, kernel.ifm, kernel.output
        if ifm is None or output is None or kernel.start is not Start.ZERO:
            raise UsageError(f"the {self.npu} cannot keep its accumulators from one operation to the next")
        if function is Function.MATMUL or kernel.resize:
            raise UsageError(f"the {self.npu} has no {function.name} operation")
        if output.reorders:
            raise UsageError(f"the {self.npu} cannot transpose or reverse an OFM; give it other strides")
        self._extent("OFM", kernel.shape)
        self._extent("OFM_BLK", kernel.block)
        self.set("BLOCKDEP", kernel.blockdep)
        self.set("IFM_UPSCALE", kernel.window.y.upscale.name)
        self.set("ACC_FORMAT", f"I{kernel.accumulator_bits}")
        self._shram(kernel)
        if function.is_elementwise:
            self._elementwise(kernel, ifm, output)
            self.act("OP_ELEMENTWISE", _MODE_NAMES[function])
            return
        self._input("IFM", ifm)
        self._window(
            kernel.window, bool(kernel.weights and kernel.weights.traversal is Traversal.PART_KERNEL)
        )
        self._output(output, None if output.records and not output.records.bias_only else output.scaler)
        if kernel.weights:
            self._streams(WEIGHT_STREAMS, kernel.weights.streams)
            self.act(f"OP_{function.name}")
        else:
            self.act("OP_POOL", _MODE_NAMES[function])

    def _elementwise(self, kernel: Kernel, a: Operand, output: OutputStage) -> None:
        b = kernel.ifm2
        if b is None or kernel.function is Function.SELECT_SIGN:
            self._input("IFM", a)
            self._output(output, b.scaler if b and b.scaler else output.scaler)
            return
        adds = kernel.function in (Function.ADD, Function.SUB)
        modes = self._input_scalers(a.scaler or Scaler(), b.scaler or Scaler()) if adds else {}
        swap = isinstance(a.source, Scalar) or a.source.shape != kernel.shape  # only IFM2 can broadcast
        if swap:
            a, b = b, a
        self._input("IFM", a, **modes)
        self._input("IFM2", b)
        scalar = isinstance(b.source, Scalar)
        repeated = [
            not scalar and own != full for own, full in zip(b.source.shape, kernel.shape, strict=True)
        ]
        self.set("IFM2_BROADCAST", *repeated[1:], swap=swap, scalar=scalar)
        self._output(output, output.scaler)

    def _input_scalers(self, a: Scaler, b: Scaler) -> dict[str, str]:
        """Sets OPA_SCALE and OPB_SCALE, and returns the fields of IFM_PRECISION that go with them."""
        if not (a.dbl_rnd or b.dbl_rnd):
            self.set("OPA_SCALE", a.multiplier)
            self.set("OPB_SCALE", b.multiplier)
            return {}
        scaled = a if a.dbl_rnd else b
        self.set("OPA_SCALE", scaled.multiplier, scaled.shift)
        return {"scale_mode": "OPA_32" if a.dbl_rnd else "OPB_32", "rounding": _rounding(scaled)}

    def _input(self, name: str, operand: Operand, **modes: str) -> None:
        source = operand.source
        self.set_value(f"{name}_ZERO_POINT", operand.zero_point, source.dtype)
        if isinstance(source, Scalar) and name == "IFM2":
            self.set("IFM2_PRECISION", *_precision(source.dtype))
            self.set_value("IFM2_SCALAR", source.value, source.dtype)
            return
        self._feature_map(name, source, **modes)
        if name == "IFM":
            self.set("IFM_DEPTH_M1", source.shape.c - 1)

    def _output(self, output: OutputStage, global_scaler: Scaler | None) -> None:
        rounding = _rounding(global_scaler or output.scaler)
        self._feature_map("OFM", output.ofm, global_scale=global_scaler is not None, rounding=rounding)
        if global_scaler:
            self.set("OFM_SCALE", global_scaler.multiplier, global_scaler.shift)
        if output.records:
            self._streams(SCALE_STREAMS, output.records.streams)
        clip = _clip_type(output)
        self.set(
            "ACTIVATION",
            self._activation(output),
            "OFM_PRECISION" if clip == output.ofm.dtype else clip.name.upper(),
        )
        if clip.itemsize == 4:
            clip, output = np.dtype(np.int16), replace(output, clamp=None)  # the limits are ignored
        low, high = (
            (output.table and output.table.clamp) or output.clamp or (np.iinfo(clip).min, np.iinfo(clip).max)
        )
        self.set_value("OFM_ZERO_POINT", output.zero_point, clip)
        self.set_value("ACTIVATION_MIN", low, clip)
        self.set_value("ACTIVATION_MAX", high, clip)

    def _activation(self, output: OutputStage) -> str:
        if output.table is None:
            return "RELU"
        if isinstance(output.table.entries, bytes):
            return output.table.lookup.name
        return f"TABLE_{(output.table.entries.address - self.npu.table_address) // TABLE_SLOT}"

    def _feature_map(
        self, name: str, feature_map: FeatureMap | ChainBuffer | Scalar, **modes: int | str
    ) -> None:
        if not isinstance(feature_map, FeatureMap):
            raise UsageError(f"the {name} must be in memory on the {self.npu}")
        self.set(f"{name}_REGION", feature_map.region)
        self.set(f"{name}_PRECISION", *_precision(feature_map.dtype), feature_map.layout.name, **modes)
        bases, heights = [0] * 4, [feature_map.shape.h] * 2
        for tile in feature_map.tiles:
            right, lower = tile.columns[0] > 0, tile.rows[0] > 0
            bases[right + 2 * lower] = tile.base
            if lower:
                heights[right] = tile.rows[0]
        for number, base in enumerate(bases):
            self.set(f"{name}_BASE{number}", base)
        self.set(f"{name}_WIDTH0_M1", min(tile.columns[1] for tile in feature_map.tiles) - 1)
        self.set(f"{name}_HEIGHT0_M1", heights[0] - 1)
        self.set(f"{name}_HEIGHT1_M1", heights[1] - 1)
        self.set(f"{name}_STRIDE_Y", feature_map.stride_y)
        self.set(f"{name}_STRIDE_X", feature_map.stride_x)
        dense = feature_map.layout is Layout.NHWC
        self.set(f"{name}_STRIDE_C", feature_map.dtype.itemsize if dense else feature_map.stride_c)

    def _extent(self, prefix: str, shape: Shape4D) -> None:
        for axis, size in zip(("HEIGHT", "WIDTH", "DEPTH"), shape[1:], strict=True):
            self.set(f"{prefix}_{axis}_M1", size - 1)

    def _window(self, window: Window, part_kernel: bool) -> None:
        bits = {}
        for axis, size, before, after, slide in (
            ("y", "HEIGHT", "TOP", "BOTTOM", window.y),
            ("x", "WIDTH", "LEFT", "RIGHT", window.x),
        ):
            self.set(f"KERNEL_{size}_M1", slide.extent - 1)
            self.set(f"IFM_PAD_{before}", slide.pad_before)
            self.set(f"IFM_PAD_{after}", slide.pad_after)
            bits[f"{axis}_high"], bits[f"{axis}_low"] = divmod(slide.stride - 1, 2)
            bits[f"{axis}_dilated"] = slide.dilation - 1
        self.set("KERNEL_STRIDE", part_kernel=part_kernel, **bits)

    def _streams(self, names: tuple[str, ...], streams: tuple[Ranges, ...]) -> None:
        self.set(f"{names[0]}_REGION", streams[0].region)
        idle = streams[0]._replace(length=0)
        for name, stream in zip(names[: self.npu.cores], (*streams, idle), strict=False):
            self.set(f"{name}_BASE", stream.address)
            self.set(f"{name}_LENGTH", stream.length)

    def _shram(self, kernel: Kernel) -> None:
        ifm_end, ifm2_start, accumulator_start = kernel.shram or shram_layout(kernel, self.npu)
        self.set("IFM_IB_END", ifm_end)
        self.set("AB_START", ifm_end if accumulator_start is None else accumulator_start)
        if kernel.ifm2:
            self.set("IFM2_IB_START", ifm_end if ifm2_start is None else ifm2_start)


def _precision(dtype: DType) -> tuple[bool, str]:
    return dtype.kind == "i", f"B{8 * dtype.itemsize}"


def _rounding(scaler: Scaler) -> str:
    return _ROUNDING_NAMES.get(scaler.rounding, scaler.rounding.name)


def _clip_type(output: OutputStage) -> DType:
    """The type that the result is limited to. A 32-bit OFM needs a narrower one for a clamp or a table."""
    if output.table and output.table.lookup is Lookup.DIRECT:
        return np.dtype(np.int8 if output.table.first_index else np.uint8)
    if output.ofm.dtype.itemsize == 4 and output.clamp not in (None, INT32_RANGE):
        return np.dtype(np.int16)
    return output.ofm.dtype


def _skips(ranges: Ranges) -> list[int]:
    """How much longer each stride is than a dense one."""
    skips, dense = [], ranges.length
    for count, stride in ranges.repeats:
        skips.append(stride - dense)
        dense *= count
    return skips
