"""The published cycle measurements, as programs and systems that the cycle model can time.

They are by the authors of Kwon-GiHwan/mps4_prototyping_board and of Arm's ML Embedded Evaluation Kit.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import npusim
from benchmarks.measure import ROOT
from npusim.hardware.npu import find_npu
from npusim.hardware.system import resolve_system
from npusim.timing import simulate
from npusim.timing.constants import Fitted, core_name

CYCLES = ROOT.parent / "shared" / "cycles"
FOLDS = Path(__file__).with_name("left_out.json")  # the constants of each fit that left a network out
SLACK = 1100  # cycles by which a total, which spans the driver's call, can exceed the active cycles

_ADAPTER_KEYS = {
    "maxr": "max_reads",
    "maxw": "max_writes",
    "rlatency": "read_latency",
    "wlatency": "write_latency",
    "pulse_on": "pulse_on",
    "pulse_off": "pulse_off",
}
_load = cache(npusim.load)


@dataclass(frozen=True, eq=False)
class Record:
    fields: dict

    def __getitem__(self, key):
        return self.fields[key]

    def __repr__(self):
        return self["id"]

    @property
    def npu(self):
        return find_npu(self["npu"])

    @property
    def kind(self):
        """`network` is only for the FVP's runs of the very files that we have."""
        if self["group"] == "network" and self["platform"] == "fvp" and not self["is_measured_file"]:
            return "rebuilt network"
        return ("FPGA " if self["platform"] == "fpga" else "") + self["group"].removesuffix("_zero_latency")

    @cached_property
    def system(self):
        settings = {}
        for port, adapter in self["timing_adapter"].items():
            settings |= {f"{port}.{ours}": adapter[theirs] for theirs, ours in _ADAPTER_KEYS.items()}
            period = adapter["pulse_on"] + adapter["pulse_off"]
            settings[f"{port}.bandwidth"] = adapter["bwcap"] * self.npu.timing.bus_bytes / period
        return resolve_system(self.npu, None, self["memory_mode"], settings)

    @property
    def cycles(self):
        """The least and the most active cycles that agree with the measurement, if there is one."""
        if active := self["measured"].get("active_cycles"):
            return active, active
        total = self["measured"].get("total_cycles")
        return total and (total - SLACK, total)

    def time(self, fitted=None):
        return simulate(_load(CYCLES / self["file"]), self.system, fitted)

    def time_left_out(self):
        """With the constants of the fit that saw no run of this network."""
        return self.time(Fitted(**json.loads(FOLDS.read_text())[self["network"]][core_name(self.npu)]))

    def error(self, cycles):
        """As a signed share of the measurement."""
        least, most = self.cycles
        return cycles / min(max(cycles, least), most) - 1

    @property
    def vela_error(self):
        """Of whichever of Vela's two estimates is the better for this run."""
        return min((self.error(self["vela"][key]) for key in ("total_cycles", "npu_cycles")), key=abs)


@cache
def all_records():
    return [Record(fields) for fields in json.loads((CYCLES / "measurements.json").read_text())]


def timed_records(*kinds):
    return [record for record in all_records() if record.cycles and (not kinds or record.kind in kinds)]
