"""However Vela schedules, encodes and wraps a network, the outputs are the oracle's.

Each test also shows that its build holds the feature that it is about.
"""

from itertools import pairwise, product

import pytest

import npusim
from npusim.hardware.npu import Family
from npusim.operations import ChainBuffer, Dma, Function, Kernel, Start
from npusim.program import Purpose
from tests.differential import graphs
from tests.differential.case import SIGNED, cases
from tests.differential.catalogue import SMALL, state
from tests.differential.random_network import random_network
from tests.support.matrix import on
from tests.support.operators import Operators
from tests.support.releases import LEGACY_CORE, since, within

U55, U65, U85 = Family
IMAGE = (1, 96, 80, 3)


def operations(program, kind=Kernel):
    return [op for stream in program.streams for op in stream.operations if isinstance(op, kind)]


def weights(program):
    return [kernel.weights for kernel in operations(program) if kernel.weights]


def most_tiles(program):
    return max(len(found.tiles) for kernel in operations(program) for _, found, _ in kernel.maps())


@pytest.fixture(scope="module")
def network(make_pack):
    return make_pack(cases(graphs.segmenter, [IMAGE], types="int8"))


@on("u55-64", "u65-512", "u85-512")
def test_cascades_with_rolling_buffers(network, npu):
    program = network.verify(npu, "--optimise", "Size", memory_mode="Shared_Sram")
    assert any(len(found.tiles) == 2 for kernel in operations(program) for _, found, _ in kernel.maps())


@on("u55-256", "u85-128")
@pytest.mark.parametrize("dtype", ["int16", "uint8"])
def test_cascades_in_other_types(make_pack, dtype, npu):
    pack = make_pack(cases(graphs.encoder, [IMAGE], types=dtype, short="uint8"))
    assert most_tiles(pack.verify(npu, "--optimise", "Size", memory_mode="Shared_Sram")) == 2


@on("u55-32", "u85-1024")
def test_weights_stream_through_reused_buffers(network, npu):
    program = network.verify(npu)
    (region,) = {used.streams[0].region for used in weights(program)} - {0}
    fills = sorted(
        dma.destination.hull for dma in operations(program, Dma) if dma.destination.region == region
    )
    assert any(start < end for (_, end), (start, _) in pairwise(fills))


def test_both_cores_have_weights(network):
    assert {len(used.streams) for used in weights(network.verify("ethos-u65-512"))} == {2}


@pytest.fixture(scope="module")
def shaped(make_pack):
    layers = [((1, 2, 2, 256), 200, 1), ((1, 6, 6, 64), 40, 3), ((1, 3, 3, 8), 200, 5)]
    return make_pack(
        case
        for (shape, depth, kernel), pruned, clusters in product(layers, (False, True), (0, 3, 15))
        for case in cases(graphs.shaped_conv, [shape], depth, kernel, pruned, clusters, types=SIGNED)
    )


@on("u85-512", families=[U85])
def test_sparse_weights(shaped, npu):
    assert any(used.sparse and not used.fast for used in weights(shaped.verify(npu)))


@on("u85-128", "u85-2048", families=[U85])
def test_fast_weights(shaped, npu):
    assert any(used.fast for used in weights(shaped.verify(npu, memory_mode="Sram_Only")))


@on("u85-256", families=[U85])
def test_chaining(network, npu):
    assert any(isinstance(kernel.output.ofm, ChainBuffer) for kernel in operations(network.verify(npu)))


@on("u85-512", families=[U85])
@since("4.5")
def test_accumulators_outlive_an_operation(make_pack, npu):
    huge = cases(Operators.conv, [(1, 40, 45, 3)], 20, kernel=16, stride=14, types=SIGNED)
    runtime = cases(Operators.with_runtime_weights, [SMALL], "CONV_2D", (4, 2, 2, 19), types=SIGNED)
    kernels = operations(make_pack([*huge, *runtime]).verify(npu))
    assert {kernel.function for kernel in kernels if kernel.start is Start.KEEP} >= {
        Function.CONV,
        Function.MATMUL,
    }


@on("u55-128", "u65-512", families=[U55, U65])
def test_legacy_core(network, npu):
    assert most_tiles(network.verify(npu, *LEGACY_CORE)) == 4


@on("u65-256")
@since("5.0", u85="4.2")
def test_cop2(network, npu):
    (stream,) = network.verify(npu, "--cop-format", "COP2").streams
    assert stream.header.format == "COP2"


@on("u55-128", "u85-256")
@since("5.0", u85="4.2")
def test_separate_io_regions(network, npu):
    program = network.verify(npu, "--cop-format", "COP2", "--separate-io-regions")
    assert {found.region for kernel in operations(program) for _, found, _ in kernel.maps()} >= {3, 4}


@on("u55-256", "u85-2048")
@since("4.0")
def test_raw_output(network, npu):
    assert "npz" in network.verify(npu, "--output-format", "raw").container


@on("u65-256", "u85-256", families=[U65, U85])
def test_dedicated_sram_that_spills(network, npu):
    program = network.verify(npu, "--arena-cache-size", "24576", memory_mode="Dedicated_Sram")
    (stream,) = program.streams
    regions = {found.region for kernel in operations(program) for _, found, _ in kernel.maps()}
    assert {stream.regions[region].buffer.purpose for region in regions} >= {
        Purpose.ARENA,
        Purpose.FAST_SCRATCH,
    }


@on("u55-128")
def test_sram_only_reads_weights_in_place(network, npu):
    program = network.verify(npu, memory_mode="Sram_Only")
    assert {used.streams[0].region for used in weights(program)} == {0}


@on("u65-512", "u85-128")
@pytest.mark.parametrize("goal", ["Performance", "Size"])
def test_random_networks(make_pack, goal, npu):
    shapes = [(1, 24, 41, 3), (1, 37, 19, 16), (1, 30, 33, 21)]
    pack = make_pack(
        case
        for shape in shapes
        for case in cases(random_network, [shape], f"{goal} {npu}", types=SIGNED, ties=SIGNED, litert=SIGNED)
    )
    pack.verify(npu, "--optimise", goal, memory_mode="Shared_Sram" if goal == "Size" else None)


@on("u55-64", "u85-1024")
@since("3.12", u85="5.1")
def test_state_lasts_until_a_reset(make_pack, npu):
    on_npu = (case for case in state() if not case.u85_only or ("u85" in npu and within("5.2")))
    pack = make_pack(on_npu, runs=10)
    simulator = npusim.Simulator(pack.verify(npu))
    first, again = (simulator.run(pack.inputs[0]) for _ in range(2))
    assert all((a != b).any() for a, b in zip(first, again, strict=True))
