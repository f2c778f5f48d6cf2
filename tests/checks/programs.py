"""Small programs made from operations, and real ones with their operations changed."""

import numpy as np

from npusim.checks.hazards import hazards
from npusim.geometry import Shape4D, Slide, Window
from npusim.hardware.npu import NPUS
from npusim.operations import (
    INTERNAL,
    Dma,
    FeatureMap,
    Function,
    Kernel,
    Layout,
    Lookup,
    Operand,
    OutputStage,
    Ranges,
    Table,
    Tile,
)
from npusim.performance import replace
from npusim.program import Buffer, Compilation, Extent, Program, Purpose, Stream, Tensor
from tests.support.streams import with_operations

INT8 = np.dtype("int8")
U55, U55_SMALL, U65, U85 = (NPUS[f"ethos-{name}"] for name in ("u55-128", "u55-64", "u65-256", "u85-256"))


def mutated(program, operations):
    (stream,) = program.streams
    nodes = tuple(with_operations(node, operations) if node is stream else node for node in program.nodes)
    return replace(program, nodes=nodes)


def nhwc(address, h=8, w=8, c=16, pitch=None, dtype=INT8):
    """A map in the arena. `pitch` is the depth of the tensor that it is a slice of."""
    step = (pitch or c) * dtype.itemsize
    tiles = (Tile((0, h), (0, w), address),)
    return FeatureMap(1, Shape4D(1, h, w, c), dtype, Layout.NHWC, tiles, w * step, step, 16 * dtype.itemsize)


def pool(ifm, ofm, *, rows=None, block=(2, 8, 16), blockdep=0, table=None, **changes):
    """A maximum over `rows`; by default, a copy. `table` is an address in the NPU."""
    lookup = table and Table(Lookup.DIRECT, Ranges(INTERNAL, table, 256), INT8, -128)
    kernel = Kernel(
        0,
        Function.MAX_POOL,
        ofm.shape,
        Operand(ifm),
        OutputStage(ofm, clamp=(-128, 127), table=lookup),
        Shape4D(1, *block),
        Shape4D(1, 1, 2, 8),
        window=Window(y=rows or Slide()),
        blockdep=blockdep,
    )
    return replace(kernel, **changes)


def copy(source, destination, length=1024, regions=(1, 1)):
    return Dma(0, Ranges(regions[0], source, length), Ranges(regions[1], destination, length))


def load_table(address, source=0, length=256):
    return copy(source, address, length, (0, INTERNAL))


def program(*operations, npu=U55, output=(0, 1024), given=2048, by_vela=True):
    """One stream on an arena of 16 KiB, whose first bytes are the input. Operation n is at offset 4n."""
    constants, arena = Buffer(Purpose.CONSTANTS, 4096, bytes(range(256)) * 16), Buffer(Purpose.ARENA, 16384)
    inputs = (Tensor("x", (given,), INT8, arena),)
    outputs = (Tensor("y", (output[1],), INT8, arena, output[0]),)
    regions = {0: Extent(constants, 0, constants.size), 1: Extent(arena, 0, arena.size)}
    numbered = (replace(operation, offset=4 * n) for n, operation in enumerate(operations))
    stream = with_operations(Stream(npu, b"", regions, inputs, outputs), numbered)
    return Program("test", npu, (stream,), inputs, outputs, compilation=Compilation(by_vela=by_vela))


def kinds(*operations, **options):
    return [hazard.kind for hazard in hazards(program(*operations, **options))]
