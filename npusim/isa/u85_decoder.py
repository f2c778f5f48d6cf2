"""From registers to operations on the Ethos-U85."""

from typing import Any

import numpy as np

from npusim.geometry import UNIT_WINDOW, Resample, Resize, Shape4D
from npusim.isa import u85_commands
from npusim.isa.decoder import POOLS, UNARY, WEIGHT_STREAMS, Decoder, broadcast, table_bytes
from npusim.operations import (
    ChainBuffer,
    Dma,
    DType,
    FeatureMap,
    Function,
    Indices,
    Kernel,
    Lookup,
    Operand,
    OutputStage,
    Ranges,
    Rounding,
    Scalar,
    Scaler,
    ScaleRecords,
    Start,
    Table,
    Traversal,
    Weights,
)
from npusim.performance import replace

_TABLES = {  # lookup, index type, entry type
    "U8_U8": (Lookup.DIRECT, "u1", "u1"),
    "S8_S8": (Lookup.DIRECT, "i1", "i1"),
    "S8_S16": (Lookup.DIRECT, "i1", "i2"),
    "S8_S32": (Lookup.DIRECT, "i1", "i4"),
    "S16_S16": (Lookup.LINEAR, "i2", "i2"),
    "S16_S32": (Lookup.LINEAR_WIDE, "i2", "i4"),
    "TANH": (Lookup.TANH, "i2", "i2"),
    "SIGMOID": (Lookup.SIGMOID, "i2", "i2"),
}
_SHIFTS = (Function.SHL, Function.SHR, Function.LSR)
_SHIFT_MASK = 31
_UNSCALED_OUTPUT = (Function.DIV, *_SHIFTS)
_UNSCALED_INPUTS = (Function.MUL, Function.DIV)
_SCALED_INPUT_TYPES = (np.int8, np.uint8, np.int16)
_CHAIN_BUFFERS = 3
_RESIZE_SHIFT = 16  # the resize unit gives its result shifted up by this much
_INDEX_BYTES = 4


