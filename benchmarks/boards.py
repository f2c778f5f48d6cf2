"""Each board's error against published runs on silicon, and the fit of its memories and driver to them.

`python -m benchmarks.boards` prints the errors. With `--fit` it first rewrites the fitted values and the
checks in configs/boards/, and the tables of docs/boards.md. The NPU's own constants are never touched.
"""

import json
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
from msgspec import structs

from benchmarks.measure import ROOT
from benchmarks.measurements import all_records
from npusim.hardware.board import BOARDS
from npusim.hardware.memory_system import BoardCheck
from npusim.report.boards import memories_text
from npusim.timing import simulate

DRIVER = "cpu.driver_cycles"
FEWEST_TICKS = 10  # of the publisher's timer; a shorter run is known too coarsely
PULL = 1e-3  # towards each key's first value, so that one which the runs cannot see stays there

_BOARDS = {
    "Alif Ensemble, HE core": "alif-e7-he",
    "Alif Ensemble E7, HP core": "alif-e7-hp",
    "Nuvoton NuMaker-M55M1": "nuvoton-m55m1",
    "Renesas EK-RA8P1": "renesas-ra8p1",
    "NXP i.MX 93": "nxp-imx93",
}
_PLACES = {  # of the constants and the arena, by what the record says
    "flash": ("flash", "sram"),
    "HyperRAM": ("hyperram", "sram"),
    "SRAM": ("sram", "sram"),
    "OSPI, with the arena in SDRAM": ("ospi", "dram"),
    "DRAM": ("dram", "dram"),
}
_DOUBTS = {  # by what the record says of itself
    "probably a later model": "The file is not the one that was measured",
    "clock is in doubt": "Its clock is in doubt, and its arena may be partly in HyperRAM",
    "CPU parts, which are not in the file": "Its time includes CPU operators that are not in the file",
    "camera and display running": "A camera and a display were sharing the memory",
    "Doubtful": "Its published command names another chip's delegate and the uncompiled file",
    "nothing to check it against": "Nothing shows that the rebuilt file is all that was timed",
}


def _around(first, low, high, step=1.05):
    """The first value, then a geometric series."""
    count = round(np.log(high / low) / np.log(step)) + 1
    return first, *(float(f"{value:.3g}") for value in np.geomspace(low, high, count))


_DRIVER_CYCLES = tuple(map(int, _around(2000, 500, 32_000, 1.1)))


@dataclass(frozen=True, eq=False)
class Calibration:
    """One board's runs on some of its memories, and the values that are tried for each key."""

    board: str
    memories: tuple[str, ...]
    what: str
    keys: dict = field(default_factory=dict)
    firmware: dict = field(
        default_factory=dict
    )  # what the measured firmware did unlike the board's usual one

    @property
    def records(self):
        mine = (record for record in all_records("silicon.json") if _BOARDS[record["board"]] == self.board)
        first = (r for r in mine if next(c for c in CALIBRATIONS if c.covers(r)) is self)
        return [record for record in first if not why_set_aside(record)]

    def covers(self, record):
        return _BOARDS[record["board"]] == self.board and {*_place(record)} <= {*self.memories}

    def error(self, record, values):
        """As a signed share of the measurement. Keys of memories that the run does not use are left out."""
        used = {key: value for key, value in values.items() if key.partition(".")[0] in _place(record)}
        timing = _time(record, tuple((used | self.firmware).items()))
        if active := record["measured"].get("active_cycles"):
            return timing.cycles / active - 1
        system, (npu_ms, cpu_ms, _) = timing.system, timing.latency
        driver_ms = (
            len(timing.program.streams) * values.get(DRIVER, system.cpu.driver_cycles) / system.cpu_mhz / 1e3
        )
        measured = record["measured"].get("wall_cycles") or record["measured"]["total_cycles"]
        return (npu_ms + cpu_ms + driver_ms) / (measured / record["clock_mhz"] / 1e3) - 1

    @cache  # noqa: B019, as there are only a few of these
    def _trials(self):
        """Every combination of values, its distance from the first, and its error on each run."""
        earlier = {}
        for other in CALIBRATIONS[: CALIBRATIONS.index(self)]:
            earlier |= other.fit() if other.board == self.board else {}
        combinations = [dict(zip(self.keys, values, strict=True)) for values in product(*self.keys.values())]
        distances = [
            sum(np.log(value / self.keys[key][0]) ** 2 for key, value in values.items())
            for values in combinations
        ]
        records = self.records
        errors = [[self.error(record, earlier | values) for record in records] for values in combinations]
        return combinations, PULL * np.array(distances), np.array(errors)

    def _best(self, left_out=None):
        _, distances, errors = self._trials()
        losses = np.log1p(errors) ** 2
        return int(
            np.argmin(distances + (losses if left_out is None else np.delete(losses, left_out, 1)).sum(1))
        )

    def fit(self):
        return self._trials()[0][self._best()]

    def left_out_errors(self):
        errors = self._trials()[2]
        return {record: errors[self._best(i), i] for i, record in enumerate(self.records)}

    def check(self):
        sizes = np.abs(list(self.left_out_errors().values()))
        how = "each left out of the fit in turn" if self.keys else "with nothing fitted to it"
        against = f"{len(sizes)} {self.what}, {how}"
        return BoardCheck(
            self.memories,
            against,
            round(float(np.median(sizes)), 3),
            round(float(sizes.max()), 3),
            tuple(sorted({_place(record)[1] for record in self.records})),
        )


