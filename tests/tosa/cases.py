"""The TOSA cases, by topic. A case adds its own inputs and operators to a graph, and returns its result."""

from itertools import permutations, product
from typing import NamedTuple

from tests.tosa import operators as op
from tests.tosa.graph import PROPAGATE

SHAPE = (1, 13, 17, 21)  # no multiple of any block or brick
NARROW = ("int8", "int16")
INTEGERS = (*NARROW, "int32")
SAME = (1, 1, 1, 1)


class Case(NamedTuple):
    name: str
    build: object
    arguments: tuple
    u55: bool  # whether Vela takes it for the U55 and U65


TOPICS: dict[str, list[Case]] = {}


def case(topic, *axes, u55=True):
    """One case for each combination of the axes' values. `u55` may be a function of them."""

    def register(build):
        for arguments in product(*axes):
            name = "-".join([build.__name__, *map(str, arguments)]).replace(" ", "")
            TOPICS.setdefault(topic, []).append(
                Case(name, build, arguments, u55(*arguments) if callable(u55) else u55)
            )

    return register


def _bounded(g, bits, shape=SHAPE):
    return g.input(shape, "int32", -(1 << bits), (1 << bits) - 1)


@case("rescale", INTEGERS, INTEGERS, ("SINGLE", "DOUBLE"), (False, True))
def rescale(g, source, target, rounding, per_channel):
    x = g.input(SHAPE, source) if source != "int32" else _bounded(g, 23)
    bits = {"int8": 8, "int16": 16, "int32": 24}
    zero_points = (-7 * (source == "int8"), 11 * (target == "int8"))
    shift = bits[source] - bits[target] - 1  # so that some saturate
    return op.rescale(
        g, x, target, shift, rounding=rounding, per_channel=per_channel, zero_points=zero_points
    )


@case("rescale", INTEGERS, ("SINGLE", "DOUBLE"))
def rescale_ties(g, dtype, rounding):
    x = g.input(SHAPE, dtype) if dtype != "int32" else _bounded(g, 17)
    return op.rescale(g, x, "int16", 33, multiplier=3 << 29, rounding=rounding)


@case("rescale", INTEGERS)
def rescale_by_16_bits(g, dtype):
    return op.rescale(
        g, g.input(SHAPE, dtype) if dtype != "int32" else _bounded(g, 16), "int16", 1, wide=False
    )


@case("rescale", ((True, False), (False, True)), NARROW)
def rescale_unsigned(g, unsigned, dtype):
    middle = {"int8": -128, "int16": -32768}[dtype]  # the bits of the unsigned type's midpoint
    points = [middle * side for side in unsigned]
    return op.rescale(g, g.input(SHAPE, dtype), dtype, 0, unsigned=unsigned, zero_points=points)


@case(
    "rescale",
    ("bool", *INTEGERS),
    ("bool", *INTEGERS),
    u55=lambda a, b: "bool" not in (a, b) and a != "int32",
)
def cast(g, source, target):
    return g.operator("CAST" if source != target else "IDENTITY", [g.input(SHAPE, source)], dtype=target)


@case(
    "arithmetic", ("ADD", "SUB"), ((SHAPE, SHAPE), ((1, 1, 17, 1), SHAPE), ((1, 13, 1, 21), (1, 1, 17, 21)))
)
def add(g, name, shapes):
    return op.binary(g, name, *(_bounded(g, 30, shape) for shape in shapes))


@case("arithmetic", ("ADD", "SUB"), NARROW, ("SINGLE", "DOUBLE"))
def quantised_add(g, name, dtype, rounding):
    """As ExecuTorch writes it. Vela folds the three rescales into the operation."""
    zero_point, up = (5, -19) if dtype == "int8" else (0, -13)
    a, b = (
        op.rescale(g, g.input(SHAPE, dtype), "int32", up, rounding=rounding, zero_points=(zero_point, 0))
        for _ in "ab"
    )
    return op.rescale(
        g, op.binary(g, name, a, b), dtype, -up, rounding=rounding, zero_points=(0, -zero_point)
    )


@case("arithmetic", ("MAXIMUM", "MINIMUM"), (False, True))
def extreme(g, name, rescaled):
    if not rescaled:
        return op.binary(g, name, g.input(SHAPE, "int32"), g.input((1, 1, 1, 21), "int32"), PROPAGATE)
    a, b = (op.rescale(g, g.input(SHAPE, "int8"), "int32", -10, zero_points=(point, 0)) for point in (3, -8))
    return op.rescale(g, op.binary(g, name, a, b, PROPAGATE), "int8", 10, zero_points=(0, 4))


