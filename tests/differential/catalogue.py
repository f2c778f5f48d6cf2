"""Operators x data types x shapes. Sizes are odd, so that blocks and bricks are left partly filled.

The cases keep clear of what Vela computes differently from the oracle: test_departures.py pins that.
"""

from functools import partial

from tests.differential import graphs
from tests.differential.case import EVERY_TYPE, SIGNED, cases
from tests.support.operators import COMPARISONS, EXTREMA, LOGIC
from tests.support.operators import Operators as Op

SMALL = (1, 13, 11, 19)
MEDIUM = (1, 29, 23, 37)
LARGE = (1, 97, 83, 41)  # 330,000 elements, so that a rounding that is wrong once in 100,000 shows


def convolutions():
    layers = partial(cases, short="uint8")
    yield from layers(Op.conv, [(1, 97, 83, 9)], 41, ties=EVERY_TYPE)
    yield from layers(Op.conv, [(1, 9, 7, 83)], 70, 3, activation="RELU")
    yield from layers(Op.conv, [(1, 45, 38, 3)], 21, 3, stride=2, activation="RELU6")
    yield from layers(Op.conv, [MEDIUM], 10, (5, 4), (3, 2), "VALID", activation="RELU_N1_TO_1")
    yield from layers(Op.conv, [SMALL], 17, 3, dilation=2)
    yield from layers(Op.conv, [SMALL], 9, (5, 6), dilation=(2, 1))
    yield from layers(Op.conv, [SMALL], 9, 3, dilation=3)
    yield from layers(Op.conv, [SMALL], 1, 3)
    yield from layers(Op.conv, [(3, 7, 9, 10)], 12, 3)
    yield from layers(Op.conv, [(1, 32, 36, 3)], 24, 4, stride=4, padding="VALID")
    yield from layers(Op.conv, [(1, 30, 35, 6)], 24, 5, stride=4, u85=EVERY_TYPE)
    # Kernels that are cut into sub-kernels, or into several operations.
    yield from layers(Op.conv, [(1, 20, 18, 5)], 12, (11, 9))
    yield from layers(Op.conv, [(1, 3, 120, 4)], 9, (1, 70), padding="VALID")
    yield from layers(Op.conv, [(1, 90, 3, 4)], 9, (67, 1), padding="VALID")

    yield from layers(Op.depthwise, [(1, 29, 23, 7)], 5, stride=4, u85=EVERY_TYPE)
    yield from layers(Op.depthwise, [LARGE], 3, ties="int8")
    yield from layers(Op.depthwise, [MEDIUM], 5, stride=2, activation="RELU6")
    yield from layers(Op.depthwise, [MEDIUM], (2, 3), (1, 3), "VALID")
    yield from layers(Op.depthwise, [SMALL], 3, dilation=2)
    yield from layers(Op.depthwise, [SMALL], (10, 9))
    yield from layers(Op.depthwise, [(1, 21, 17, 1)], multiplier=8)
    yield from layers(Op.depthwise, [(1, 11, 9, 5)], multiplier=3)

    yield from layers(Op.transpose_conv, [SMALL], 11, 3, 1, "SAME")
    yield from layers(Op.transpose_conv, [SMALL], 11, 3, 2, "SAME")
    yield from layers(Op.transpose_conv, [SMALL], 11, 4, 2, "VALID")
    yield from layers(Op.transpose_conv, [SMALL], 11, 5, 3, "SAME", u85=EVERY_TYPE)


def products():
    yield from cases(Op.fully_connected, [(1, 301)], 203, types=SIGNED)
    yield from cases(Op.fully_connected, [(1001, 35)], 131, types=SIGNED, ties=SIGNED)
    yield from cases(Op.matmul, [(2, 17, 45), (2, 45, 21)], types=SIGNED, ties="int8", u85="int16")
    yield from cases(Op.matmul, [(1, 70, 19), (1, 23, 70)], adjoint=(True, True), types=SIGNED, u85="int16")
    yield from cases(graphs.matmul_by_constant, [(3, 17, 45)], (1, 45, 21), types="int8")
    runtime = Op.with_runtime_weights
    yield from cases(runtime, [(9, 50)], "FULLY_CONNECTED", (21, 50), bias=0, types=SIGNED, u85="int16")
    yield from cases(runtime, [SMALL], "CONV_2D", (10, 3, 2, 19), types=SIGNED, u85=SIGNED)
    yield from cases(runtime, [(1, 5, 11, 3)], "DEPTHWISE_CONV_2D", (1, 3, 2, 3), types=SIGNED, u85=SIGNED)


