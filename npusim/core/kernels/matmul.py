"""Matrix multiplication. Both sides may have 16 bits, so it cannot use the 32-bit dot product."""

import numpy as np

from npusim.core.jobs import ACCUMULATOR, STRIP, Bytes, Job
from npusim.core.kernels.elements import item, load_staged
from npusim.core.kernels.lanes import peek, registers, store
from npusim.jit import kernel


@kernel
def multiply(job: Job, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> None:
    pitch = 4 * job.ifm2.source.depth
    for done in range(0, count, STRIP):
        sums = registers(STRIP, np.int64)
        for c in range(job.ifm.source.depth):
            row = c * pitch + brick * job.ifm2.brick_step
            for i in range(STRIP):
                a = peek(work, item(tables, job.ifm.origins, pixel + done + i) + 4 * c, np.int32)
                sums[i] += load_staged(work, item(tables, job.ifm2.origins, pixel + done + i) + row) * a
        for i in range(STRIP):
            store(work, (done + i) * ACCUMULATOR, sums[i])
