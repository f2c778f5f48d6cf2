"""One layer, built and as a .tflite model: the interpreter's outputs, and Vela's operation."""

from contextlib import closing

import numpy as np
import pytest

from examples.tflite_builder import Model
from npusim.build import Builder
from npusim.host.child import Child
from npusim.host.reference import LITERT, MICRO, Reference, installed_interpreters
from npusim.operations import Layout, Tile
from npusim.performance import replace
from npusim.weights.codec import decode_weights
from npusim.weights.scales import decode_scales
from tests.build.running import NPUS, assert_gives, kernels, noise
from tests.support.operators import Operators
from tests.weights.streams import source_parameters, weighted_kernels

DTYPES = ["int8", "uint8", "int16"]


@pytest.fixture(scope="module")
def child():
    with closing(Child()) as child:
        yield child


def quantised_as(tensor):
    return {"scale": np.float32(tensor.quantisation.scale), "zero_point": tensor.quantisation.zero_point}


def declare(builder, x):
    return builder.input(x.shape, x.dtype, **quantised_as(x))


def parameters(path):
    """The weights, bias and weight options of a model's only operator."""
    ((*arrays, to),) = source_parameters(path)
    return arrays, {"weight_scale": to.scale, "weight_zero_point": to.zeroPoint[0]}


def assert_as_interpreter(program, path, child, interpreter=LITERT):
    inputs = [noise(tensor, seed) for seed, tensor in enumerate(program.inputs)]
    with Reference(path, interpreter, child=child) as reference:
        expected = reference.run(inputs)
    assert len(np.unique(expected[0])) > 20
    assert_gives(program, inputs, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operator", ["conv", "depthwise"])
@pytest.mark.parametrize(
    ("window", "activation"),
    [({"stride": 2, "padding": "SAME"}, "RELU6"), ({"dilation": (2, 1), "padding": "VALID"}, "RELU")],
)
def test_convolutions_equal_the_interpreter(tmp_path, child, dtype, operator, window, activation):
    model, b = Model(), Builder("ethos-u65-512")
    x, depth = model.input((2, 40, 37, 19), dtype), [35] * (operator == "conv")
    y = getattr(model, operator)(x, *depth, kernel=(4, 3), activation=activation, **window)
    arrays, options = parameters(path := model.save(tmp_path / "layer.tflite", y))
    built = getattr(b, operator)(
        declare(b, x), *arrays, activation=activation, **window, **options, **quantised_as(y)
    )
    assert_as_interpreter(b.finish(built), path, child)


@pytest.mark.skipif(MICRO not in installed_interpreters(), reason="LiteRT rounds this operator otherwise")
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_fully_connected_equals_the_interpreter(tmp_path, child, dtype):
    model, b = Model(), Builder("ethos-u55-64")
    y = model.fully_connected(x := model.input((300, 70), dtype), 200)
    arrays, options = parameters(path := model.save(tmp_path / "layer.tflite", y))
    built = b.fully_connected(declare(b, x), *arrays, depth_slice=48, **options, **quantised_as(y))
    assert_as_interpreter(b.finish(built), path, child, MICRO)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operator", ["add", "sub", "mul"])
@pytest.mark.parametrize("shapes", [[(1, 64, 64, 40)] * 2, [(2, 1, 50, 1), (1, 50, 1, 20)]])
def test_arithmetic_equals_the_interpreter(tmp_path, child, dtype, operator, shapes):
    model, b = Operators(seed=len(set(shapes))), Builder("ethos-u55-256")
    operands = [model.input(shape, dtype) for shape in shapes]
    y = model.binary(*operands, operator.upper())
    built = getattr(b, operator)(*(declare(b, x) for x in operands), **quantised_as(y))
    assert_as_interpreter(b.finish(built), model.save(tmp_path / "layer.tflite", y), child)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["MAX", "AVERAGE"])
@pytest.mark.parametrize(("kernel", "padding"), [((2, 5), "SAME"), ((10, 3), "VALID")])
def test_pools_equal_the_interpreter(tmp_path, child, dtype, kind, kernel, padding):
    model, b = Model(), Builder("ethos-u55-32")
    y = model.pool(x := model.input((1, 40, 41, 20), dtype), kind, kernel, 2, padding)
    built = getattr(b, f"{kind.lower()}_pool")(declare(b, x), kernel, stride=2, padding=padding)
    assert_as_interpreter(b.finish(built), model.save(tmp_path / "layer.tflite", y), child)


def meaning(program):
    """The only kernel of a program, with its weights and scales in place of every address."""
    ((kernel, weights, scales),) = weighted_kernels(program)
    assert len(kernels(program)) == 1

    def nowhere(feature_map):
        assert feature_map.layout is Layout.NHWC
        return replace(
            feature_map, tiles=tuple(Tile(tile.rows, tile.columns, 0) for tile in feature_map.tiles)
        )

    ifm, output = kernel.ifm, kernel.output
    operation = replace(
        kernel,
        offset=0,
        blockdep=0,  # there is nothing before it
        ifm=replace(ifm, source=nowhere(ifm.source)),
        weights=replace(kernel.weights, streams=len(weights)),
        output=replace(output, ofm=nowhere(output.ofm), records=replace(output.records, streams=len(scales))),
    )
    records = np.array(decode_scales(output.records, kernel.shape.c, scales))
    return operation, decode_weights(kernel, program.npu, weights).tolist(), records.tolist()


@pytest.mark.parametrize(
    ("npu", "dtype", "depth", "stride"),
    list(zip(NPUS, DTYPES * 2, (3, 32, 16, 24, 64, 5), (1, 2) * 3, strict=True)),
)
def test_a_convolution_means_what_velas_does(tmp_path, compile_model, npu, dtype, depth, stride):
    model, b = Model(), Builder(npu)
    y = model.conv(x := model.input((1, 20, 19, depth), dtype), 24, 3, stride, activation="RELU")
    compiled = compile_model(model, y, npu=npu, memory_mode="Sram_Only")
    arrays, options = parameters(model.save(tmp_path / "layer.tflite", y))
    window = {"stride": stride, "padding": "same", "block": kernels(compiled)[0].block[1:]}
    built = b.conv(declare(b, x), *arrays, activation="relu", **window, **options, **quantised_as(y))
    assert meaning(b.finish(built)) == meaning(compiled)
