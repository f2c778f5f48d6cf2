"""From registers to operations on the Ethos-U55 and U65."""

from typing import Any

import numpy as np

from npusim.geometry import Shape4D, Window
from npusim.hardware.npu import TABLE_SLOT, Family
from npusim.isa import u55_commands
from npusim.isa.decoder import POOLS, UNARY, WEIGHT_STREAMS, Decoder, broadcast
from npusim.isa.sigmoid import built_in_table
from npusim.operations import (
    Dma,
    DType,
    Function,
    Kernel,
    Lookup,
    Operand,
    OutputStage,
    Ranges,
    Rounding,
    Scalar,
    Scaler,
    ScaleRecords,
    Shram,
    Table,
    Traversal,
    Weights,
)
from npusim.performance import replace

ROUNDINGS = {"DOUBLE": Rounding.DOUBLE, "TRUNCATE": Rounding.TOWARD_ZERO, "NATURAL": Rounding.NATURAL}
SCALED_ELEMENTWISE = (Function.ADD, Function.SUB, Function.MUL, Function.ABS)
UNSCALED_POOLS = (Function.MAX_POOL, Function.AVERAGE_POOL)
SCALE_STREAMS = ("SCALE", "SCALE1")
INPUT_SHIFTS = {1: 20, 2: 15}  # how far ADD and SUB shift their inputs up before scaling, by element size
BIAS_BYTES = 5
INT32_RANGE = (-(2**31), 2**31 - 1)


def ifm_block_depth(ifm: DType, traversal: Traversal) -> int:
    return 16 if ifm.itemsize == 2 or traversal is Traversal.PART_KERNEL else 32


