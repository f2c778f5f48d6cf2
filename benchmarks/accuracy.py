"""The cycle model's errors beside Vela's, and a plot of predicted against measured cycles.

`python -m benchmarks.accuracy [PLOT.png]`
"""

import sys
from functools import cache

import numpy as np

from benchmarks.measure import ROOT, print_table
from benchmarks.measurements import (
    SHORTEST_RUN,
    all_records,
    layered_records,
    measured_networks,
    timed_records,
)
from npusim.hardware.npu import PORTS, Family

UNIT_COUNTERS = "MAC_ACTIVE", "AO_ACTIVE", "WD_ACTIVE"


@cache
def left_out_error(record):
    """With the constants of the fit that saw nothing of its network."""
    return record.error(record.time(record.left_out).cycles)


def window_errors():
    windows = np.concatenate([record.windows(record.left_out) for record in layered_records()])
    return windows[:, 1] / windows[:, 0] - 1


def counter_errors(counter):
    measured = {record: record["measured"].get(f"{counter.lower()}_cycles") for record in all_records()}
    return [record.time().counters[counter] / cycles - 1 for record, cycles in measured.items() if cycles]


def beat_errors(record):
    """Predicted less measured, for each beat counter that was published."""
    ports, measured = record.time().ports, record["measured"]
    counters = [(port, side) for port in PORTS for side in ("read_beats", "write_beats")]
    return [
        getattr(ports[p], side) - measured[key] for p, side in counters if (key := f"{p}_{side}") in measured
    ]


def spread(errors):
    """The median size, the size that nine in ten stay within, and the worst."""
    return np.percentile(np.abs(list(errors)), [50, 90, 100])


def estimated(records):
    return [record for record in records if record.vela_error is not None]


def groups():
    networks, operators = measured_networks(), timed_records("operator")
    found = {
        f"{family.name} networks, {'with' if adapters else 'without'} adapters": [
            record for record in networks if (record.npu.family, record.has_adapters) == (family, adapters)
        ]
        for family in Family
        for adapters in (True, False)
    }
    others = [record for record in timed_records() if record.kind != "operator"]
    long = [record for record in others if record.cycles[1] >= SHORTEST_RUN]
    return found | {
        "Networks that had to be rebuilt": [record for record in long if record.kind == "rebuilt network"],
        "Memory sweeps": [record for record in long if record.kind == "sweep"],
        f"Runs of networks under {SHORTEST_RUN:,} cycles": [
            record for record in others if record not in long
        ],
        "U85 operators, FVP": [record for record in operators if record["platform"] == "fvp"],
        "U85 operators, FPGA": [record for record in operators if record["platform"] == "fpga"],
    }


def plot(path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    absolute, relative = figure.subplots(1, 2)

    def draw(records, error, **style):
        measured, errors = np.transpose([(record.cycles[1], error(record)) for record in records])
        absolute.scatter(measured, measured * (1 + errors), s=16, **style)
        relative.scatter(measured, 100 * errors, s=16, **style)

    relative.axhspan(-2, 2, color="#dddddd")
    vela = {"marker": "x", "color": "#999999", "linewidths": 0.8, "label": "Vela's better estimate"}
    draw(estimated(timed_records()), lambda record: record.vela_error, **vela)
    for title, kinds, marker, colour in (
        ("Single operators", ["operator"], "^", "#009e73"),
        ("Memory sweeps", ["sweep"], "s", "#e69f00"),
        ("Networks", ["network", "rebuilt network"], "o", "#0072b2"),
    ):
        draw(timed_records(*kinds), left_out_error, marker=marker, color=colour, label=title)
    absolute.axline((1e3, 1e3), (1e7, 1e7), color="black", linewidth=0.6, zorder=0)
    absolute.set(xscale="log", yscale="log", xlabel="Measured cycles", ylabel="Predicted cycles, left out")
    relative.set(xscale="log", xlabel="Measured cycles")
    relative.set(ylim=(-60, 60), ylabel="Error, % (cut at 60; the band is 2)")
    absolute.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main(path=ROOT / "docs" / "accuracy.png"):
    def row(title, errors, velas=()):
        beside = [f"{size:.1%}" for size in spread(velas)[::2]] if velas else ["", ""]
        return [title, str(len(errors)), *(f"{size:.1%}" for size in spread(errors)), *beside]

    header = ["Count", "Median", "Nine in ten", "Worst"]
    rows = [
        row(title, [*map(left_out_error, records)], [r.vela_error for r in estimated(records)])
        for title, records in groups().items()
    ]
    rows.append(row("U85 per-layer windows", window_errors()))
    print_table("Cycles, left out", ["Runs", *header, "Vela's median", "Vela's worst"], rows)
    rows = [row(counter, counter_errors(counter))[:-2] for counter in UNIT_COUNTERS]
    print_table("The units' counters", ["Counter", *header], rows)

    misses = [miss for record in all_records() if not record.is_stand_in for miss in beat_errors(record)]
    print_table("Beat counters", ["Beat counters", "Exact"], [[str(len(misses)), str(misses.count(0))]])
    plot(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