class U85Decoder(Decoder):
    commands = u85_commands.COMMANDS

    def windowed(self, action: str, mode: Any) -> Kernel:
        if action == "OP_RESIZE":
            return self._resize(mode)
        if action == "OP_POOL":
            return self._accumulation(POOLS[mode])
        if action == "OP_DEPTHWISE":
            return self._accumulation(Function.DEPTHWISE)
        return self._accumulation(Function.MATMUL if mode else Function.CONV)

    def _accumulation(self, function: Function) -> Kernel:
        shape, accumulator = self.extent("OFM"), self.registers["ACC_FORMAT"]
        start, window = Start[accumulator.start], UNIT_WINDOW
        ifm = ifm2 = weights = None
        if function is Function.AVERAGE_POOL and accumulator.no_output:
            function = Function.SUM_POOL  # it is the output stage that divides
        if function is not Function.NOTHING:
            window = self.window()
            ifm = self._input("IFM", self.ifm_shape(function, window, shape))
        if function in (Function.CONV, Function.DEPTHWISE):
            weights = self._weights(function)
        if ifm and function is Function.MATMUL:
            if window.taps > 1 or start is Start.IFM2:
                raise self.unknown(
                    "a matrix multiplication with a kernel, or with IFM2 as its starting value"
                )
            ifm2 = self._input("IFM2", Shape4D(1, shape.h, shape.c, ifm.source.shape.c))
        elif start is Start.IFM2:
            ifm2 = self._input("IFM2", shape)
        return self._kernel(
            function,
            shape,
            ifm,
            None if accumulator.no_output else self._output(shape, *self._scaling(function, weights)),
            ifm2=ifm2,
            window=window,
            weights=weights,
            ifm_block_depth=self._ifm_block_depth(weights) if function.reduces_depth else 0,
            accumulator_bits=int(accumulator.format[1:]),
            start=start,
        )

    def _resize(self, mode: str) -> Kernel:
        shape, scaler = self.extent("OFM"), self._scaler("OFM_SCALE")
        if scaler.shift < _RESIZE_SHIFT:
            raise self.unknown(f"a resize whose OFM shift is below {_RESIZE_SHIFT}")
        function = Function.RESIZE_BILINEAR if mode == "BILINEAR" else Function.RESIZE_NEAREST
        resize = Resize(self._resample("Y", "HEIGHT", mode), self._resample("X", "WIDTH", mode))
        ifm = self._input("IFM", self.ifm_shape(function, resize, shape))
        scaler = Scaler(1, scaler.shift - _RESIZE_SHIFT, scaler.rounding, scaler.dbl_rnd + _RESIZE_SHIFT)
        return self._kernel(function, shape, ifm, self._output(shape, scaler), resize=resize)

    def _resample(self, axis: str, size: str, mode: str) -> Resample:
        r = self.registers
        unit, step = r[f"RESIZE_{axis}_SCALE_N_M1"] + 1, r[f"RESIZE_{axis}_STEP"]
        offset = r[f"RESIZE_{axis}_OFFSET"]
        if mode == "REPLICATE":
            offset -= unit // 2  # the pixel at or before a position is the nearest to half a pixel earlier
        return Resample(unit, step.whole * unit + step.fraction, offset, r[f"KERNEL_{size}_M1"] + 1)

    def elementwise(self, function: Function) -> Kernel:
        shape, scaler = self.extent("OFM"), self._scaler("OFM_SCALE")
        a, b = self._elementwise_input("IFM", function, shape), None
        if function is Function.SELECT_SIGN:
            b = replace(a, scaler=a.scaler and self._scaler("IFM2_SCALE"))
        elif function not in UNARY:
            b = self._elementwise_input("IFM2", function, shape)
        if b and function in _SHIFTS:
            b = replace(b, mask=_SHIFT_MASK)
        if function is Function.LSR and a.source.dtype.itemsize < 4:
            a = replace(a, source=_unsigned(a.source))  # zeros enter at the top of the IFM's own width
        if function in _UNSCALED_OUTPUT:
            scaler = Scaler(rounding=scaler.rounding)
        elif function is Function.MUL and a.source.dtype.itemsize == 4:
            scaler = replace(scaler, multiplier=1)  # only the shift applies
        return self._kernel(function, shape, a, self._output(shape, scaler), ifm2=b)

    def dma(self) -> Dma:
        r = self.registers
        gather, scatter = r["DMA0_SRC_REGION"].indexed, r["DMA0_DST_REGION"].indexed
        if gather and scatter:
            raise self.unknown("a DMA that both gathers and scatters")
        counts = self.dma_counts(r["DMA0_SRC_REGION"].stride_mode)
        source, destination = self._dma_side("SRC", counts), self._dma_side("DST", counts)
        indices = None
        if gather or scatter:
            repeats = [(counts[0] if counts else 1, _INDEX_BYTES)]
            if len(counts) == 2:
                repeats.append((counts[1], counts[0] * _INDEX_BYTES + r["DMA0_IDX_SKIP1"]))
            ranges = Ranges(r["DMA0_IDX_REGION"], r["DMA0_IDX"], _INDEX_BYTES, tuple(repeats))
            indices = Indices(ranges, r["DMA0_IDX_MAX"], bool(scatter))
        return Dma(self.offset, source, destination, indices, r.take_unset())

    def _dma_side(self, side: str, counts: tuple[int, ...]) -> Ranges:
        r = self.registers
        repeats = tuple((count, r[f"DMA0_{side}_STRIDE{axis}"]) for axis, count in enumerate(counts))
        if not counts and (r["DMA0_SRC_REGION"].indexed or r["DMA0_DST_REGION"].indexed):
            repeats = ((1, r[f"DMA0_{side}_STRIDE0"] if r[f"DMA0_{side}_REGION"].indexed else 0),)
        return self.dma_side(side, repeats)

    def _kernel(
        self, function: Function, shape: Shape4D, ifm: Operand | None, output: OutputStage | None, **rest: Any
    ) -> Kernel:
        r, block, microblock = self.registers, self.extent("OFM_BLK"), self._microblock()
        return Kernel(
            self.offset,
            function,
            shape,
            ifm,
            output,
            block,
            microblock,
            blockdep=r["BLOCKDEP"],
            unset=r.take_unset(),
            **rest,
        )

    def _microblock(self) -> Shape4D:
        """The register gives its height and width. Its depth follows from the NPU's size."""
        name = self.registers["ACC_FORMAT"].microblock
        for microblock in self.npu.microblocks:
            if name == f"{microblock.h}X{microblock.w}":
                return microblock
        raise self.error(f"the {self.npu} has no {name} microblock; the stream may be for another size")

    def _ifm_block_depth(self, weights: Weights | None) -> int:
        size, sparse = self.dtype("IFM").itemsize, bool(weights and weights.sparse)
        if weights and weights.traversal is Traversal.PART_KERNEL:
            return 16
        if size == 4:
            return 32
        if self._microblock().c == 16 and not sparse:
            return self.npu.ifm_block_depth_16
        return 128 if sparse and size == 1 else 64

    def _weights(self, function: Function) -> Weights:
        form = self.registers["WEIGHT_FORMAT"]
        if function is Function.DEPTHWISE and (form.fast or form.sparse):
            raise self.unknown("a depthwise convolution with fast or sparse weights")
        names = WEIGHT_STREAMS[: 1 if form.fast else self.npu.weight_decoders]
        while len(names) > 1 and self.registers[names[-1] + "_LENGTH"] == 0:
            names = names[:-1]
        return Weights(self.streams(*names), self.traversal(function), bool(form.fast), bool(form.sparse))

    def _scaler(self, register: str) -> Scaler:
        scale = self.registers[register]
        return Scaler(scale.multiplier, scale.shift, Rounding[scale.rounding], scale.dbl_rnd)

    def _scaling(self, function: Function, weights: Weights | None) -> tuple[Scaler, ScaleRecords | None]:
        scaler, is_global = self._scaler("OFM_SCALE"), bool(self.registers["OFM_PRECISION"].global_scale)
        rounding = Scaler(1, 0, scaler.rounding, scaler.dbl_rnd)
        if function is Function.AVERAGE_POOL:
            if not is_global:
                raise self.unknown("AVERAGE with a scale for each channel")
            return rounding, None  # it has a scale of its own
        if is_global and not weights:
            return scaler, None
        bias_bytes = 4 if self.registers["ACC_FORMAT"].format == "I32" else 6
        records = ScaleRecords(self.streams("SCALE"), bias_bytes, bias_only=is_global)
        return scaler if is_global else rounding, records

    def _storage(self, name: str, shape: Shape4D) -> FeatureMap | ChainBuffer:
        storage = self.registers[name + "_PRECISION"].storage
        if storage == "TILE2X2":
            return self.feature_map(name, shape)
        if storage != "CHAINED":
            raise self.unknown(f"an {name} with storage {storage}")
        index = self.registers[name + "_REGION"]
        if index >= _CHAIN_BUFFERS:
            raise self.error(f"the {name} is in chain buffer {index}, and there are only {_CHAIN_BUFFERS}")
        return ChainBuffer(index, shape, self.dtype(name))

    def _input(self, name: str, shape: Shape4D) -> Operand:
        source = self._storage(name, shape)
        if isinstance(source, ChainBuffer):
            raise self.unknown(f"a chained {name} for an operation that is not elementwise")
        return Operand(source, self.value(name + "_ZERO_POINT", source.dtype))

    def _elementwise_input(self, name: str, function: Function, shape: Shape4D) -> Operand:
        mode, dtype = self.registers[name + "_BROADCAST"], self.dtype(name)
        source: FeatureMap | ChainBuffer | Scalar
        if mode == "SCALAR":
            value = self.registers["OP_SCALAR"]
            source = Scalar(value if dtype.kind == "i" else value & 0xFFFF_FFFF, dtype)
        else:
            source = self._storage(name, broadcast(shape, "H" in mode, "W" in mode, "C" in mode))
        is_scaled = dtype in _SCALED_INPUT_TYPES and function not in _UNSCALED_INPUTS
        scaler = self._scaler(name + "_SCALE") if is_scaled else None
        return Operand(source, self.value(name + "_ZERO_POINT", dtype), scaler)

    def _output(self, shape: Shape4D, scaler: Scaler, records: ScaleRecords | None = None) -> OutputStage:
        precision, activation = self.registers["OFM_PRECISION"], self.registers["ACTIVATION"]
        h, w, c = ("HWC".index(axis) for axis in precision.transpose)
        reverse = None if precision.reverse == "NONE" else "HWC".index(precision.reverse)
        ofm = self._storage("OFM", Shape4D(1, shape[1 + h], shape[1 + w], shape[1 + c]))
        if (precision.transpose != "HWC") + (reverse is not None) + isinstance(ofm, ChainBuffer) > 1:
            raise self.unknown("more than one of transposing, reversing and chaining")
        table, dtype = (None, ofm.dtype) if activation.function == "NONE" else self._table(activation)
        if dtype.itemsize == 8:
            return OutputStage(ofm, scaler, records, axes=(h, w, c), reverse=reverse)
        wide = table and table.lookup in (Lookup.TANH, Lookup.SIGMOID)
        clamp = None if activation.no_clamp or wide else self.clamp(dtype)
        zero_point = self.value("OFM_ZERO_POINT", dtype)
        return OutputStage(ofm, scaler, records, zero_point, clamp, table, (h, w, c), reverse, wraps=True)

    def _table(self, activation: Any) -> tuple[Table, DType]:
        """The table, and the type of the value that indexes it."""
        lookup, index_type, entry_type = _TABLES[activation.function]
        index, entry = np.dtype(index_type), np.dtype(entry_type)
        return self.table(lookup, activation.table * table_bytes(lookup, entry), index, entry), index


def _unsigned(source: FeatureMap | ChainBuffer | Scalar) -> FeatureMap | ChainBuffer | Scalar:
    """The same bits, read without a sign."""
    dtype = np.dtype(f"u{source.dtype.itemsize}")
    if isinstance(source, Scalar):
        return Scalar(source.value % (1 << 8 * dtype.itemsize), dtype)
    return replace(source, dtype=dtype)