class U55Decoder(Decoder):
    commands = u55_commands.COMMANDS

    def windowed(self, action: str, mode: Any) -> Kernel:
        r, shape, window = self.registers, self.extent("OFM"), self.window()
        weights, is_global = None, bool(r["OFM_PRECISION"].global_scale)
        if action == "OP_POOL":
            function, traversal = _pool(POOLS[mode], window), Traversal.DEPTH_FIRST
        else:
            function = Function.CONV if action == "OP_CONV" else Function.DEPTHWISE
            traversal = self.traversal(function)
            weights = Weights(self._core_streams(WEIGHT_STREAMS, shape), traversal)
        records = None
        if weights or (not is_global and function in (Function.SUM_POOL, Function.REDUCE_SUM)):
            records = ScaleRecords(self._core_streams(SCALE_STREAMS, shape), BIAS_BYTES, bias_only=is_global)
        if r["ACC_FORMAT"] == "F16":
            raise self.unknown("the 16-bit floating-point accumulator")
        ifm = self._input("IFM", self.ifm_shape(function, window, shape))
        scaler = self._ofm_scaler(function not in UNSCALED_POOLS)
        if function is Function.AVERAGE_POOL and scaler.rounding is Rounding.DOUBLE:
            scaler = Scaler()  # its reciprocal is so fine that rounding twice changes nothing
        return self._kernel(
            function,
            ifm,
            self._output(shape, scaler, records),
            window=window,
            weights=weights,
            ifm_block_depth=ifm_block_depth(ifm.source.dtype, traversal) if function.reduces_depth else 0,
            accumulator_bits=int(r["ACC_FORMAT"][1:]),
            shram=Shram(r["IFM_IB_END"], accumulator_start=r["AB_START"]),
        )

    def elementwise(self, function: Function) -> Kernel:
        r, shape = self.registers, self.extent("OFM")
        a, b, ifm2_start = self._input("IFM", shape), None, None
        is_wide = 4 in (a.source.dtype.itemsize, self.dtype("OFM").itemsize)  # then nothing is multiplied
        scaler = self._ofm_scaler(function in SCALED_ELEMENTWISE)
        if function is Function.SELECT_SIGN:
            b = replace(a, scaler=self._ofm_scaler())
        elif function not in UNARY:
            b = self._second_input(shape)
            ifm2_start = None if isinstance(b.source, Scalar) else r["IFM2_IB_START"]
            if r["IFM2_BROADCAST"].swap:
                a, b = b, a
            if function in (Function.ADD, Function.SUB) and not is_wide:
                scale_a, scale_b = self._input_scalers()
                a, b = Operand(a.source, a.zero_point, scale_a), Operand(b.source, b.zero_point, scale_b)
        if is_wide:
            scaler = Scaler(1, scaler.shift, scaler.rounding)
        output = self._output(shape, scaler)
        if function is Function.SHL and output.clamp == INT32_RANGE:
            output = replace(output, clamp=None)  # bits shifted out are lost
        return self._kernel(function, a, output, ifm2=b, shram=Shram(r["IFM_IB_END"], ifm2_start))

    def dma(self) -> Dma:
        r = self.registers
        modes = [r["DMA0_SRC_REGION"].stride_mode, r["DMA0_DST_REGION"].stride_mode]
        if max(modes) != "1D" and self.npu.family is Family.U55:
            raise self.unknown(f"a {max(modes)} DMA")
        if min(modes) != "1D":
            raise self.unknown("a DMA with strides on both sides")
        # One side is dense. The other adds a skip to each of the dense strides.
        dense, strided, size = [], [], r["DMA0_LEN"]
        for axis, count in enumerate(self.dma_counts(max(modes))):
            dense.append((count, size))
            strided.append((count, size + r[f"DMA0_SKIP{axis}"]))
            size *= count
        source, destination = (tuple(dense if mode == "1D" else strided) for mode in modes)
        return Dma(
            self.offset, self.dma_side("SRC", source), self.dma_side("DST", destination), unset=r.take_unset()
        )

    def _kernel(self, function: Function, ifm: Operand, output: OutputStage, **rest: Any) -> Kernel:
        return Kernel(
            self.offset,
            function,
            output.ofm.shape,
            ifm,
            output,
            self.extent("OFM_BLK"),
            self.npu.microblocks[0],
            blockdep=self.registers["BLOCKDEP"],
            unset=self.registers.take_unset(),
            **rest,
        )

    def _core_streams(self, names: tuple[str, ...], shape: Shape4D) -> tuple[Ranges, ...]:
        """One stream for each core that has a channel to compute."""
        if self.npu.cores == 1 and self.registers.get("PARALLEL_MODE"):
            raise self.error(f"the stream asks for two cores, and the {self.npu} has one")
        if self.npu.cores == 2 and not self.registers["PARALLEL_MODE"]:
            raise self.unknown("running on one core of two")
        return self.streams(*names[: min(self.npu.cores, shape.c)])

    def dtype(self, name: str) -> DType:
        dtype = super().dtype(name)
        if dtype.itemsize == 8:
            raise self.unknown(f"a 64-bit {name}")
        return dtype

    def _input(self, name: str, shape: Shape4D) -> Operand:
        source = self.feature_map(name, shape)
        return Operand(source, self.value(name + "_ZERO_POINT", source.dtype))

    def _second_input(self, shape: Shape4D) -> Operand:
        mode = self.registers["IFM2_BROADCAST"]
        if not mode.scalar:
            return self._input("IFM2", broadcast(shape, mode.h, mode.w, mode.c))
        dtype = self.dtype("IFM2")
        return Operand(Scalar(self.value("IFM2_SCALAR", dtype), dtype), self.value("IFM2_ZERO_POINT", dtype))

    def _input_scalers(self) -> tuple[Scaler, Scaler]:
        """Those of A and B for ADD and SUB."""
        r, size = self.registers, self.dtype("IFM").itemsize
        precision, opa = r["IFM_PRECISION"], r["OPA_SCALE"]
        if precision.scale_mode == "OPA_OPB_16":
            return Scaler(opa.multiplier & 0xFFFF), Scaler(r["OPB_SCALE"])
        # Shifting the input up and the product down again moves only the first of the two roundings.
        scaled = Scaler(opa.multiplier, opa.shift, ROUNDINGS[precision.rounding], dbl_rnd=INPUT_SHIFTS[size])
        halved = Scaler(1 << INPUT_SHIFTS[size] - 1)
        return (scaled, halved) if precision.scale_mode == "OPA_32" else (halved, scaled)

    def _ofm_scaler(self, applies: bool = True) -> Scaler:
        """OFM_SCALE where it applies, or else just the rounding mode."""
        precision = self.registers["OFM_PRECISION"]
        if not (applies and precision.global_scale):
            return Scaler(rounding=ROUNDINGS[precision.rounding])
        scale = self.registers["OFM_SCALE"]
        return Scaler(scale.multiplier, scale.shift, ROUNDINGS[precision.rounding])

    def _output(self, shape: Shape4D, scaler: Scaler, records: ScaleRecords | None = None) -> OutputStage:
        ofm, activation = self.feature_map("OFM", shape), self.registers["ACTIVATION"]
        clip = ofm.dtype if activation.clip == "OFM_PRECISION" else np.dtype(activation.clip.lower())
        table = self._table(activation.function, clip, ofm.dtype)
        if clip.itemsize == 4:  # too wide for the 16-bit zero point and limits
            return OutputStage(ofm, scaler, records, clamp=INT32_RANGE)
        zero_point, clamp = self.value("OFM_ZERO_POINT", clip), self._saturating_clamp(clip)
        if table and table.lookup in (Lookup.TANH, Lookup.SIGMOID):  # their input is wider than the limits
            return OutputStage(ofm, scaler, records, zero_point, table=replace(table, clamp=clamp))
        return OutputStage(ofm, scaler, records, zero_point, clamp, table)

    def _saturating_clamp(self, dtype: DType) -> tuple[int, int]:
        span = 1 << 8 * dtype.itemsize
        lowest = -span // 2 if dtype.kind == "i" else 0
        highest, (low, high) = lowest + span - 1, self.clamp(dtype)
        return min(max(low, lowest), highest), min(max(high, lowest), highest)

    def _table(self, function: str, index: DType, entry: DType) -> Table | None:
        if function == "RELU":
            return None
        if function.startswith("TABLE"):
            start = int(function[-1]) * TABLE_SLOT
            if index.itemsize == 1:
                return self.table(Lookup.DIRECT, start, index, entry)
            if index == entry == np.int16:
                return self.table(Lookup.LINEAR, start, index, entry)
        elif index == entry == np.int16:
            return built_in_table(Lookup[function])
        raise self.unknown(f"activation {function} from {index} to {entry}")


def _pool(function: Function, window: Window) -> Function:
    """Without padding, AVERAGE only sums, and leaves the division to OFM_SCALE."""
    return Function.SUM_POOL if function is Function.AVERAGE_POOL and not window.is_padded else function
