"""What the units of one run share."""

from npusim.hardware.npu import Npu
from npusim.timing.channels import Wiring
from npusim.timing.constants import Fitted, buffers
from npusim.timing.moments import Ledger, Moment, Span, accounts
from npusim.timing.plan import KernelWork, Plan
from npusim.timing.waiting import Log

LOOK_BACK = 16  # entries: a DMA wait has four bits, and BLOCKDEP and the accumulators reach less far


class Progress:
    """Of one of the two queues of operations."""

    def __init__(self, wiring: Wiring, depth: int) -> None:
        self.depth = depth
        self.issued: Log[Moment] = Log(wiring.env, LOOK_BACK)
        self.finished: Log[Moment] = Log(wiring.env, LOOK_BACK)


class Shared:
    """Jobs and blocks are numbered through the whole stream, so one operation's tail overlaps the next."""

    def __init__(self, plan: Plan, npu: Npu, wiring: Wiring, fitted: Fitted) -> None:
        self.plan, self.npu, self.wiring, self.fitted = plan, npu, wiring, fitted
        self.kernels = [
            (accounts(i), work) for i, work in enumerate(plan.work) if isinstance(work, KernelWork)
        ]
        self.buffers = buffers(npu, fitted)
        self.streams = npu.is_u85  # its units hand over microblocks, not whole blocks
        self.ledger = Ledger(len(plan.work))

        self.kernel_queue = Progress(wiring, npu.outstanding_kernels)
        self.dma_queue = Progress(wiring, npu.outstanding_dmas)
        self.dispatched: Log[Moment] = Log(wiring.env, 1)  # operations whose last job has been started
        # Of each job: the first and the last of its IFM, and the last of the inputs that bypass the array.
        self.loaded: Log[tuple[Moment, Moment, Moment]] = Log(wiring.env)
        self.unloaded: Log[Moment] = Log(wiring.env)  # jobs that have left the input buffer
        self.accumulated: Log[Span] = Log(wiring.env)  # blocks
        self.drained: Log[Span] = Log(wiring.env, LOOK_BACK)  # blocks that have left the accumulators
        self.written: Log[Moment] = Log(wiring.env, LOOK_BACK)  # blocks that memory has answered; not strips
