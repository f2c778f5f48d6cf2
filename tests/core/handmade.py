"""Programs made straight from operations, to reach modes and values that no compiler emits."""

import numpy as np

from npusim.geometry import Shape4D, round_up
from npusim.hardware.npu import NPUS
from npusim.hardware.system import System
from npusim.operations import FeatureMap, Kernel, Layout, Tile
from npusim.program import Buffer, Extent, Program, Purpose, Stream
from npusim.runtime.interpreter import Runtime
from tests.support.streams import with_operations

ARENA_BYTES = 1 << 18
REGION = 1


def feature_map(address, shape, dtype, bricks=False, split=None):
    """With `split`, the rows from there on come first in memory, as in a rolling buffer."""
    (height, width, depth), size = shape, np.dtype(dtype).itemsize
    if bricks:
        strides = width * round_up(depth, 16) * size, 16 * size, width * 16 * size
    else:
        strides = width * depth * size, depth * size, 16 * size
    tiles = (Tile((0, height), (0, width), address),)
    if split and split < height:
        top = Tile((0, split), (0, width), address + (height - split) * strides[0])
        tiles = top, Tile((split, height), (0, width), address)
    layout = Layout.NHCWB16 if bricks else Layout.NHWC
    return FeatureMap(REGION, Shape4D(1, *shape), np.dtype(dtype), layout, tiles, *strides)


def kernel(function, ifm, output, shape=None, block=(4, 4, 16), **fields):
    shape = Shape4D(1, *shape) if shape else output.ofm.shape
    return Kernel(0x40, function, shape, ifm, output, Shape4D(1, *block), Shape4D(1, 2, 2, 8), **fields)


def program_of(operations, contents, constants=b"", one_template=False):
    """`contents` gives the values of some feature maps. All other bytes are noise, but for region 0."""
    arena = np.random.default_rng(0).integers(0, 256, ARENA_BYTES, np.uint8)
    for place, values in contents.items():
        elements = np.broadcast_to(values, place.shape[1:]).astype(place.dtype)
        for at in np.ndindex(elements.shape):
            arena[place.address(*at) :][: place.dtype.itemsize] = elements[at].reshape(1).view(np.uint8)
    npu, buffer = NPUS["ethos-u85-256"], Buffer(Purpose.ARENA, ARENA_BYTES, arena.tobytes())
    flash = Buffer(Purpose.CONSTANTS, len(constants), constants)
    stream = Stream(
        npu, b"", {0: Extent(flash, 0, flash.size), REGION: Extent(buffer, 0, ARENA_BYTES)}, (), ()
    )
    return Program("handmade", npu, (with_operations(stream, operations, one_template),), (), ())


def device_for(program):
    """A device that holds a program of one stream, and the job of that stream."""
    runtime = Runtime(program, System())
    return runtime.device, runtime.jobs[program.streams[0]]


def after_running(program, place):
    """A feature map, as (height, width, depth)."""
    device, job = device_for(program)
    device.run(job)
    return device.feature_map(job, place)[0]


def computed(operation, contents, constants=b""):
    """The OFM of one kernel, as Python ints."""
    return after_running(program_of([operation], contents, constants), operation.output.ofm).astype(object)
