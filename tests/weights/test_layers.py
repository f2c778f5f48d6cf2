"""Weights and scales decoded from Vela's streams are the source model's."""

import subprocess
import sys

import numpy as np
import pytest

from examples.tflite_builder import Model
from npusim.errors import StreamError
from npusim.hardware.npu import NPUS
from npusim.operations import ScaleRecords, Traversal
from npusim.performance import replace
from npusim.weights.codec import decode_weights, encode_weights
from npusim.weights.order import weight_order
from npusim.weights.scales import decode_scales, encode_scales
from tests.weights.streams import source_parameters, weighted_kernels

# Input shape, type, output channels (None for depthwise), and the rest of the layer. No two have one depth.
LAYERS = [
    ((1, 9, 9, 200), "int8", 150, {"kernel": 1}),
    ((1, 9, 9, 128), "int16", 37, {"kernel": (3, 2)}),
    ((1, 20, 20, 19), "uint8", 70, {"kernel": (10, 9), "stride": (2, 3)}),
    ((1, 20, 20, 5), "int16", 17, {"kernel": (5, 6), "dilation": 2}),
    ((1, 9, 9, 7), "int8", 1, {"kernel": 3}),
    ((1, 20, 20, 141), "int8", None, {"kernel": (9, 5), "stride": 2}),
    ((1, 9, 9, 21), "int16", None, {"kernel": (2, 5)}),
]


class SparseModel(Model):
    def weights(self, shape):
        return super().weights(shape) * (np.arange(shape[-1]) % 4 < 2)


def compiled(model, layers, npu, compile_model, tmp_path):
    """The program, and each layer's OHWI weights and biases under its depth."""
    outputs = [
        model.conv(x, depth, **rest) if depth else model.depthwise(x, **rest)
        for shape, dtype, depth, rest in layers
        for x in [model.input(shape, dtype)]
    ]
    source = {}
    for (_, _, depth, _), (weights, bias, quantisation) in zip(
        layers, source_parameters(model.save(tmp_path / "source.tflite", *outputs)), strict=True
    ):
        centred = weights.astype(int) - quantisation.zeroPoint[0]
        source[len(bias)] = centred if depth else centred.swapaxes(0, 3), bias
    return compile_model(model, *outputs, npu=npu, memory_mode="Sram_Only"), source


def assert_decodes_to_source(program, source):
    for kernel, streams, scales in weighted_kernels(program):
        weights, bias = source.pop(kernel.shape.c)
        assert np.array_equal(decode_weights(kernel, program.npu, streams), weights)
        assert np.array_equal(decode_scales(kernel.output.records, len(bias), scales)[0], bias)
        if not kernel.weights.fast:
            again = encode_weights(weight_order(kernel, program.npu), weights)
            again = [np.frombuffer(stream, np.uint8) for stream in again]
            assert np.array_equal(decode_weights(kernel, program.npu, again), weights)
    assert not source


@pytest.mark.parametrize("npu", NPUS)
def test_every_traversal_on_every_npu(npu, compile_model, tmp_path):
    program, source = compiled(Model(), LAYERS, npu, compile_model, tmp_path)
    assert {kernel.weights.traversal for kernel, _, _ in weighted_kernels(program)} == set(Traversal)
    assert_decodes_to_source(program, source)


@pytest.mark.parametrize("npu", ["ethos-u85-256", "ethos-u85-1024"])
def test_sparse_weights(npu, compile_model, tmp_path):
    layers = [((1, 16, 16, 384), "int8", 150, {}), ((1, 32, 32, 16), "int8", 70, {"kernel": 5})]
    program, source = compiled(SparseModel(), layers, npu, compile_model, tmp_path)
    assert any(kernel.weights.sparse for kernel, _, _ in weighted_kernels(program))
    assert_decodes_to_source(program, source)


@pytest.mark.parametrize("npu", ["ethos-u85-128", "ethos-u85-512"])
def test_fast_weights(npu, compile_model, tmp_path):
    program, source = compiled(Model(), [((1, 2, 2, 256), "int8", 200, {})], npu, compile_model, tmp_path)
    assert all(kernel.weights.fast for kernel, _, _ in weighted_kernels(program))
    assert_decodes_to_source(program, source)


def test_faults_carry_the_kernels_offset(example_for):
    program = example_for("ethos-u65-512")
    kernel, (first, second), _ = next(weighted_kernels(program))
    huge = replace(kernel, shape=kernel.shape._replace(c=2**40))
    for broken, streams, fault in (
        (kernel, [first], "stream 1 has 0 bytes"),
        (kernel, [first, second[:-32]], "stream 1 ends in the middle"),
        (huge, [first, second], "too few for the"),
    ):
        with pytest.raises(StreamError, match=fault) as raised:
            decode_weights(broken, program.npu, streams)
        assert raised.value.offset == kernel.offset


@pytest.mark.parametrize(("bias_bytes", "multiplier_bits"), [(4, 31), (5, 32), (6, 15)])
def test_scale_records_hold_their_extremes(bias_bytes, multiplier_bits):
    limit, records = 1 << 8 * bias_bytes - 1, ScaleRecords((), bias_bytes)
    columns = np.array([[-limit, limit - 1, -1], [2**multiplier_bits - 1, 0, 1], [63, 0, 31]])
    streams = [np.frombuffer(encode_scales(*columns[:, core::2], bias_bytes), np.uint8) for core in (0, 1)]
    assert np.array_equal(decode_scales(records, 3, streams), columns)
    with pytest.raises(StreamError, match="0x40: scale stream 1 has 10 bytes"):
        decode_scales(records, 4, streams, 0x40)


def test_the_order_needs_no_compiled_code():
    code = "import sys, npusim.weights.order; sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
