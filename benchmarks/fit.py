"""Refit the cycle model's constants: `python -m benchmarks.fit`. It takes about six minutes.

The measured runs are timed with random constants. A smooth curve through each run's errors then stands in for
the simulator while the best values are sought, first over the whole ranges and then ever nearer to the best
so far. The curves also keep the fit from following the luck of where an adapter's pause falls. The same is
done without each network in turn, together with its relatives and its operators.
"""

import json
from collections import Counter
from dataclasses import fields
from importlib.resources import files

import numpy as np

from benchmarks.measurements import FOLDS, SHORTEST_RUN, layered_records, timed_records
from npusim.timing.constants import Fitted, core_name, from_sets

# What each kind of run counts for. The FPGA is slower than the FVP by up to 4%, and varies from run to run.
WEIGHTS = {
    "network": 1,
    "rebuilt network": 0.5,
    "sweep": 0.5,
    "operator": 0.06,
    "window": 0.1,
    "decoder": 0.02,
}
FPGA_WEIGHT = 0.5
MOST_ALIKE = {"sweep": 12, "window": 50}  # the runs of one network beyond so many add no weight
PULL = 1.0  # the loss for moving a constant from the middle of its range to an end
FIRST_SAMPLES, SAMPLES_EACH, RADII = 60, 5, (0.5, 0.3, 0.2)  # a radius is a share of half a range


def loss(percent):
    """Quadratic up to about 2%, then linear, so that no outlier rules."""
    return 4 * (np.sqrt(1 + (percent / 2) ** 2) - 1)


def compare(sets):
    """Each thing that was measured: its record, its kind and its error as a share."""
    for record in timed_records():
        timing = record.time(from_sets(sets, record.npu))
        yield record, record.kind, record.error(timing.cycles)
        if decoding := record["measured"].get("wd_active_cycles"):
            yield record, "decoder", timing.counters["WD_ACTIVE"] / decoding - 1
    for record in layered_records():
        for measured, predicted in record.windows(from_sets(sets, record.npu)):
            yield record, "window", predicted / measured - 1


class Fit:
    """A point has a coordinate from -1 to 1 for each value that is sought."""

    def __init__(self):
        self.sought = [(name, each) for each in fields(Fitted) for name in each.metadata["sets"]]
        self.low, self.high = np.transpose([each.metadata["bounds"] for _, each in self.sought])
        self.random = np.random.default_rng(0)
        self.points, self.errors = [], []
        self.rows = [(record, kind) for record, kind, _ in compare(self.sets(np.zeros(len(self.sought))))]

    def _values(self, point):
        return np.round(self.low + (np.clip(point, -1, 1) + 1) / 2 * (self.high - self.low)).astype(int)

    def sets(self, point):
        sets = {}
        for (name, constant), value in zip(self.sought, self._values(point).tolist(), strict=True):
            sets.setdefault(name, {})[constant.name] = value
        return sets

    def sample(self, point):
        self.points.append(2 * (self._values(point) - self.low) / (self.high - self.low) - 1)
        self.errors.append([100 * error for _, _, error in compare(self.sets(point))])

    def weights(self, left_out):
        alike = Counter((record.kin, kind) for record, kind in self.rows)
        return np.array(
            [
                WEIGHTS[kind]
                * min(MOST_ALIKE.get(kind, np.inf) / alike[record.kin, kind], 1)
                * (FPGA_WEIGHT if record["platform"] == "fpga" and kind != "operator" else 1)
                * (0.5 if "network" in kind and record.cycles[1] < SHORTEST_RUN else 1)
                * (left_out is None or record.kin != left_out)
                for record, kind in self.rows
            ]
        )

    def _parabolas(self, centre, radius):
        """For each row: its error at a point, and its slope and bend in each value, by the samples near."""
        offsets, size = np.array(self.points) - centre, len(centre)
        curves = np.zeros((1 + 2 * size, len(self.rows)))
        for core in "U55", "U85":
            own = np.array([name in ("all", core) for name, _ in self.sought])
            rows = np.array([core_name(record.npu) == core for record, _ in self.rows])
            terms = np.hstack([np.ones((len(offsets), 1)), offsets * own, offsets**2 * own])
            weighted = terms.T / (1 + (offsets[:, own] ** 2).mean(axis=1) / radius**2) ** 3
            squares = weighted @ terms + 1e-3 * np.eye(len(weighted))
            curves[:, rows] = np.linalg.solve(squares, weighted @ np.array(self.errors)[:, rows])
        return curves[0], curves[1 : 1 + size], curves[1 + size :]

    def improve(self, centre, radius, weights):
        """The best point near another, as the parabolas have it."""
        errors, slopes, bends = self._parabolas(centre, radius)
        move = np.zeros(len(centre))
        for index in [*range(len(centre))] * 30:
            steps = np.clip(centre[index] + np.linspace(-radius, radius, 21), -1, 1) - centre[index]
            trials = errors + np.outer(steps - move[index], slopes[index])
            trials += np.outer(steps**2 - move[index] ** 2, bends[index])
            best = np.argmin(loss(trials) @ weights + PULL * (centre[index] + steps) ** 2)
            errors, move[index] = trials[best], steps[best]
        return centre + move

    def solve(self):
        """The constants, by the network that was left out. None stands for the fit to all."""
        folds = {kin: self.weights(kin) for kin in [None, *sorted({r.kin for r, _ in self.rows} - {None})]}
        size = len(self.sought)
        for _ in range(FIRST_SAMPLES):
            self.sample(self.random.uniform(-1, 1, size))
        best = {kin: self.improve(np.zeros(size), 1, weights) for kin, weights in folds.items()}
        for radius in RADII:
            for point in best.values():
                for _ in range(SAMPLES_EACH):
                    self.sample(point + self.random.uniform(-radius, radius, size))
            best = {kin: self.improve(best[kin], radius, weights) for kin, weights in folds.items()}
        return {kin: self.sets(point) for kin, point in best.items()}


def main():
    folds = Fit().solve()
    text = "# Written by `python -m benchmarks.fit`. constants.py says what each constant means.\n"
    for title, values in folds.pop(None).items():
        text += f"\n[{title}]\n" + "".join(f"{name} = {value}\n" for name, value in values.items())
    files("npusim.timing").joinpath("fitted.toml").write_text(text)
    FOLDS.write_text(json.dumps(folds, indent=1) + "\n")
    print(text)


if __name__ == "__main__":
    main()
