"""Whether an operation's block fits the NPU's internal buffers, and how the U55 and U65 divide theirs.

Their one shared buffer (SHRAM) is laid out in banks of 1 KiB:

    output | IFM | IFM2 or accumulators | tables
"""

from npusim.geometry import Shape4D, Slide, Upscale, ceil_div, round_up
from npusim.hardware.npu import SUB_KERNEL, TABLE_MEMORY, Npu
from npusim.operations import BRICK, FeatureMap, Function, Kernel, Ranges, Shram
from npusim.units import KIB

MAX_U55_BLOCK = Shape4D(1, 32, 64, 128)
OUTPUT_BANKS = 2


def block_fault(kernel: Kernel, npu: Npu) -> str | None:
    """Why the NPU cannot compute an operation in its blocks, or None if it can.

    A U55 or U65 operation is held to its own `shram`, or to the best layout if it has none.
    """
    fault = _u85_fault(kernel, npu) if npu.is_u85 else _u55_fault(kernel, npu)
    return fault and f"the {kernel.block.h}x{kernel.block.w}x{kernel.block.c} block {fault}"


def shram_layout(kernel: Kernel, npu: Npu) -> Shram:
    """The layout that Vela would give. Its parts overlap if the block does not fit."""
    ifm_end, top = OUTPUT_BANKS + _ifm_banks(kernel, npu), _usable_banks(kernel, npu)
    if kernel.function.is_elementwise:
        return Shram(top, ifm2_start=ifm_end if _has_two_maps(kernel) else None)
    return Shram(ifm_end, accumulator_start=top - _accumulator_banks(kernel, npu))


def _u55_fault(kernel: Kernel, npu: Npu) -> str | None:
    for size, step, most in zip(kernel.block, npu.microblocks[0], MAX_U55_BLOCK, strict=True):
        if size % step or not 0 < size <= most:
            least, largest = ("x".join(map(str, shape[1:])) for shape in (npu.microblocks[0], MAX_U55_BLOCK))
            return f"must be a multiple of {least} and at most {largest} on the {npu}"
    ifm, top = _ifm_banks(kernel, npu), _usable_banks(kernel, npu)
    if kernel.function.is_elementwise:
        second, name = ifm * _buffers_ifm2(kernel), "IFM2"
    else:
        second, name = _accumulator_banks(kernel, npu), "accumulators"
    if OUTPUT_BANKS + ifm + second > top:
        return (
            f"needs {ifm} KiB of shared buffer for the IFM and {second} for the {name}, "
            f"and the {npu} has {top - OUTPUT_BANKS} for both"
        )
    if kernel.shram is None:
        return None
    ifm_end, ifm2_start, accumulator_start = kernel.shram
    if accumulator_start is not None:
        parts = {
            "IFM": (ifm, min(ifm_end, accumulator_start) - OUTPUT_BANKS),
            name: (second, top - accumulator_start),
        }
    elif ifm2_start is not None:
        parts = {"IFM": (ifm, ifm2_start - OUTPUT_BANKS), name: (second, min(ifm_end, top) - ifm2_start)}
    else:
        parts = {"IFM": (ifm, min(ifm_end, top) - OUTPUT_BANKS)}
    return _shortfall(
        {part: (need * KIB, given * KIB) for part, (need, given) in parts.items()}, "its registers give"
    )


def _u85_fault(kernel: Kernel, npu: Npu) -> str | None:
    """Only what no arrangement could hold: one block, with no rounding of the IFM and no double buffering."""
    if kernel.function.is_elementwise or kernel.resize:
        return None  # these stream through, and use neither buffer
    block = kernel.block
    accumulators = block.h * block.w * round_up(block.c, BRICK) * kernel.accumulator_bits // 8
    parts = {"accumulators": (accumulators, npu.accumulator_bytes)}
    if kernel.ifm:
        source = kernel.ifm.source
        held = Shape4D(*map(min, _ifm_block(kernel), source.shape))
        parts["IFM"] = held.size * source.dtype.itemsize, npu.ifm_buffer_bytes
    return _shortfall(parts, f"the {npu} has")


def _shortfall(parts: dict[str, tuple[int, int]], giver: str) -> str | None:
    for part, (needed, given) in parts.items():
        if needed > given:
            return f"needs {needed:,} bytes of buffer for the {part}, and {giver} {max(given, 0):,}"
    return None


def _ifm_block(kernel: Kernel) -> Shape4D:
    """What one job reads: the input of one block, for one subkernel and one slice of depth."""
    assert kernel.ifm is not None
    block, window = kernel.block, kernel.window
    depth = (
        min(kernel.ifm_block_depth, kernel.ifm.source.shape.c) if kernel.function.reduces_depth else block.c
    )
    return Shape4D(1, _input_span(window.y, block.h), _input_span(window.x, block.w), depth)


def _input_span(slide: Slide, outputs: int) -> int:
    span = (outputs - 1) * slide.stride + min(slide.extent, SUB_KERNEL) + (slide.upscale is Upscale.NEAREST)
    return ceil_div(span, slide.factor)


def _ifm_banks(kernel: Kernel, npu: Npu) -> int:
    assert kernel.ifm is not None
    block, microblock, size = _ifm_block(kernel), npu.microblocks[0], kernel.ifm.source.dtype.itemsize
    pixel = round_up(block.c, 4 if size == 2 else 8) if kernel.function.reduces_depth else block.c
    pixels = round_up(block.h, microblock.h) * round_up(block.w, microblock.w)
    granules = npu.granules
    return _double_banks(
        pixels * round_up(pixel * size, 8), granules.ifm_32_bit if size == 4 else granules.ifm
    )


def _accumulator_banks(kernel: Kernel, npu: Npu) -> int:
    block, bits, granules = kernel.block, kernel.accumulator_bits, npu.granules
    one_row = kernel.shape.h == 1 and kernel.window.y.taps == 1  # then a two-row microblock is laid flat
    rows = 1 if one_row and npu.microblocks[0].h == 2 else block.h
    granule = granules.accumulators_40_bit if bits == 40 else granules.accumulators
    return _double_banks(rows * block.w * round_up(block.c, 8) * bits // 8, granule)


def _double_banks(size: int, granule: int) -> int:
    """Two copies, so that one can fill while the other is used."""
    return round_up(2 * ceil_div(size, KIB), granule)


def _usable_banks(kernel: Kernel, npu: Npu) -> int:
    table = kernel.output and kernel.output.table
    reserved = not npu.lends_table_memory or (table and isinstance(table.entries, Ranges))
    return (npu.internal_bytes - (TABLE_MEMORY if reserved else 0)) // KIB


def _has_two_maps(kernel: Kernel) -> bool:
    operands = (kernel.ifm, kernel.ifm2)
    in_memory = all(operand and isinstance(operand.source, FeatureMap) for operand in operands)
    return in_memory and kernel.function is not Function.SELECT_SIGN


def _buffers_ifm2(kernel: Kernel) -> bool:
    """Vela leaves no room for a lone 8-bit or 16-bit value, even one that is read from memory."""
    sources = (operand.source for operand in (kernel.ifm, kernel.ifm2) if operand)
    return _has_two_maps(kernel) and not any(s.shape.size == 1 and s.dtype.itemsize <= 2 for s in sources)
