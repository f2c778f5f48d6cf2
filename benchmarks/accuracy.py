"""The cycle model's errors beside Vela's, and a plot of predicted against measured cycles.

`python -m benchmarks.accuracy [PLOT.png]`
"""

import sys
from statistics import median

from benchmarks.measure import ROOT, print_table
from benchmarks.measurements import all_records, timed_records
from npusim.hardware.npu import PORTS, Family

OTHER_KINDS = {
    "memory_sweep": "Memory sweeps, FVP",
    "operator": "Single operators, FVP",
    "rebuilt network": "Networks from Vela 3, FVP (not fitted)",
    "FPGA network": "Networks, FPGA (not fitted)",
    "FPGA operator": "Single operators, FPGA (not fitted)",
}


def beat_errors(record, timing):
    """Predicted less measured, for each beat counter that was published."""
    counters = {
        f"{port}_{side}": getattr(timing.ports[port], side)
        for port in PORTS
        for side in ("read_beats", "write_beats")
    }
    return {
        name: beats - record["measured"][name]
        for name, beats in counters.items()
        if name in record["measured"]
    }


def summary(title, predictions):
    ours = [abs(record.error(cycles)) for record, cycles in predictions.items()]
    velas = [abs(record.vela_error) for record in predictions]
    return [title, str(len(ours)), *(f"{of(sizes):.1%}" for sizes in (ours, velas) for of in (median, max))]


def plot(groups, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    absolute, relative = figure.subplots(1, 2)
    records = [record for predictions in groups.values() for record in predictions]
    measured = [record.cycles[1] for record in records]
    relative.axhspan(-2, 2, color="#dddddd", label="within 2%")
    vela = {"marker": "x", "s": 14, "color": "#999999", "linewidths": 0.8, "label": "Vela's better estimate"}
    absolute.scatter(measured, [record.cycles[1] * (1 + record.vela_error) for record in records], **vela)
    relative.scatter(measured, [100 * record.vela_error for record in records], **vela)
    styles = zip(groups.items(), "os^D", ("#0072b2", "#e69f00", "#009e73", "#cc79a7"), strict=True)
    for (title, predictions), marker, colour in styles:
        style = {"marker": marker, "s": 18, "color": colour, "label": title}
        measured = [record.cycles[1] for record in predictions]
        absolute.scatter(measured, list(predictions.values()), **style)
        relative.scatter(
            measured, [100 * record.error(cycles) for record, cycles in predictions.items()], **style
        )
    absolute.axline((1e3, 1e3), (1e7, 1e7), color="black", linewidth=0.6, zorder=0)
    absolute.set(xscale="log", yscale="log", xlabel="Measured cycles", ylabel="Predicted cycles")
    relative.set(xscale="log", ylim=(-40, 40), xlabel="Measured cycles", ylabel="Error, % (cut at 40)")
    absolute.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main(path=ROOT / "docs" / "accuracy.png"):
    timings = {record: record.time() for record in all_records()}
    left_out = {record: record.time_left_out().cycles for record in timed_records("network")}

    def predicted(*kinds):
        return {record: timings[record].cycles for record in timed_records(*kinds)}

    rows = [
        summary(
            f"{family.name} networks, FVP, left out",
            {r: c for r, c in left_out.items() if r.npu.family is family},
        )
        for family in Family
    ]
    rows.append(summary("All networks, FVP, as shipped", predicted("network")))
    rows += [summary(title, predicted(kind)) for kind, title in OTHER_KINDS.items()]
    print_table(
        "Error in cycles", ["Runs", "Count", "Median", "Worst", "Vela's median", "Vela's worst"], rows
    )

    cells = {}
    for record, cycles in left_out.items():
        cells.setdefault(record["npu"], {})[record["network"]] = f"{record.error(cycles):+.1%}"
    names = list(next(iter(cells.values())))
    print_table(
        "Each network, left out", ["NPU", *names], [[npu, *map(row.get, names)] for npu, row in cells.items()]
    )

    misses = [miss for record, timing in timings.items() for miss in beat_errors(record, timing).values()]
    worst = max(map(abs, misses))
    print(f"\n{misses.count(0)} of {len(misses)} beat counters are exact; the worst is off by {worst}.")

    groups = {
        "Networks, FVP, each left out of the fit": left_out,
        "Memory sweeps, FVP": predicted("memory_sweep"),
        "Single operators, FVP": predicted("operator"),
        "Not fitted: FPGA and Vela 3": predicted("rebuilt network", "FPGA network", "FPGA operator"),
    }
    plot(groups, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
