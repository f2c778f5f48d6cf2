"""The order in which every unit goes through operations, blocks and jobs."""

from npusim.hardware.npu import SUB_KERNEL
from npusim.jit import inline, kernel
from npusim.operations import BRICK
from npusim.timing.engine.events import ceil_div, divide, greater, lesser, round_up, waits
from npusim.timing.engine.state import BANKS, IDLE, Bank, Block, BlockJob, Engine, OperationQueue
from npusim.timing.engine.tables import AxisRecord, Work

# Places in the IFM buffer and in the accumulators are shares of this. A U55 or U65 has two halves of each.
WHOLE = 1 << 24
LEAST_PIXELS = 4


@kernel
def takes_operation(engine: Engine, queue: OperationQueue, unit: int) -> bool:
    """Whether the queue has another for the unit. If not, it is idle until there is one."""
    taker = engine.units[unit]
    if waits(engine, unit, IDLE, queue.issued, taker.operations + 1):
        return False
    taker.operations += 1
    taker.number = bank_of(engine, queue, unit).number
    return True


@inline
def bank_of(engine: Engine, queue: OperationQueue, unit: int) -> Bank:
    return queue.banks[engine.units[unit].operations - 1 & BANKS - 1]


@kernel
def first_block(block: Block, work: Work) -> None:
    block.index, block.y, block.x, block.c = -1, 0, 0, -work.block.depth
    next_block(block, work)


@kernel
def next_block(block: Block, work: Work) -> None:
    """In depth, then width, then height."""
    block.index += 1
    block.c += work.block.depth
    if block.c >= work.shape.depth:
        block.c, block.x = 0, block.x + work.block.width
        if block.x >= work.shape.width:
            block.x, block.y = 0, block.y + work.block.height
    block.height = greater(lesser(work.block.height, work.shape.height - block.y), 0)
    block.width = lesser(work.block.width, work.shape.width - block.x)
    block.depth = lesser(work.block.depth, work.shape.depth - block.c)
    block.space = 0


@kernel
def is_last_block(block: Block, work: Work) -> bool:
    shape = work.shape
    ends_row = block.c + block.depth == shape.depth and block.x + block.width == shape.width
    return ends_row and block.y + block.height == shape.height


@inline
def step_rows(block: Block, work: Work) -> int:
    """What a U85's units hand over at once: a row of microblocks, or more if that has very few pixels."""
    return greater(work.microblock.height, LEAST_PIXELS * (block.width == 1))


@inline
def share(space: int, block: Block, c: int, depth: int, pixels: int) -> int:
    """Of a block's space: what its channels up to `c` take, and the first pixels of the next `depth`."""
    area = block.height * block.width
    return divide(space * (c * area + depth * pixels), area * block.depth)


@inline
def accumulator_space(engine: Engine, block: Block, work: Work) -> int:
    if not block.space:
        block.space = _u85_accumulator_space(engine, block, work) if engine.config.is_u85 else WHOLE >> 1
    return block.space


@kernel
def _u85_accumulator_space(engine: Engine, block: Block, work: Work) -> int:
    area = round_up(block.height, work.microblock.height) * round_up(block.width, work.microblock.width)
    size = area * round_up(block.depth, BRICK) * work.accumulator_item
    return lesser(divide(size * WHOLE, engine.config.accumulators), WHOLE)


@inline
def input_at(axis: AxisRecord, output: int, tap: int) -> int:
    """Padding lies below 0 and beyond the IFM."""
    position = output * axis.step + axis.offset + tap * axis.dilation
    return position if axis.unit == 1 else position // axis.unit


@kernel
def first_job(engine: Engine, job: BlockJob, work: Work) -> None:
    """An operation that passes the MAC array by has none."""
    if work.uses_array:
        first_block(job.block, work)
        _describe(engine, job, work)


@kernel
def next_job(engine: Engine, job: BlockJob, work: Work) -> None:
    """Sub-kernels go across and then down, or on a U85 down and then across; then comes the next slice."""
    if job.is_last:
        job.slice = job.tap_y = job.tap_x = 0
        next_block(job.block, work)
    else:
        more_y, more_x = job.tap_y + work.y.sub_taps < work.y.taps, job.tap_x + work.x.sub_taps < work.x.taps
        if more_y and (engine.config.is_u85 or not more_x):
            job.tap_y, job.tap_x = job.tap_y + work.y.sub_taps, job.tap_x * engine.config.is_u85
        elif more_x:
            job.tap_y, job.tap_x = job.tap_y * (1 - engine.config.is_u85), job.tap_x + work.x.sub_taps
        else:
            job.slice, job.tap_y, job.tap_x = job.slice + 1, 0, 0
    if job.block.height:
        _describe(engine, job, work)


