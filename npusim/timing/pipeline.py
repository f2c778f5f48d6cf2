"""Running the units together until a stream has ended."""

from collections.abc import Mapping

import simpy

from npusim.errors import StreamError
from npusim.hardware.npu import Npu
from npusim.isa.encoding import WORD
from npusim.timing.channels import Wiring
from npusim.timing.constants import Fitted
from npusim.timing.moments import Ledger
from npusim.timing.plan import DmaWork, KernelWork, Plan
from npusim.timing.port import Port
from npusim.timing.recorder import Recorder
from npusim.timing.units.dma import DmaUnit
from npusim.timing.units.inputs import InputReader
from npusim.timing.units.mac import MacArray
from npusim.timing.units.output import OutputUnit
from npusim.timing.units.parser import Parser
from npusim.timing.units.shared import Shared


def run_pipeline(
    plan: Plan, npu: Npu, ports: Mapping[int, Port], fitted: Fitted, recorder: Recorder | None
) -> Ledger:
    """`ports` are by region."""
    env = simpy.Environment()
    shared = Shared(plan, npu, Wiring(env, ports, fitted.delay, recorder), fitted)
    dma, array, output = DmaUnit(shared), MacArray(shared), OutputUnit(shared)

    def prefetch(work: KernelWork | DmaWork, account: int, time: float) -> None:
        if isinstance(work, DmaWork):
            dma.prefetch(work, account, time)
        else:
            array.prefetch(work, account, time)
            output.prefetch(work, account, time)

    parser = Parser(shared, prefetch)
    processes = [env.process(unit.run()) for unit in (parser, dma, InputReader(shared), array, output)]
    env.run()
    if any(process.is_alive for process in processes):  # to SimPy, running out of events looks like finishing
        raise StreamError("deadlock: every unit of the NPU waits for another", max(parser.offset - WORD, 0))
    return shared.ledger
