"""From tasks to kernel operations, and to the DMAs that bring their weights and tables."""

from collections.abc import Iterator

from npusim import isa
from npusim.analysis.overlap import overlap
from npusim.build.blocks import default_block, require_legal_block
from npusim.build.task import GraphStep, Piece, Stripe, Task
from npusim.build.view import Address, Home, Locator, View
from npusim.geometry import Shape4D
from npusim.hardware.npu import TABLE_MEMORY, Npu
from npusim.isa.u55_decoder import BIAS_BYTES
from npusim.operations import (
    INTERNAL,
    Dma,
    Function,
    Kernel,
    Lookup,
    Operand,
    OutputStage,
    Ranges,
    Scalar,
    Scaler,
    ScaleRecords,
    Table,
    Traversal,
    Weights,
)
from npusim.performance import replace


class Lowering:
    """Follows one stream, and knows what its buffers hold, so that nothing is fetched twice."""

    def __init__(self, npu: Npu, place: Locator = lambda home: Address(0, 0)) -> None:
        self.npu, self.place = npu, place
        self._buffered: dict[Home, Home] = {}
        self._tables: dict[bytes | None, Ranges] = {}  # those in the NPU, by their content
        self._next_table = 0  # in the table memory

    def step(self, step: GraphStep) -> Iterator[tuple[Task, Kernel | Dma]]:
        for task, stripe in step.stripes or [(task, None) for task in step.tasks]:
            for operation in self.task(task, stripe):
                yield task, operation

    def task(self, task: Task, stripe: Stripe | None = None) -> Iterator[Kernel | Dma]:
        yield from self._load_table(task.table)
        if task.filter is None:
            yield from (self.kernel(task, piece) for piece in task.pieces(stripe))
            return
        for turn, part in enumerate(task.filter.slices):
            home = part.home
            if task.filter.buffers:
                home = task.filter.buffers[turn % 2]
                if self._buffered.get(home) is not part.home:
                    self._buffered[home] = part.home
                    yield self._copy(part.home, self.place(home))
            for piece in task.pieces(stripe):
                yield self.kernel(task, task.channels(piece, part.channels), *part.streams(self.place(home)))

    def kernel(
        self, task: Task, piece: Piece, scales: tuple[Ranges, ...] = (), weights: tuple[Ranges, ...] = ()
    ) -> Kernel:
        views = (_unrepeated(view) if n == task.repeated else view for n, view in enumerate(piece.views))
        ofm, *maps = (view.feature_map(self.place) for view in views)
        ifm, *ifm2 = (
            Operand(source if isinstance(source, Scalar) else maps.pop(0), zero_point, scaler)
            for source, zero_point, scaler in task.inputs
        )
        function, scaler, dtype = task.function, task.scaler, ifm.source.dtype
        if function is Function.SUM_POOL and piece.window.is_padded:
            function, scaler = Function.AVERAGE_POOL, Scaler()  # with padding, the NPU divides by itself
        output = OutputStage(
            ofm,
            scaler,
            ScaleRecords(scales, BIAS_BYTES) if task.traversal else None,
            task.zero_point,
            task.clamp or task.ofm.quantisation.limits,
            self._table(task),
        )
        depth = isa.ifm_block_depth(dtype, task.traversal or Traversal.DEPTH_FIRST)
        sums_products = task.traversal is not None or function is Function.REDUCE_SUM
        kernel = Kernel(
            offset=0,
            function=function,
            shape=ofm.shape,
            ifm=ifm,
            ifm2=ifm2[0] if ifm2 else None,
            output=output,
            block=task.block or self.npu.microblocks[0],
            microblock=self.npu.microblocks[0],
            window=piece.window,
            weights=task.traversal and Weights(weights, task.traversal),
            ifm_block_depth=depth if function.reduces_depth else 0,
            accumulator_bits=40 if sums_products and dtype.itemsize == 2 else 32,
        )
        if task.block is None:
            return replace(kernel, block=self._default_block(task, kernel))
        require_legal_block(kernel, self.npu)
        return kernel

    def _default_block(self, task: Task, kernel: Kernel) -> Shape4D:
        if kernel.shape not in task.default_blocks:
            depth = task.filter.block_depth if task.filter else None
            task.default_blocks[kernel.shape] = default_block(kernel, self.npu, depth)
        return task.default_blocks[kernel.shape]

    def _copy(self, constant: Home, to: Address) -> Dma:
        return Dma(0, Ranges(*self.place(constant), constant.size), Ranges(*to, constant.size))

    def _load_table(self, table: Home | None) -> Iterator[Dma]:
        """Tables take the slots in turn, so that loading one need not wait for the last one's user."""
        if table is None:
            if self.npu.lends_table_memory:
                self._tables.clear()
        elif table.content not in self._tables:
            start = self._next_table if self._next_table + table.size <= TABLE_MEMORY else 0
            self._next_table = start + table.size
            dma = self._copy(table, Address(INTERNAL, self.npu.table_address + start))
            self._tables = {
                content: held for content, held in self._tables.items() if not overlap(held, dma.destination)
            }
            self._tables[table.content] = dma.destination
            yield dma

    def _table(self, task: Task) -> Table | None:
        if task.table is None:
            return None
        dtype = task.ofm.dtype
        lookup = Lookup.DIRECT if dtype.itemsize == 1 else Lookup.LINEAR
        return Table(lookup, self._tables[task.table.content], dtype, -128 if dtype == "int8" else 0)


def _unrepeated(view: View) -> View:
    return view[[slice(None if stride else 1) for stride in view.strides]]