@kernel
def _describe(engine: Engine, job: BlockJob, work: Work) -> None:
    block, y, x = job.block, work.y, work.x
    first_y, end_y = job.tap_y, lesser(job.tap_y + y.sub_taps, y.taps)
    first_x, end_x = job.tap_x, lesser(job.tap_x + x.sub_taps, x.taps)
    job.taps = (end_y - first_y) * (end_x - first_x)
    job.is_first = job.slice + first_y + first_x == 0
    if job.is_first:
        job.slices = ceil_div(work.ifm_depth, work.ifm_slice) if work.ifm_depth else 1
        job.kept, job.keeping = job.keeping, _slices_to_keep(engine, job, work)
    job.is_last = job.slice == job.slices - 1 and end_y == y.taps and end_x == x.taps
    job.c, job.depth = block.c, block.depth
    if work.ifm_depth:
        job.c = _slice_start(engine, job, work, job.slice)
        job.depth = lesser(work.ifm_slice, work.ifm_depth - job.c)

    job.begins = ends = True
    left = input_at(x, block.x, first_x)
    if engine.config.is_u85:  # its IFM buffer is a ring, down which a column of sub-kernels slides
        job.begins, ends, first_y, end_y = first_y == 0, end_y == y.taps, 0, y.taps
        if first_x and y.taps == block.height == 1:  # and along which those of a single row do
            left = input_at(x, block.x + block.width - 1, first_x - 1) + 1
    job.loads = job.begins and job.slice >= job.kept
    job.frees = ends and job.slice < job.slices - job.keeping
    job.top, job.left = greater(input_at(y, block.y, first_y), 0), greater(left, 0)
    job.bottom = lesser(input_at(y, block.y + block.height - 1, end_y - 1) + 1, work.ifm.height)
    job.right = lesser(input_at(x, block.x + block.width - 1, end_x - 1) + 1, work.ifm.width)
    job.space = _ifm_space(engine, job, work, job.depth)


@kernel
def _slice_start(engine: Engine, job: BlockJob, work: Work, index: int) -> int:
    """A U85 turns round at the end of each block, and takes the next one's slices backwards."""
    backwards = engine.config.is_u85 and divide(job.block.c, work.block.depth) & 1
    return (job.slices - 1 - index if backwards else index) * work.ifm_slice


@kernel
def _slices_to_keep(engine: Engine, job: BlockJob, work: Work) -> int:
    """For the next block in depth. A U85 keeps the last that fit, and the others keep all or none."""
    is_deepest = job.block.c + job.block.depth == work.shape.depth
    if is_deepest or not work.ifm_depth or work.y.taps > work.y.sub_taps or work.x.taps > work.x.sub_taps:
        return 0
    if not engine.config.is_u85:
        return job.slices * (job.slices <= 2)
    kept = space = 0
    while kept < lesser(job.slices, engine.config.ifm_jobs):
        start = _slice_start(engine, job, work, job.slices - 1 - kept)
        space += _ifm_space(engine, job, work, lesser(work.ifm_slice, work.ifm_depth - start))
        if space > WHOLE:
            break
        kept += 1
    return kept


@kernel
def _ifm_space(engine: Engine, job: BlockJob, work: Work, depth: int) -> int:
    """A U85 allots units of a few bricks: wide ones for shallow slices, and deep ones for the rest."""
    config, block, micro = engine.config, job.block, work.microblock
    if not config.is_u85:
        return WHOLE >> 1
    height = _span(work.y, block.y, round_up(block.height, micro.height), 0, work.ifm.height)
    width = _span(work.x, block.x, round_up(block.width, micro.width), job.tap_x, work.ifm.width)
    bricks = ceil_div(depth * work.ifm_item, BRICK)
    unit_bricks = lesser(bricks if bricks <= 2 else 4, config.ifm_unit_bricks)
    area = divide(config.ifm_unit_bricks, unit_bricks)
    is_square = area == 4 and not (micro.height == 1 and micro.width == 4)
    unit_width = 2 if is_square else lesser(area, 4)
    pixels = round_up(height, divide(area, unit_width)) * round_up(width, unit_width)
    return lesser(divide(pixels * round_up(bricks, unit_bricks) * BRICK * WHOLE, config.ifm_buffer), WHOLE)


@kernel
def _span(axis: AxisRecord, start: int, outputs: int, tap: int, size: int) -> int:
    """The stored positions that some outputs read under one sub-kernel."""
    extent = lesser((axis.taps - tap - 1) * axis.dilation + 1, SUB_KERNEL)
    first = input_at(axis, start, 0)
    end = first + ceil_div((outputs - 1) * axis.step + extent, axis.unit)
    return greater(lesser(end, size) - greater(first, 0), 1)