@case("arithmetic", NARROW, (False, True))
def mul(g, dtype, rescaled):
    result = op.mul(g, g.input(SHAPE, dtype), g.input(SHAPE, dtype))
    return op.rescale(g, result, dtype, int(dtype[3:]) - 2, rounding="DOUBLE") if rescaled else result


@case("arithmetic", (0, 3, 31, 40))
def mul_32(g, shift):
    bits = min(15 + shift // 2, 31) - (shift == 31)
    return op.mul(g, _bounded(g, bits), _bounded(g, bits), shift)


@case("arithmetic")
def mul_32_overflow(g):
    return op.mul(g, g.input(SHAPE, "int32"), g.input(SHAPE, "int32"))


@case("arithmetic", ("MUL", "ADD", "ABS"))
def wide_then_rescale(g, name):
    a = _bounded(g, 10)
    if name == "ABS":
        return op.rescale(g, g.operator(name, [a]), "int8", 3, zero_points=(0, -100))
    b = _bounded(g, 10)
    wide, shift = (op.mul(g, a, b), 12) if name == "MUL" else (op.binary(g, name, a, b), 3)
    return op.rescale(g, wide, "int8", shift, zero_points=(0, 9))


@case("arithmetic", ("ADD", "SUB"), (0, 1))
def with_a_scalar(g, name, side):
    operands = [_bounded(g, 29)]
    operands.insert(side, g.constant([[[[-123_456_789]]]], "int32"))
    return op.binary(g, name, *operands)


@case("arithmetic", u55=False)
def divide(g):
    divisors = g.random(SHAPE, "int32", 1, 999) * (2 * g.random(SHAPE, "int32", 0, 1) - 1)
    return op.binary(g, "INTDIV", _bounded(g, 30), g.input(SHAPE, "int32", sample=divisors))


@case("arithmetic")
def absolute(g):
    return g.operator("ABS", [g.input(SHAPE, "int32", low=1 - 2**31)])


@case("arithmetic", INTEGERS)
def negate(g, dtype):
    x = g.input(SHAPE, dtype, low=1 - 2**31 if dtype == "int32" else None)
    return op.negate(g, x, (20, -30) if dtype == "int8" else (0, 0))


@case("arithmetic", NARROW)
def clamp(g, dtype):
    return op.clamp(g, g.input(SHAPE, dtype), -100, 77)


@case("arithmetic", NARROW, (False, True), u55=lambda dtype, _: dtype == "int8")
def table(g, dtype, rescaled):
    result = op.table(g, g.input(SHAPE, dtype))
    return op.rescale(g, result, dtype, 37, multiplier=1 << 30) if rescaled else result


@case("bits")
def count_leading_zeros(g):
    return g.operator(
        "CLZ", [g.input(SHAPE, "int32", sample=g.random(SHAPE, "int32") >> g.random(SHAPE, "int32", 0, 31))]
    )


def _shift_operands(g, dtype):
    return g.input(SHAPE, dtype), g.input(SHAPE, dtype, 0, int(dtype[3:]) - 1)


@case("bits", INTEGERS, (False, True), u55=lambda dtype, rounds: dtype == "int32" and rounds)
def arithmetic_shift(g, dtype, rounds):
    return op.binary(g, "ARITHMETIC_RIGHT_SHIFT", *_shift_operands(g, dtype), rounds)


@case("bits", ("LEFT", "RIGHT"), INTEGERS, u55=lambda way, dtype: (way, dtype) == ("LEFT", "int32"))
def logical_shift(g, way, dtype):
    return op.binary(g, f"LOGICAL_{way}_SHIFT", *_shift_operands(g, dtype))


@case("bits", ("AND", "OR", "XOR", "NOT"), ("bool", *INTEGERS), u55=False)
def bitwise(g, name, dtype):
    operands = [g.input(SHAPE, dtype) for _ in range(1 if name == "NOT" else 2)]
    return g.operator(f"{'LOGICAL' if dtype == 'bool' else 'BITWISE'}_{name}", operands)


@case("bits", ("EQUAL", "GREATER", "GREATER_EQUAL"), (2, 31), u55=False)
def compare(g, name, bits):
    return op.binary(g, name, _bounded(g, bits), _bounded(g, bits), dtype="bool")


@case("bits", u55=False)
def compare_rescaled(g):
    a, b = (op.rescale(g, g.input(SHAPE, "int8"), "int32", 2, zero_points=(point, 0)) for point in (3, -8))
    return op.binary(g, "GREATER", a, b, dtype="bool")


@case("bits", ("bool", *INTEGERS), u55=False)
def select(g, dtype):
    return g.operator(
        "SELECT", [g.input(SHAPE, "bool"), g.input(SHAPE, dtype), g.input(SHAPE, dtype)], dtype=dtype
    )


@case("convolution", (False, True), ("int32", "SINGLE", "DOUBLE"))
def conv(g, depthwise, output):
    x = op.conv(g, g.input(SHAPE, "int8"), 21, pad=SAME, zero_points=(-20, 6), depthwise=depthwise)
    if output == "int32":
        return x
    x = op.rescale(g, x, "int8", 9, rounding=output, per_channel=True, zero_points=(0, 3))
    return op.clamp(g, x, -90, 110)


@case("convolution", (False, True), INTEGERS)
def conv_16(g, depthwise, output):
    x = op.conv(g, g.input(SHAPE, "int16"), 21, depthwise=depthwise)
    return op.rescale(
        g, x, output, {"int8": 18, "int16": 10, "int32": 2}[output], per_channel=True, wide=False
    )


@case("convolution")
def conv_4_bit_weights(g):
    return op.conv(g, g.input(SHAPE, "int8"), 9, weight_type="int4")


@case("convolution", ((3, 2), (4, 4)), u55=lambda stride: max(stride) <= 3)
def conv_strided(g, stride):
    return op.conv(g, g.input(SHAPE, "int8"), 10, (1, 5), stride)


@case("convolution", ((2, 1), (3, 3)))
def conv_dilated(g, dilation):
    return op.conv(g, g.input(SHAPE, "int8"), 10, pad=(2, 1, 0, 3), dilation=dilation, zero_points=(9, 0))


@case("convolution", ((11, 9), (70, 2)), u55=lambda kernel: kernel[0] <= 64)
def conv_large(g, kernel):
    return op.conv(g, g.input((1, 75, 10, 5), "int8"), 6, kernel, zero_points=(9, 0))


@case("convolution", (False, True), u55=False)
def conv_with_weights_as_input(g, depthwise):
    x = g.input((1, 7, 7, 8), "int8")
    return op.conv(
        g, x, 8, (2, 3), (2, 2), (1, 0, 1, 1), zero_points=(4, -3), depthwise=depthwise, dynamic=True
    )


@case("convolution")
def depth_multiplier(g):
    return op.conv(g, g.input((1, 9, 9, 3), "int8"), 12, depthwise=True)


@case("convolution", (1, 2), u55=lambda planes: planes == 1)
def conv3d(g, planes):
    return op.conv3d(g, g.input((1, 3, 6, 7, 5), "int8"), 6, (planes, 3, 2))


@case("convolution", (1, 2, 3), u55=lambda stride: stride < 3)
def transpose_conv(g, stride):
    return op.transpose_conv(g, g.input((1, 6, 7, 9), "int8"), 10, (3, 4), (stride, stride), (-1, 0, 0, -1))


@case("convolution", NARROW, (False, True), u55=lambda dtype, _: dtype == "int8")
def matmul(g, dtype, batched):
    a, b = g.input((1 + batched, 7, 40), dtype), g.input((1 + batched, 40, 9), dtype)
    if dtype == "int16":
        return op.rescale(g, op.matmul(g, a, b), dtype, 17, wide=False)
    x = op.matmul(g, a, b, (5, -11))
    return op.rescale(g, x, dtype, 9, zero_points=(0, 2)) if batched else x


@case("pooling", NARROW, ((0, 0, 0, 0), SAME), (False, True))
def max_pool(g, dtype, pad, rescaled):
    x = op.max_pool(g, g.input(SHAPE, dtype), (3, 3), (2, 2), pad)
    return op.rescale(g, x, dtype, 0) if rescaled else x


@case(
    "pooling",
    NARROW,
    ((2, 2), (3, 5), (9, 11)),
    ((0, 0, 0, 0), SAME),
    u55=lambda _, k, pad: k[0] <= 8 or pad != SAME,
)
def average_pool(g, dtype, kernel, pad):
    return op.average_pool(
        g, g.input(SHAPE, dtype), kernel, pad=pad, zero_points=(17, -9) if dtype == "int8" else (0, 0)
    )


@case("pooling", ("MAX", "MIN"), INTEGERS, (1, 2, 3), u55=lambda _, dtype, axis: dtype != "int32")
def reduce(g, name, dtype, axis):
    return op.reduce(g, name, g.input(SHAPE, dtype), axis)


@case("pooling", (1, 2, 3), (False, True))
def reduce_sum(g, axis, rescaled):
    if not rescaled:
        return op.reduce(g, "SUM", _bounded(g, 26), axis)
    x = op.rescale(g, g.input(SHAPE, "int8"), "int32", 30, multiplier=1 << 30, zero_points=(6, 0))
    return op.rescale(g, op.reduce(g, "SUM", x, axis), "int8", 2, zero_points=(0, -6))


@case("pooling", ("ALL", "ANY"), u55=False)
def reduce_truth(g, name):
    return op.reduce(g, name, g.input((1, 9, 3, 20), "bool"), 2)


@case("pooling", NARROW, (1, 2, 3), u55=lambda dtype, axis: (dtype, axis) == ("int8", 3))
def argmax(g, dtype, axis):
    return op.argmax(g, g.input(SHAPE, dtype, -20, 5), axis)  # with many ties


@case(
    "pooling",
    NARROW,
    ((2, 1, 0, 0), (4, 2, -1, 1), (7, 3, -2, 1), (2, 4, 0, 0)),
    u55=lambda _, scale: scale[0] in (2, 4) and scale[1] <= 2,
)
def resize_nearest(g, dtype, scale):
    return op.resize(g, g.input((1, 7, 7, 19), dtype), "NEAREST", *scale)


@case(
    "pooling",
    NARROW,
    ((2, 1, 0, 0), (4, 2, -1, 1), (7, 3, -2, 1)),
    u55=False,
)
def resize_bilinear(g, dtype, scale):
    x = op.resize(g, g.input((1, 7, 7, 19), dtype), "BILINEAR", *scale)
    shift, bits = (scale[0] ** 2 - 1).bit_length(), 30 if dtype == "int8" else 14
    return op.rescale(g, x, dtype, shift + bits, multiplier=1 << bits, wide=dtype == "int8")


@case("pooling", u55=False)
def resize_unscaled(g):
    return op.resize(g, g.input((1, 7, 7, 19), "int8"), "BILINEAR", 7, 3, -2, 1)


@case(
    "layout",
    INTEGERS,
    list(permutations((1, 2, 3)))[1:],
    u55=lambda dtype, axes: dtype != "int32" or axes not in ((2, 3, 1), (3, 1, 2)),
)
def transpose(g, dtype, axes):
    return op.transpose(g, g.input(SHAPE, dtype), (0, *axes))


@case("layout")
def transpose_rank_5(g):
    return op.transpose(g, g.input((2, 3, 4, 5, 6), "int8"), (3, 0, 4, 2, 1))


@case("layout", INTEGERS, (1, 2, 3), u55=lambda dtype, axis: dtype != "int32" and axis < 3)
def reverse(g, dtype, axis):
    return g.operator("REVERSE", [g.input(SHAPE, dtype)], attributes=(axis,))


@case("layout", INTEGERS)
def pad(g, dtype):
    return op.pad(g, g.input(SHAPE, dtype), ((0, 1), (2, 1), (0, 3), (1, 2)), -77)


@case("layout", INTEGERS)
def tile(g, dtype):
    return op.tile(g, g.input((2, 3, 5, 7), dtype), (2, 3, 1, 2))


@case("layout", INTEGERS)
def slice_and_concat(g, dtype):
    part = op.cut(g, g.input(SHAPE, dtype), (0, 2, 3, 4), (1, 9, 8, 7))
    return op.concat(g, part, g.input((1, 9, 8, 18), dtype), 3)


@case("layout", INTEGERS, (1, 3), u55=False)
def gather(g, dtype, batches):
    return op.gather(g, g.input((batches, 20, 7), dtype), 11)


@case("layout", INTEGERS, (1, 3), u55=False)
def scatter(g, dtype, batches):
    return op.scatter(g, g.input((batches, 20, 7), dtype), 11)