def pools():
    for kind in ("MAX", "AVERAGE"):
        yield from cases(Op.pool, [LARGE], kind, 2, stride=2)
        yield from cases(Op.pool, [MEDIUM], kind, 3, padding="SAME")
        yield from cases(Op.pool, [MEDIUM], kind, (4, 7), (3, 2), "SAME")
        yield from cases(Op.pool, [MEDIUM], kind, 5, stride=4)
        yield from cases(Op.pool, [MEDIUM], kind, 6, stride=5, padding="SAME", u85=EVERY_TYPE)
        yield from cases(Op.pool, [MEDIUM], kind, (13, 10), stride=2)
    yield from cases(Op.pool, [(1, 70, 67, 40)], "AVERAGE", (70, 67))
    yield from cases(Op.pool, [(1, 3, 90, 40)], "MAX", (1, 70))


def reductions():
    yield from cases(Op.reduce, [(1, 7, 7, 301)], "MEAN", (1, 2))
    yield from cases(Op.reduce, [(1, 70, 67, 40)], "MEAN", (1, 2))
    yield from cases(Op.reduce, [(1, 4, 211, 190)], "MEAN", (1,), ties=SIGNED)
    yield from cases(Op.reduce, [MEDIUM], "MEAN", (2,), keep=False)
    yield from cases(Op.reduce, [(1, 1, 200, 37)], "MEAN", (3,))
    for axis in (1, 2, 3):
        for code in ("REDUCE_MAX", "REDUCE_MIN"):
            yield from cases(Op.reduce, [SMALL], code, (axis,), litert="int16")
        for code in ("REDUCE_ALL", "REDUCE_ANY"):
            yield from cases(
                graphs.reduce_flags, [SMALL], code, axis, types="bool", litert="bool", u85="bool"
            )
        yield from cases(graphs.small_sum, [SMALL], axis, types=SIGNED)
    yield from cases(Op.arg_max, [(1, 29, 23, 127)], 3, types="int8 uint8")
    yield from cases(Op.arg_max, [SMALL], 3, "int64", types="int8", litert="int8", u85="int8")
    yield from cases(Op.arg_max, [(1, 9, 7, 700)], 3, types="int8 uint8", u85=EVERY_TYPE)
    yield from cases(Op.arg_max, [MEDIUM], 1, types="int8 uint8", u85=EVERY_TYPE)
    yield from cases(Op.softmax, [(1, 61, 47, 10)], litert="int16")
    yield from cases(Op.softmax, [(37, 301)], beta=4.0, litert="int16")


def arithmetic():
    for code, short in [("ADD", ""), ("SUB", ""), ("MUL", EVERY_TYPE)]:
        yield from cases(Op.binary, [LARGE, LARGE], code, short=short, ties=EVERY_TYPE)
        for shape in [(1, 1, 1, 19), (1, 13, 1, 1), (1, 1, 11, 19), (1, 1, 1, 1)]:
            yield from cases(graphs.both_ways, [SMALL, shape], code, short=short)
        yield from cases(graphs.with_scalar, [SMALL], code, short=short)
        yield from cases(Op.binary, [(1, 13, 1, 19), (1, 1, 11, 19)], code, activation="RELU", short=short)
        yield from cases(
            graphs.unscaled, [SMALL, SMALL], code, types=f"{EVERY_TYPE} int32", short=short, litert="int32"
        )
    yield from cases(Op.binary, [LARGE, LARGE], "SQUARED_DIFFERENCE", types=SIGNED, ties=SIGNED)
    for code in EXTREMA:
        yield from cases(graphs.with_alike, [SMALL], code, SMALL)
        yield from cases(graphs.with_alike, [SMALL], code, (1, 1, 1, 19))
    yield from cases(graphs.divide, [SMALL], types="int32", litert="int32", u85="int32")
    yield from cases(graphs.prelu, [MEDIUM], types="int8")
    yield from cases(Op.binary, [MEDIUM, (1, 1, 37)], "PRELU", types="int8 uint8")