CALIBRATIONS = (
    Calibration("alif-e7-he", ("sram", "mram"), "network's active cycles on silicon"),
    Calibration(
        "alif-e7-hp",
        ("sram", "mram"),
        "single layers on silicon",
        {
            "mram.max_reads": (2, 1),
            "mram.read_latency": (60, 20, 30, 40, 50, 70, 80),
            "mram.bandwidth": _around(0.968, 0.45, 1.1, 1.1),
            DRIVER: _DRIVER_CYCLES,
        },
        firmware={"mram.port": "sram"},
    ),
    Calibration(
        "nuvoton-m55m1",
        ("sram", "flash", "hyperram"),
        "networks on silicon",
        {
            "flash.bandwidth": _around(1, 0.8, 1.6, 1.03),
            "hyperram.bandwidth": _around(0.75, 0.5, 1, 1.03),
            DRIVER: _DRIVER_CYCLES,
        },
    ),
    Calibration("nxp-imx93", ("sram", "dram"), "network on silicon"),
    Calibration(
        "renesas-ra8p1",
        ("sram", "mram"),
        "runs of networks on silicon",
        {
            "mram.read_latency": (8, 16, 32, 64),  # another of Renesas's files says 8, and 4 bytes a cycle
            "mram.bandwidth": _around(4, 3, 5),
            "sram.bandwidth": _around(4, 3, 5),
            DRIVER: _DRIVER_CYCLES,
        },
    ),
    Calibration(
        "renesas-ra8p1",
        ("sram", "mram", "ospi", "dram"),
        "published times that contradict one another",
        {"ospi.bandwidth": _around(0.4, 0.25, 0.5, 1.2), "dram.bandwidth": _around(0.7, 0.25, 1, 1.2)},
    ),
)


def _place(record):
    return _PLACES.get(record.fields.get("constants_in"), ("mram", "sram"))


@cache
def _time(record, changes):
    constants, arena = _place(record)
    board = structs.replace(BOARDS[_BOARDS[record["board"]]], fitted={})
    board = board.changed({"place.constants": constants, "place.arena": arena, **dict(changes)})
    return simulate(record.program, board.system(record.npu))


def why_set_aside(record):
    """None for a run that is trusted."""
    measured, said = record["measured"], f"{record['note']} {record['identity']}"
    if doubt := next((doubt for words, doubt in _DOUBTS.items() if words in said), None):
        return doubt
    if "resolution_ms" in measured and measured["latency_ms"] < FEWEST_TICKS * measured["resolution_ms"]:
        return f"Its time is only {measured['latency_ms']} of its timer's ticks"
    return "It has a CPU operator with no cost" if _time(record, ()).untimed else None


def _fitted_tables(calibrations):
    lines = ["# The rest is written by `python -m benchmarks.boards --fit`; see docs/boards.md."]
    if fitted := {key: value for each in calibrations for key, value in each.fit().items()}:
        lines += ["[fitted]", *(f"{key} = {value}" for key, value in fitted.items()), ""]
    for check in (each.check() for each in calibrations):
        lines += [
            "[[checked]]",
            *(f"{key} = {json.dumps(getattr(check, key))}" for key in ("memories", "arenas", "against")),
        ]
        lines += [f"median = {check.median}", f"worst = {check.worst}", ""]
    return "\n".join(lines)


def _table(header, *rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def tables():
    """By the first cell of each, as docs/boards.md has them."""
    checks, runs = [], []
    for each in CALIBRATIONS:
        check = each.check()
        fitted = ", ".join(f"`{key}`" for key in each.keys) or "nothing"
        errors = f"{check.median:.1%}", f"{check.worst:.1%}"
        checks.append([f"`{each.board}`", ", ".join(check.memories), check.against, fitted, *errors])
        for record, error in each.left_out_errors().items():
            if record["group"] == "network":
                runs.append(
                    [record["network"], f"`{each.board}`", " and ".join(_place(record)), f"{error:+.1%}"]
                )
    aside = []
    for record in filter(why_set_aside, all_records("silicon.json")):
        mine = [each for each in CALIBRATIONS if each.board == _BOARDS[record["board"]]]
        error = mine[0].error(record, {key: value for each in mine for key, value in each.fit().items()})
        aside.append([record["network"], f"`{mine[0].board}`", why_set_aside(record), f"{error:+.0%}"])
    listed = []
    for board in BOARDS.values():
        system = board.system(board.npu())
        npus = board.npus[0] + " and others" * (len(board.npus) > 1)
        cpu = f"{board.cpu}, {system.cpu_mhz:g} MHz" if board.cpu != "other" else "untimed"
        listed.append([f"`{board}`", npus, f"{system.clock_mhz:g}", cpu, memories_text(system)])
    return {
        "Board": _table(["Board", "NPU", "MHz", "CPU", "Memories"], *listed),
        "Checked board": _table(
            ["Checked board", "Memories", "Against", "Fitted", "Median", "Worst"], *checks
        ),
        "Network": _table(["Network", "Board", "Constants and arena in", "Error"], *runs),
        "Set aside": _table(["Set aside", "Board", "Why", "Error"], *aside),
    }


def rewrite():
    for board in dict.fromkeys(each.board for each in CALIBRATIONS):
        stated = BOARDS.path(board).read_text().partition("\n# The rest is written")[0]
        mine = [each for each in CALIBRATIONS if each.board == board]
        BOARDS.path(board).write_text(f"{stated}\n{_fitted_tables(mine)}")
    page = ROOT / "docs" / "boards.md"
    for first, table in tables().items():
        page.write_text(re.sub(rf"(?m)^\| {first} \|.*\n(\|.*\n)*", table, page.read_text(), count=1))


if __name__ == "__main__":
    if "--fit" in sys.argv:
        rewrite()
    print("\n".join(tables().values()))
