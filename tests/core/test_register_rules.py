"""From registers to values: which registers count, and what happens at the edges of the number formats.

Each release of Vela leaves other values in the registers that the hardware ignores.
"""

import numpy as np
import pytest

from npusim.weights.codec import encode_weights
from npusim.weights.order import weight_order
from tests.core.handmade import after_running, computed, feature_map, program_of
from tests.isa.streams import INT8, INT16, INT32, U55, U85, decoded

SHAPE = (4, 6, 8)
GLOBAL = {"global_scale": 1}
UINT8, UINT16, INT64 = {"precision": "B8"}, {"precision": "B16"}, {"signed": 1, "precision": "B64"}
NO_CLAMP = {"ACTIVATION": {"no_clamp": 1}}
NINTH = {"multiplier": 1908874354, "shift": 34}
WINDOW = {"KERNEL_HEIGHT_M1": 2, "KERNEL_WIDTH_M1": 2}
WINDOW |= {f"IFM_PAD_{side}": 1 for side in ("TOP", "LEFT", "BOTTOM", "RIGHT")}


def maps(ifm, ifm2, ofm):
    """The registers of three dense maps of these types."""
    registers = {}
    for number, (name, precision) in enumerate({"IFM": ifm, "IFM2": ifm2, "OFM": ofm | GLOBAL}.items()):
        pixel = int(precision["precision"][1:])
        registers |= {f"{name}_PRECISION": precision, f"{name}_BASE0": 0x1000 * number}
        registers |= {f"{name}_STRIDE_X": pixel, f"{name}_STRIDE_Y": 6 * pixel}
    return registers


def run(npu, action, mode, a=None, b=None, **registers):
    operation = decoded(npu, action, mode, **registers)
    given = zip((operation.ifm, operation.ifm2), (a, b), strict=True)
    return computed(operation, {operand.source: values for operand, values in given if values is not None})


def after(operations, contents, place, constants=b""):
    """What a feature map holds once the operations have run."""
    return after_running(program_of(operations, contents, constants), place)


def noise(low=-128, high=127, shape=SHAPE):
    return np.random.default_rng(high).integers(low, high, shape, endpoint=True)


