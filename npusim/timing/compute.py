"""How long the MAC array and the output stage take over a block, when nothing holds them up."""

from msgspec.structs import astuple

from npusim.geometry import ceil_div, round_up
from npusim.hardware.npu import Npu
from npusim.operations import ChainBuffer, Function, Kernel, Traversal, Weights
from npusim.timing.constants import (
    DIVIDE_CYCLES,
    DOT,
    FAST_BYTES,
    FAST_WEIGHTS,
    PLAIN_WEIGHTS,
    STEP,
    ZERO_WEIGHTS,
    Fitted,
)


def uses_mac_array(kernel: Kernel) -> bool:
    return kernel.ifm is not None and not kernel.function.is_elementwise and kernel.resize is None


def microblocks(kernel: Kernel, npu: Npu, height: int, width: int) -> int:
    """How many it takes to cover a patch of pixels."""
    _, rows, columns, _ = kernel.microblock
    flat = kernel.shape.h == 1 and kernel.shape.w % 2 == 0 and kernel.window.y.taps == 1
    if flat and rows == 2 and kernel.weights and not npu.is_u85:
        rows, columns = 1, 4  # one-dimensional convolutions unfold the 2x2 microblock
    return ceil_div(height, rows) * ceil_div(width, columns)


def microblock_cycles(kernel: Kernel, npu: Npu, taps: int, ifm_depth: int) -> int:
    """Cycles for one microblock, one sub-kernel and one slice of the IFM's depth."""
    assert kernel.ifm
    size = kernel.ifm.source.dtype.itemsize
    traversal = kernel.weights and kernel.weights.traversal
    if not kernel.function.reduces_depth:
        if kernel.weights:
            return (taps if npu.is_u85 else round_up(taps, STEP)) * size
        return max(taps, STEP) * size
    dot = DOT * 2 if kernel.weights and kernel.weights.sparse else DOT
    if traversal is not Traversal.PART_KERNEL:
        return taps * round_up(ceil_div(ifm_depth * size, dot), STEP)
    return max((taps * size if npu.is_u85 else round_up(taps * size, STEP)) * ceil_div(ifm_depth, dot), STEP)


def peak_macs(kernel: Kernel, npu: Npu) -> float:
    """The MACs per active cycle that this kind of operation reaches when nothing is padded."""
    if not kernel.macs:
        return 0
    assert kernel.ifm
    peak = npu.macs / kernel.ifm.source.dtype.itemsize
    if kernel.function is Function.DEPTHWISE:
        return peak / DOT
    return peak * 2 if kernel.weights and kernel.weights.sparse else peak


def output_rate(kernel: Kernel, npu: Npu) -> float:
    """Cycles per element."""
    if kernel.output is None:
        return 0
    rates = astuple(npu.timing.u85_output_cycles or npu.timing.u55_output_cycles)  # type: ignore[arg-type]
    return _u85_rate(kernel, rates) if npu.is_u85 else _u55_rate(kernel, rates)


def _u55_rate(kernel: Kernel, rates: tuple[float, ...]) -> float:
    assert kernel.ifm and kernel.output
    unary32, binary32, widening_mul, wide_scale, add, scaled_add, max_pool, other, table = rates
    function = kernel.function
    if function.is_elementwise and kernel.ifm.source.dtype.itemsize == 4:
        rate = binary32 if kernel.ifm2 else unary32
    elif function is Function.MUL:
        rate = widening_mul if kernel.output.ofm.dtype.itemsize == 4 else wide_scale
    elif function in (Function.ADD, Function.SUB):
        shifts = (operand.scaler.shift for operand in (kernel.ifm, kernel.ifm2) if operand and operand.scaler)
        rate = scaled_add if any(shifts) else add
    elif function is Function.MAX_POOL:
        rate = max_pool
    else:
        rate = wide_scale if kernel.accumulator_bits > 32 and not function.is_elementwise else other
    return max(rate, table) if kernel.output.table else rate


def _u85_rate(kernel: Kernel, rates: tuple[float, ...]) -> float:
    assert kernel.output
    to8, to16, to32, to64, from32, binary32 = rates
    output = kernel.output
    source, result = kernel.ifm.source.dtype.itemsize if kernel.ifm else 1, output.ofm.dtype.itemsize
    if kernel.function is Function.DIV:
        return DIVIDE_CYCLES
    if kernel.resize:
        return to8 * min(source, 2)
    if isinstance(output.ofm, ChainBuffer) and 4 in (source, result):
        rate = from32
    elif kernel.function.is_elementwise and kernel.ifm2 and source == 4 and result <= 4:
        rate = binary32 if result == 4 else from32
    else:
        rate = {1: to8, 2: to16, 4: to32}.get(result, to64)
    across_rows = output.axes in ((1, 0, 2), (1, 2, 0), (2, 1, 0)) or output.reverse == 1
    return max(rate, 2 * to8) if across_rows else rate


def decode_cycles(weights: Weights, count: int, size: int, fitted: Fitted) -> float:
    """For `size` bytes, which hold `count` weights for each decoder. The fewer bits, the more zeros."""
    if weights.fast:
        return max(size / FAST_BYTES, count / FAST_WEIGHTS)
    bits = 8 * size / len(weights.streams)
    return min(max(bits / fitted.decode, count / ZERO_WEIGHTS), count / PLAIN_WEIGHTS)
