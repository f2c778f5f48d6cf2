"""The PMU events that the model can predict."""

from collections import defaultdict

from npusim.hardware.npu import Npu, PortName
from npusim.timing.result import Ports, PortTiming


class Counters:
    """A run's counts while they are being added up. Beats are added up by layer."""

    def __init__(self) -> None:
        self.npu_active = self.mac_active = self.output_active = self.decoder_active = 0
        self.bursts: defaultdict[tuple[PortName, bool], int] = defaultdict(int)  # of reads and of writes

    def by_event(self, npu: Npu, ports: Ports[PortTiming]) -> dict[str, int]:
        events = {
            "NPU_ACTIVE": self.npu_active,
            "MAC_ACTIVE": self.mac_active,
            "AO_ACTIVE": self.output_active,
            "WD_ACTIVE": self.decoder_active,
        }
        for number, (port, traffic) in enumerate(ports.items()):
            name = port.upper() if npu.is_u85 else f"AXI{number}"
            events[f"{name}_RD_TRANS_ACCEPTED"] = self.bursts[port, False]
            events[f"{name}_RD_DATA_BEAT_RECEIVED"] = traffic.read_beats
            events[f"{name}_WR_TRANS_ACCEPTED"] = self.bursts[port, True]
            events[f"{name}_WR_DATA_BEAT_WRITTEN"] = traffic.write_beats
        return events