def wrapped(values, bits=32):
    return (np.asarray(values, object) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def windows(values, fill):
    padded = np.pad(values, [(1, 1), (1, 1), (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1)).reshape(*SHAPE, 9)


def sums_and_counts(values):
    return windows(values, 0).sum(-1), windows(np.ones_like(values), 0).sum(-1)


def nearest_average(values):
    sums, counts = sums_and_counts(values)
    return np.sign(sums) * ((2 * abs(sums) + counts) // (2 * counts))


@pytest.mark.parametrize("scale", [{"multiplier": 1}, NINTH])
def test_a_u85_average_ignores_the_ofm_scale(scale):
    result = run(U85, "POOL", "AVERAGE", noise(), **WINDOW, OFM_SCALE=scale | {"rounding": "NATURAL"})
    assert np.array_equal(result, nearest_average(noise()))


@pytest.mark.parametrize("rounding", ["FLOOR", "DOUBLE"])
def test_a_u85_average_rounds_its_product_with_a_reciprocal(rounding):
    sums, counts = sums_and_counts(noise())
    bits = np.ceil(np.log2(counts)).astype(int)
    products = sums * ((2**30 + 1) * 2**bits // counts)
    if rounding == "DOUBLE":
        products += 2 ** (29 + bits) + np.where(sums < 0, -(2**30), 2**30)
    result = run(U85, "POOL", "AVERAGE", noise(), **WINDOW, OFM_SCALE={"rounding": rounding})
    assert np.array_equal(result, products >> 30 + bits)
    assert not np.array_equal(result, nearest_average(noise()))


@pytest.mark.parametrize("rounding", ["NATURAL", "DOUBLE"])
def test_a_padded_u55_average_ignores_the_ofm_scale(rounding):
    precision = INT8 | GLOBAL | {"rounding": rounding}
    result = run(U55, "POOL", "AVERAGE", noise(), **WINDOW, OFM_SCALE=NINTH, OFM_PRECISION=precision)
    assert np.array_equal(result, nearest_average(noise()))


def test_a_u85_average_divides_only_as_it_outputs_and_by_the_last_operations_taps():
    holding, keeping = ({"microblock": "2X2"} | mode for mode in ({"no_output": 1}, {"start": "KEEP"}))
    registers = maps(INT8, INT8, INT32) | NO_CLAMP | {"OFM_SCALE": {"rounding": "NATURAL"}}
    first = decoded(U85, "POOL", "AVERAGE", **registers, **WINDOW, ACC_FORMAT=holding)
    last = decoded(U85, "POOL", "AVERAGE", **registers, ACC_FORMAT=keeping)
    result = after([first, last], {last.ifm.source: noise()}, last.output.ofm)
    assert np.array_equal(result, windows(noise(), 0).sum(-1) + noise())


def test_only_a_u85_scales_a_maximum():
    half, maxima = {"multiplier": 1, "shift": 1}, windows(noise(), -128).max(-1)
    assert np.array_equal(run(U55, "POOL", "MAX", noise(), **WINDOW, OFM_SCALE=half), maxima)
    assert np.array_equal(run(U85, "POOL", "MAX", noise(), **WINDOW, OFM_SCALE=half), (maxima + 1) >> 1)


@pytest.mark.parametrize("mode", ["MAX", "SUM"])
def test_a_u85_pool_reads_scale_records_only_if_its_scale_is_not_global(mode):
    assert decoded(U85, "POOL", mode, SCALE_LENGTH=80).output.records is None
    assert not decoded(U85, "POOL", mode, SCALE_LENGTH=80, OFM_PRECISION=INT8).output.records.bias_only


@pytest.mark.parametrize(
    ("precision", "scaled"), [(INT8, True), (UINT8, True), (INT16, True), (UINT16, False), (INT32, False)]
)
def test_u85_input_scales_apply_only_to_8_bits_and_signed_16(precision, scaled):
    a, b = noise(0, 100), noise(0, 31)
    registers = maps(precision, precision, INT32) | NO_CLAMP | {"IFM_SCALE": 2**14, "IFM2_SCALE": 3}
    result = run(U85, "ELEMENTWISE", "ADD", a, b, **registers)
    assert np.array_equal(result, 2**14 * a + 3 * b if scaled else a + b)


@pytest.mark.parametrize("mode", ["OPA_OPB_16", "OPA_32"])
@pytest.mark.parametrize(("ifm", "ofm"), [(INT32, INT32), (INT32, INT8), (INT8, INT32)])
def test_a_u55_addition_with_32_bits_on_either_side_only_shifts(ifm, ofm, mode):
    a, b, registers = noise(0, 100), noise(0, 31), maps(ifm | {"scale_mode": mode}, ifm, ofm)
    scales = {"OPA_SCALE": 2**15, "OPB_SCALE": 2**15, "OFM_SCALE": {"multiplier": 77, "shift": 1}}
    assert np.array_equal(run(U55, "ELEMENTWISE", "ADD", a, b, **registers, **scales), (a + b + 1) >> 1)


@pytest.mark.parametrize("function", ["SIGMOID", "TANH"])
def test_a_u55_clamps_the_result_of_its_built_in_functions_and_not_their_input(function):
    values = noise(-32768, 32767)
    registers = maps(INT16, INT16, INT16) | {"ACTIVATION": function, "OFM_SCALE": 4}
    free, limited = (
        run(U55, "POOL", "AVERAGE", values, **registers, ACTIVATION_MIN=low, ACTIVATION_MAX=high)
        for low, high in ((0x8000, 0x7FFF), (11, 32757))
    )
    assert free.min() < 11 < 32757 < free.max()
    assert np.array_equal(limited, free.clip(11, 32757))


def test_a_32_bit_leaky_relu_has_no_scale_for_either_sign():
    registers = maps(INT32, INT32, INT32) | NO_CLAMP | {"IFM_SCALE": 2, "IFM2_SCALE": 3}
    assert np.array_equal(run(U85, "ELEMENTWISE", "LRELU", noise(), **registers), noise())


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("MUL", lambda a, b: 5 * a * b),
        ("DIV", lambda a, b: a // b),
        ("SHL", lambda a, b: 2 * a << 3 * b),
        ("SHR", lambda a, b: 2 * a >> 3 * b),
        ("LSR", lambda a, b: 2 * a >> 3 * b),
    ],
)
def test_u85_products_have_no_input_scale_and_shifts_no_output_scale(mode, expected):
    a, b = noise(0, 127), noise(1, 2)
    scales = {"IFM_SCALE": 2, "IFM2_SCALE": 3, "OFM_SCALE": {"multiplier": 5, "rounding": "FLOOR"}}
    result = run(U85, "ELEMENTWISE", mode, a, b, **maps(INT8, INT8, INT32), **NO_CLAMP, **scales)
    assert np.array_equal(result, expected(a, b))


@pytest.mark.parametrize("mode", ["SHL", "SHR", "LSR"])
def test_u85_shift_amounts_are_taken_modulo_32(mode):
    a, amounts, registers = noise(-(2**31), 2**31 - 1), noise(-70, 70), maps(INT32, INT32, INT32) | NO_CLAMP
    result, within = (run(U85, "ELEMENTWISE", mode, a, b, **registers) for b in (amounts, amounts % 32))
    assert np.array_equal(result, within)
    assert len(np.unique(result)) > 100


def test_the_sum_with_the_zero_point_wraps_on_a_u85_and_saturates_on_a_u55():
    a, b = 2**31 - noise(1, 99), 2  # the products are a little below 2^32
    registers = maps(INT32, INT32, INT8) | {"OFM_ZERO_POINT": 3}
    assert np.array_equal(run(U85, "ELEMENTWISE", "MUL", a, b, **registers), (a * b + 3 - 2**32).clip(-128))
    assert np.array_equal(run(U55, "ELEMENTWISE", "MUL", a, b, **registers), np.full(SHAPE, 127))


@pytest.mark.parametrize("bits", [32, 48])
def test_a_64_bit_ofm_gets_the_accumulator_with_no_zero_point_or_clamp(bits):
    values, accumulator = noise(-(2**55), 2**55), {"format": f"I{bits}", "start": "IFM2", "microblock": "2X2"}
    registers = maps(INT8, INT64, INT64) | {"ACC_FORMAT": accumulator, "OFM_ZERO_POINT": 9}
    assert np.array_equal(run(U85, "POOL", "NONE", b=values, **registers), wrapped(values, bits))


@pytest.mark.parametrize("npu", [U55, U85], ids=str)
def test_a_sum_wraps_before_it_is_scaled(npu):
    values, registers = noise(0, 2**31 - 1), maps(INT32, INT32, INT16) | {"OFM_DEPTH_M1": 0}
    registers |= {"ACTIVATION_MIN": 0x8000, "ACTIVATION_MAX": 0x7FFF}
    result = run(npu, "POOL", "REDUCE_SUM", values, **registers, OFM_SCALE={"multiplier": 1, "shift": 20})
    assert np.array_equal(result, (wrapped(values.sum(2, keepdims=True)) + 2**19) >> 20)


def test_a_convolution_wraps_without_its_bias_and_whatever_its_zero_point():
    depth, bias = 400, 2**31 - 1
    registers = maps(UINT16, INT8, INT64) | {"IFM_DEPTH_M1": depth - 1, "IFM_ZERO_POINT": 9}
    registers |= {"OFM_HEIGHT_M1": 0, "OFM_WIDTH_M1": 0, "OFM_BASE0": 0x8000, "SCALE_LENGTH": 80}
    weights, values = noise(150, 255, (8, 1, 1, depth)), noise(0, 65535, (1, 1, depth))
    (stream,) = encode_weights(weight_order(decoded(U85, "CONV", **registers), U85), weights)
    conv = decoded(U85, "CONV", **registers, WEIGHT_BASE=80, WEIGHT_LENGTH=len(stream))
    result = after(
        [conv], {conv.ifm.source: values}, conv.output.ofm, bias.to_bytes(10, "little") * 8 + stream
    )
    sums = weights.reshape(8, -1) @ (values.ravel() - 9)
    assert sums.min() > 2**31
    assert result.ravel().tolist() == list(wrapped(sums) + bias)


@pytest.mark.parametrize("unit", [3, 4])
def test_replicate_takes_the_top_left_neighbour_and_no_resize_has_a_multiplier(unit):
    registers = {"KERNEL_HEIGHT_M1": 3, "KERNEL_WIDTH_M1": 5, "OFM_SCALE": {"multiplier": 77, "shift": 16}}
    for axis in "XY":
        registers |= {f"RESIZE_{axis}_SCALE_N_M1": unit - 1, f"RESIZE_{axis}_STEP": {"fraction": 2}}
    result = run(U85, "RESIZE", "REPLICATE", noise(), **registers, RESIZE_X_OFFSET=-1, RESIZE_Y_OFFSET=1)
    rows, columns = (2 * np.arange(4) + 1) // unit, ((2 * np.arange(6) - 1) // unit).clip(0)
    assert np.array_equal(result, noise()[rows][:, columns])


@pytest.mark.parametrize(("mode", "axis", "size"), [("ARGMAX_Y", 0, "HEIGHT"), ("ARGMAX_X", 1, "WIDTH")])
def test_argmax_keeps_the_maximum_below_its_index(mode, axis, size):
    values, registers = noise(-9, 3), {f"KERNEL_{size}_M1": SHAPE[axis] - 1, f"OFM_{size}_M1": 0}
    result = run(U85, "POOL", mode, values, **maps(INT8, INT8, INT32), **NO_CLAMP, **registers)
    assert np.array_equal(result.squeeze(axis), values.argmax(axis) << 16 | values.max(axis) & 0xFFFF)


def test_a_chain_buffer_holds_values_cut_to_the_ofms_type():
    chained = INT8 | {"storage": "CHAINED"}
    first = decoded(U85, "ELEMENTWISE", "ADD", **maps(INT8, INT8, chained), **NO_CLAMP)
    second = decoded(U85, "ELEMENTWISE", "ABS", **maps(chained, INT8, INT32), **NO_CLAMP)
    result = after([first, second], {first.ifm.source: noise(), first.ifm2.source: 100}, second.output.ofm)
    assert np.array_equal(result, abs(wrapped(noise() + 100, 8)))


@pytest.mark.parametrize("side", ["SRC", "DST"])
def test_a_gather_or_scatter_skips_an_index_out_of_range(side):
    registers = {"DMA0_SRC_REGION": {"region": 1, "stride_mode": "2D"}, "DMA0_DST_REGION": {"region": 1}}
    registers[f"DMA0_{side}_REGION"]["indexed"] = 1
    registers |= {"DMA0_SRC_STRIDE0": 16, "DMA0_DST_STRIDE0": 16, "DMA0_SIZE0": 5, "DMA0_DST": 0x400}
    dma = decoded(U85, "DMA_START", **registers, DMA0_IDX_REGION=1, DMA0_IDX=0x800, DMA0_IDX_MAX=4)
    source, destination = (feature_map(address, (1, 5, 16), "int8") for address in (0, 0x400))
    indices = {feature_map(0x800, (1, 1, 5), "int32"): [-1, 4, 5, 2**31 - 1, 0]}
    rows = after([dma], {source: np.c_[10:15], destination: 0} | indices, destination)[0, :, 15]
    assert rows.tolist() == ([0, 14, 0, 0, 10] if side == "SRC" else [14, 0, 0, 0, 11])
