"""The published cycle measurements, as programs and systems that the cycle model can time.

They are by the authors of Kwon-GiHwan/mps4_prototyping_board, of Arm's ML Embedded Evaluation Kit, and of
Himax's examples.
"""

import json
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

import npusim
from benchmarks.measure import ROOT
from npusim.hardware.npu import find_npu
from npusim.hardware.system import resolve_system
from npusim.operations import Kernel
from npusim.timing import simulate, time_stream
from npusim.timing.constants import from_sets

CYCLES = ROOT.parent / "shared" / "cycles"
FOLDS = Path(__file__).with_name("left_out.json")  # the constants of each fit that left a network out
SLACK = 1100  # cycles by which a total, which spans the driver's call, can exceed the active cycles
SHORTEST_RUN = 20_000  # cycles; where an adapter's pause falls moves a shorter run by several percent
SHORTEST_WINDOW = 5_000  # cycles; the ends of a window are known only to a thousand

_ADAPTER_KEYS = {
    "maxr": "max_reads",
    "maxw": "max_writes",
    "rlatency": "read_latency",
    "wlatency": "write_latency",
    "pulse_on": "pulse_on",
    "pulse_off": "pulse_off",
}
# A network is left out together with its relatives, and with the operators that were cut from any of them.
_RELATIVES = {
    "ad": r"^ad_|_ad_",
    "kws": r"kws",
    "mobilenet": r"mobilenet",
    "rnnoise": r"rnnoise",
    "small keyword spotters": r"^(dnn|cnn)_s",
    "vww4": r"vww4",
    "wav2letter": r"wav2letter",
    "yolo": r"yolo",
}


@cache
def _load(file, regions):
    return npusim.load(
        CYCLES / file, regions={n: s if isinstance(s, int) else CYCLES / s for n, s in regions}
    )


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
    def program(self):
        return _load(self["file"], tuple(self.fields.get("regions", {}).items()))

    @property
    def kind(self):
        """`network` is only for runs of the very files that we have."""
        if self["group"].startswith("operator"):
            return "operator"
        if self["group"] == "memory_sweep":
            return "sweep"
        return "network" if self["is_measured_file"] else "rebuilt network"

    @cached_property
    def kin(self):
        """The networks that it is left out with, or None for an operator that belongs to none."""
        return next(
            (name for name, pattern in _RELATIVES.items() if re.search(pattern, self["network"])), None
        )

    @property
    def is_stand_in(self):
        """Whether its weights are random ones, of about the size of those that were measured."""
        return self.fields.get("identity", "").startswith("stand-in")

    @property
    def has_adapters(self):
        return any(adapter["rlatency"] for adapter in self["timing_adapter"].values())

    @cached_property
    def system(self):
        settings = {}
        for port, adapter in self["timing_adapter"].items():
            settings |= {f"{port}.{ours}": adapter[theirs] for theirs, ours in _ADAPTER_KEYS.items()}
            period = adapter["pulse_on"] + adapter["pulse_off"]
            settings[f"{port}.bandwidth"] = period and adapter["bwcap"] * self.npu.timing.bus_bytes / period
        return resolve_system(self.npu, None, self["memory_mode"], settings)

    @property
    def cycles(self):
        """The least and the most active cycles that agree with the measurement, if there is one."""
        if active := self["measured"].get("active_cycles"):
            return active, active
        total = self["measured"].get("total_cycles")
        return total and (total - SLACK, total)

    def time(self, fitted=None):
        return simulate(self.program, self.system, fitted)

    @property
    def left_out(self):
        """The constants of the fit that saw nothing of its network; None if it has none."""
        return self.kin and from_sets(_folds()[self.kin], self.npu)

    def error(self, cycles):
        """As a signed share of the measurement."""
        least, most = self.cycles
        return cycles / min(max(cycles, least), most) - 1

    @property
    def vela_error(self):
        """Of whichever of Vela's two estimates is the better for this run; None if it has none."""
        estimates = (cycles for key, cycles in (self["vela"] or {}).items() if key.endswith("_cycles"))
        return min(map(self.error, estimates), key=abs, default=None)

    def windows(self, fitted=None):
        """The measured and the predicted cycles of each long enough stretch between two interrupts."""
        (stream,) = self.program.streams
        decoded, system = stream.decoded, self.system
        memories = {n: system.home(extent.buffer.purpose.area) for n, extent in stream.regions.items()}
        finished = time_stream(decoded, memories, system.home("constants"), fitted).tallies["finished"]
        is_kernel = [isinstance(decoded.templates[template], Kernel) for template in decoded.template_of]
        ends = np.maximum.accumulate(finished[:-1][is_kernel])  # the links of a chain end with its first
        lasts = np.cumsum([window["kernel_operations"] for window in self["layers"]]) - 1
        pairs = np.stack(
            [[w["total_cycles"] for w in self["layers"]], np.diff(ends[lasts], prepend=0)], axis=1
        )
        return pairs[pairs[:, 0] >= SHORTEST_WINDOW]


@cache
def _folds():
    return json.loads(FOLDS.read_text())


@cache
def all_records(*files):
    names = files or ("measurements.json", "measurements_more.json")
    return [Record(fields) for name in names for fields in json.loads((CYCLES / name).read_text())]


@cache
def timed_records(*kinds):
    """Each run once, though several records can describe it. Active cycles are preferred to a total."""
    runs = {}
    for record in sorted(all_records(), key=lambda record: "active_cycles" not in record["measured"]):
        if record.cycles and (not kinds or record.kind in kinds):
            runs.setdefault((record["file"], record.system, record["platform"]), record)
    return list(runs.values())


def measured_networks():
    """The runs that the left-out errors are quoted for."""
    return [record for record in timed_records("network") if record.cycles[1] >= SHORTEST_RUN]


def layered_records():
    return [record for record in all_records() if "layers" in record.fields]