def logic():
    every = f"{EVERY_TYPE} int32"
    for code in COMPARISONS:
        yield from cases(graphs.compare_close_values, [SMALL], code, types=every, litert="int16", u85=every)
        yield from cases(Op.binary, [MEDIUM, (1, 1, 1, 37)], code, types="", ties="int8 uint8", u85=every)
    for code in LOGIC:
        yield from cases(Op.binary, [SMALL, SMALL], code, types="bool", u85="bool")
    yield from cases(Op.unary, [SMALL], "LOGICAL_NOT", types="bool", u85="bool")
    yield from cases(Op.select, [SMALL], "SELECT", SMALL, types=SIGNED, litert=SIGNED, u85=SIGNED)
    yield from cases(Op.select, [SMALL], "SELECT_V2", (1, 13, 1, 19), types=SIGNED, u85=SIGNED)
    for target in ("int8", "int16", "int32"):
        yield from cases(graphs.cast, [SMALL], target, types=every.replace(target, "", 1), u85=every)


def activations():
    every_value = (1, 61, 53, 41)  # most of an int16's, that is
    yield from cases(Op.unary, [every_value], "ABS", types=SIGNED)
    yield from cases(Op.unary, [every_value], "LOGISTIC")
    yield from cases(Op.unary, [every_value], "TANH")
    yield from cases(Op.unary, [every_value], "RELU", short=EVERY_TYPE)
    yield from cases(Op.unary, [every_value], "RELU6", short=EVERY_TYPE, litert=SIGNED)
    yield from cases(Op.unary, [every_value], "EXP", types=SIGNED, litert=SIGNED)
    yield from cases(Op.unary, [SMALL], "ELU", types="int8")
    yield from cases(Op.unary, [SMALL], "HARD_SWISH", types="int8 uint8")
    for code in ("RELU_0_TO_1", "RELU_N1_TO_1"):
        yield from cases(Op.unary, [SMALL], code, types="int8 uint8", short=EVERY_TYPE, litert="int8")
        yield from cases(graphs.unscaled, [SMALL], code, litert="int8", numpy="int16")
    yield from cases(graphs.unscaled, [SMALL], "NEG", numpy=EVERY_TYPE)
    yield from cases(graphs.unscaled, [SMALL], "ABS", numpy="uint8")
    yield from cases(graphs.of_positive, [every_value], "LOG", types=SIGNED, litert=SIGNED)
    yield from cases(graphs.of_positive, [every_value], "RSQRT", types=SIGNED, litert="int16")
    for approximate in (False, True):
        yield from cases(Op.gelu, [SMALL], approximate, types="int8 uint8", litert="int8")
    yield from cases(Op.leaky_relu, [every_value], 0.125, short="int16")
    yield from cases(Op.leaky_relu, [every_value], 1.75, short="int16")
    yield from cases(Op.leaky_relu, [SMALL], -0.375, types="int8 uint8")
    yield from cases(graphs.requantise, [MEDIUM], "int8", ties=EVERY_TYPE)
    yield from cases(graphs.requantise, [MEDIUM], "uint8", types="int8 uint8")
    yield from cases(graphs.requantise, [every_value], "int16", types=SIGNED, ties=SIGNED)


