"""Refit the cycle model's constants: `python -m benchmarks.fit`. It takes a few minutes.

Only the FVP's runs of the measured files and of single operators are fitted. Each constant is swept once,
which gives every record's response to it. The sum of the responses stands in for the simulator while the best
values are sought, and is corrected by real runs. The same is then done without each network in turn.
"""

import json
from dataclasses import asdict, fields, replace
from importlib.resources import files
from statistics import median

import numpy as np

from benchmarks.measurements import FOLDS, timed_records
from npusim.hardware.npu import Family
from npusim.timing.constants import Fitted, core_name

WEIGHTS = {"network": 1, "memory_sweep": 0.1, "operator": 0.02}  # the last two repeat few streams many times
PULL = 1.0  # the loss for moving a constant from the middle of its range to an end
SWEPT, SOUGHT, CORRECTIONS = 5, 41, 2


def errors(records, fitted):
    """In percent."""
    return np.array([100 * record.error(record.time(fitted).cycles) for record in records])


def loss(percent, weights):
    """Quadratic up to about 1%, then linear, so that no outlier rules."""
    return (np.sqrt(1 + percent**2) - 1) @ weights


def fit_phase():
    """Only runs that are shorter than the adapter's period can tell its phase. No network is among them."""
    records = [record for record in timed_records("operator") if record.cycles[1] < 5000]
    phases = np.arange(0, 1, 0.01)
    losses = [loss(errors(records, Fitted(phase=phase)), np.ones(len(records))) for phase in phases]
    return round(float(phases[np.argmin(losses)]), 2)


class CoreFit:
    """The constants of one core, and how the errors of its records respond to each."""

    def __init__(self, core, phase):
        self.records = [record for record in timed_records(*WEIGHTS) if core_name(record.npu) == core]
        self.guess = Fitted(phase=phase)
        self.base = errors(self.records, self.guess)
        self.values, self.responses = {}, {}
        for constant in fields(Fitted):
            name, bounds = constant.name, constant.metadata["bounds"]
            if name == "phase" or constant.metadata["only"] not in (None, core):
                continue
            swept = np.linspace(*bounds, SWEPT).tolist()
            changes = [
                errors(self.records, replace(self.guess, **{name: value})) - self.base for value in swept
            ]
            self.values[name] = np.linspace(*bounds, SOUGHT)
            curves = [np.interp(self.values[name], swept, curve) for curve in np.transpose(changes)]
            self.responses[name] = np.transpose(curves)

    def solve(self, left_out=None):
        weights = np.array([WEIGHTS[r.kind] * (r["network"] != left_out) for r in self.records])
        choice = {name: np.argmin(self._pull(name)) for name in self.values}
        predicted, candidates = self.base, []
        for _ in range(1 + CORRECTIONS):
            for name in [*self.values] * 20:
                trials = predicted + self.responses[name] - self.responses[name][choice[name]]
                choice[name] = np.argmin(loss(trials, weights) + self._pull(name))
                predicted = trials[choice[name]]
            fitted = replace(
                self.guess, **{name: round(float(self.values[name][i]), 3) for name, i in choice.items()}
            )
            predicted = errors(self.records, fitted)
            candidates.append((loss(predicted, weights), fitted))
        best = min(candidates, key=lambda candidate: candidate[0])[1]
        return {name: value for name, value in asdict(best).items() if name in (*self.values, "phase")}

    def _pull(self, name):
        values = self.values[name]
        return PULL * (2 * (values - getattr(self.guess, name)) / np.ptp(values)) ** 2


def main():
    phase, networks = fit_phase(), timed_records("network")
    fits = {core: CoreFit(core, phase) for core in ("U55", "U85")}
    names = sorted({record["network"] for record in networks})
    folds = {name: {core: fit.solve(name) for core, fit in fits.items()} for name in names}
    FOLDS.write_text(json.dumps(folds, indent=1) + "\n")

    tables = {f"constants.{core}": fit.solve() for core, fit in fits.items()}
    for family in Family:
        sizes = [abs(r.error(r.time_left_out().cycles)) for r in networks if r.npu.family is family]
        figures = {"runs": len(sizes), "median": round(median(sizes), 4), "worst": round(max(sizes), 4)}
        tables[f"error.{family.name}"] = figures
    text = "# Written by `python -m benchmarks.fit`. constants.py says what each constant means.\n"
    for title, table in tables.items():
        text += f"\n[{title}]\n" + "".join(f"{key} = {value:g}\n" for key, value in table.items())
    files("npusim.timing").joinpath("fitted.toml").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
