"""The names of the PMU events that the model can predict."""

from collections import Counter
from functools import cache

from npusim.hardware.npu import Family, Npu
from npusim.hardware.system import PORTS, PortName
from npusim.timing.bursts import Move


class Counters(Counter[str]):
    def __init__(self, npu: Npu) -> None:
        self._events = _port_events(npu.family)
        names = ["NPU_ACTIVE", "MAC_ACTIVE", "AO_ACTIVE", "WD_ACTIVE"]
        super().__init__(
            dict.fromkeys([*names, *(name for pair in self._events.values() for name in pair)], 0)
        )

    def add(self, port: PortName, writes: bool, move: Move) -> None:
        accepted, moved = self._events[port, writes]
        self[accepted] += move.bursts
        self[moved] += move.beats


@cache
def _port_events(family: Family) -> dict[tuple[PortName, bool], tuple[str, str]]:
    """Those that count bursts and beats, for each port's reads and writes."""
    events = {}
    for number, port in enumerate(PORTS):
        name = port.upper() if family is Family.U85 else f"AXI{number}"
        events[port, False] = f"{name}_RD_TRANS_ACCEPTED", f"{name}_RD_DATA_BEAT_RECEIVED"
        events[port, True] = f"{name}_WR_TRANS_ACCEPTED", f"{name}_WR_DATA_BEAT_WRITTEN"
    return events