def resizes():
    for kind, litert in [("BILINEAR", "int16"), ("NEAREST_NEIGHBOR", "")]:
        yield from cases(Op.resize, [SMALL], kind, (26, 22), litert=litert)
        yield from cases(Op.resize, [SMALL], kind, (52, 44), litert=litert)
        yield from cases(Op.resize, [SMALL], kind, (26, 22), halfPixelCenters=True, litert=litert)
        yield from cases(Op.resize, [SMALL], kind, (25, 21), alignCorners=True, litert=litert)
        yield from cases(Op.resize, [(1, 5, 4, 9)], kind, (33, 25), alignCorners=True, litert=litert)
        yield from cases(Op.resize, [(1, 1, 1, 190)], kind, (7, 5), litert=litert)
        yield from cases(
            Op.resize, [SMALL], kind, (52, 22), halfPixelCenters=True, litert=litert, u85=EVERY_TYPE
        )
    yield from cases(Op.resize, [SMALL], "NEAREST_NEIGHBOR", (39, 55), u85=EVERY_TYPE)
    yield from cases(Op.resize, [SMALL], "NEAREST_NEIGHBOR", (20, 17), alignCorners=True, u85=EVERY_TYPE)
    yield from cases(Op.resize, [MEDIUM], "NEAREST_NEIGHBOR", (10, 9), halfPixelCenters=True, u85=EVERY_TYPE)


def moves():
    margins = [(0, 0), (2, 1), (3, 4), (0, 0)]
    yield from cases(Op.reshape, [SMALL], (11, 247))
    yield from cases(graphs.pool_of_vectors, [(1, 13, 19)])
    yield from cases(Op.slice, [SMALL], (0, 2, 1, 3), (1, 9, 7, 15))
    yield from cases(Op.strided_slice, [SMALL], (0, 1, 2, 1), (1, 12, 11, 18), (1, 2, 3, 1))
    yield from cases(Op.pad, [SMALL], [*margins[:3], (5, 2)])
    yield from cases(Op.pad, [SMALL], margins, value=1.5)
    yield from cases(graphs.padded_conv, [SMALL], types=SIGNED, ties="uint8")
    yield from cases(Op.mirror_pad, [SMALL], margins, "REFLECT", litert="int16")
    yield from cases(Op.mirror_pad, [SMALL], margins, "SYMMETRIC", litert="int16")
    yield from cases(Op.tile, [SMALL], (1, 2, 3, 2), litert=SIGNED)
    yield from cases(Op.split, [(1, 7, 5, 39)], 3, axis=3)
    yield from cases(Op.split_v, [SMALL], [2, 6, 3], axis=2)
    yield from cases(Op.unpack, [(9, 3, 19)], axis=1)
    yield from cases(graphs.pack, [(9, 7, 19)], axis=2)
    for axis in (1, 2, 3):
        yield from cases(graphs.concatenate, [SMALL], axis)
        yield from cases(Op.reverse, [SMALL], axis, u85=EVERY_TYPE)
    for order in [(0, 1, 3, 2), (0, 2, 1, 3), (0, 2, 3, 1), (0, 3, 1, 2), (0, 3, 2, 1)]:
        yield from cases(Op.transpose, [MEDIUM], order, u85="uint8")
        yield from cases(graphs.transposed_conv_output, [SMALL], order, types="int8")
    yield from cases(Op.transpose, [(3, 5, 7, 9)], (3, 0, 2, 1), types=SIGNED)
    yield from cases(Op.transpose, [SMALL], (0, 2, 1, 3), types="int32", litert="int32")
    yield from cases(graphs.gather, [(50, 19)], 23, axis=0, litert="int16", u85=EVERY_TYPE)
    yield from cases(graphs.gather, [(3, 11, 19)], 8, axis=1, litert="int16", u85=EVERY_TYPE)
    yield from cases(Op.scatter, [(23, 19)], 31, litert="int8", numpy="int16", u85=EVERY_TYPE)


def state():
    yield from cases(Op.lstm, [(1, 3, 21)], 50, types=SIGNED)
    yield from cases(Op.lstm, [(2, 2, 21)], 19, types=SIGNED)
    yield from cases(Op.lstm, [(2, 3, 21)], 19, time_major=True, types=SIGNED)
    yield from cases(graphs.streaming_conv, [(1, 2, 3, 19)], 5, types=SIGNED, u85=SIGNED)


GROUPS = [convolutions, products, pools, reductions, arithmetic, logic, activations, resizes, moves, state]
CASES = [case for group in GROUPS for case in group()]
