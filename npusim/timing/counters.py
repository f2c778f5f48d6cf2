"""The names of the PMU events that the model can predict."""

from collections import Counter

from npusim.hardware.npu import Family, Npu
from npusim.hardware.system import PORTS, PortName
from npusim.timing.bursts import Move


class Counters(Counter[str]):
    def __init__(self, npu: Npu) -> None:
        self._events = {
            (port, writes): _port_events(npu, port, writes) for port in PORTS for writes in (False, True)
        }
        names = ["NPU_ACTIVE", "MAC_ACTIVE", "AO_ACTIVE", "WD_ACTIVE"]
        super().__init__(
            dict.fromkeys([*names, *(name for pair in self._events.values() for name in pair)], 0)
        )

    def add(self, port: PortName, writes: bool, move: Move) -> None:
        accepted, moved = self._events[port, writes]
        self[accepted] += move.bursts
        self[moved] += move.beats


def _port_events(npu: Npu, port: PortName, writes: bool) -> tuple[str, str]:
    name = port.upper() if npu.family is Family.U85 else f"AXI{PORTS.index(port)}"
    if writes:
        return f"{name}_WR_TRANS_ACCEPTED", f"{name}_WR_DATA_BEAT_WRITTEN"
    return f"{name}_RD_TRANS_ACCEPTED", f"{name}_RD_DATA_BEAT_RECEIVED"
