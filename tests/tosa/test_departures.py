"""Pairs of operators that Vela 5.2 fuses wrongly. docs/vela-differences.md lists the same cases."""

import numpy as np
import pytest

import npusim
from npusim.hardware.npu import Family
from tests.support.matrix import on
from tests.support.releases import since
from tests.tosa import operators as op
from tests.tosa.graph import Graph

SHAPE = (1, 8, 7, 5)


@pytest.fixture
def graph():
    return Graph()


@pytest.fixture
def run(graph, npu, tmp_path):
    """`run(value)` gives what the stream computes for it, which must not be what TOSA does."""

    def run(value):
        graph.output(value)
        (tmp_path / "graph.tosa").write_bytes(graph.serialize())
        (output,) = npusim.Simulator(npusim.load(tmp_path / "graph.tosa", npu)).run(graph.samples)
        assert not np.array_equal(output, *graph.expected()), "Vela now follows TOSA"
        return output

    return run


@on("u55-128", "u85-256")
@since("5.0")
def test_a_reduction_after_a_slice_reads_the_whole_input(graph, run):
    part = op.cut(graph, graph.input(SHAPE, "int8"), (0, 2, 1, 1), (1, 4, 3, 3))
    output = run(op.reduce(graph, "MAX", part, 3))
    np.testing.assert_array_equal(output.ravel(), graph.samples[0].reshape(-1, 5)[:12].max(1))


@on("u55-128", "u85-256")
@since("5.1")
def test_a_matmul_after_a_slice_takes_the_first_matrix_each_time(graph, run):
    part = op.cut(graph, graph.input((3, 1, 2, 6, 16), "int8"), (0, 0, 0, 0, 0), (1, 1, 2, 6, 16))
    heads = graph.operator("RESHAPE", [part, graph.constant((2, 6, 16), "shape")], (2, 6, 16))
    output = run(op.matmul(graph, heads, graph.input((2, 16, 6), "int8")))
    a, b = (sample.astype(np.int32) for sample in graph.samples)
    np.testing.assert_array_equal(output, a[0, 0, 0] @ b)


@on("u55-128", "u85-256")
@since("5.2")
def test_a_rescale_after_padding_in_depth_starts_again_at_its_first_channel(graph, run):
    factors = np.arange(1, 7)
    padded = op.pad(graph, graph.input(SHAPE, "int8", -20, 20), [(0, 0), (0, 0), (0, 0), (1, 0)], 0)
    output = run(op.rescale(graph, padded, "int8", 27, per_channel=True, multiplier=factors << 27))
    np.testing.assert_array_equal(output[..., 1:], graph.samples[0] * factors[:-1])


@on("u85-256", families=[Family.U85])
@since("5.2")
def test_a_rescale_to_int32_keeps_the_clamp_of_a_16_bit_bitwise_operator(graph, run):
    inverted = graph.operator("BITWISE_NOT", [graph.input(SHAPE, "int16")])
    output = run(op.rescale(graph, inverted, "int32", 28, multiplier=1 << 30))
    np.testing.assert_array_equal(output, np.clip(*graph.expected(), -(2**15), 2**15 - 1))


@on("u55-128", families=[Family.U55, Family.U65])
@since("5.2")
def test_a_rescale_from_int32_ignores_the_padding_after_it(graph, run):
    narrow = op.rescale(graph, graph.input(SHAPE, "int32", -100, 100), "int8", 30, multiplier=1 << 30)
    with pytest.raises(npusim.HazardError, match="bytes that nothing wrote"):
        run(op.pad(graph, narrow, [(0, 0), (1, 1), (1, 0), (1, 2)], 3))


@on("u55-128", families=[Family.U55, Family.U65])
@since("5.2")
def test_a_rescale_to_int32_ignores_the_slice_before_it(graph, run):
    part = op.cut(graph, graph.input(SHAPE, "int8"), (0, 2, 1, 1), (1, 4, 3, 3))
    with pytest.raises(npusim.HazardError, match="share bytes"):
        run(op.rescale(graph, part, "int32", 30, multiplier=1 << 30))
