"""One mutant's way through npusim, and how far it got."""

from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

import numpy as np
import typer

from npusim import NpusimError, Simulator
from npusim.checks import result as checks
from npusim.cli.inspection import check, disasm, info
from npusim.cli.options import Target
from npusim.cli.results import Results
from npusim.cli.run import Data, run
from npusim.cli.time import time
from npusim.runtime.inputs import random_inputs

STAGES = ("read", "decoded", "timed", "ran", "clean")
PRINTED = 0.04  # the share that also goes through a whole command, which costs ten times as much
DRAWN = 0.0005  # and through the report page, a thousand times
MOST_STEPS = 24


class Trial:
    def __init__(self, random, seeds, folder):
        self.random, self.seeds, self.folder = random, seeds, folder
        self.reached = []

    def seed(self, kind):
        return self.random.choice(self.seeds.files[kind])

    def write(self, name, content):
        (self.folder / name).write_bytes(content)
        return self.folder / name

    @contextmanager
    def stage(self, name):
        """npusim may refuse this stage, and still be asked for the next."""
        with suppress(NpusimError):
            yield
            self.reached.append(name)

    def model(self, path, **options):
        """Do all that can be done with a model."""
        target = Target(**options)
        program, system = target.open(path)
        self.reached.append("read")
        if self.random.random() < PRINTED:
            self._command(path, target)
        for stream in program.streams:
            _ = stream.operations
        self.reached.append("decoded")
        is_clean = not checks.check(program, system).findings
        with self.stage("timed"):
            Simulator(program, system).time()
        simulator, inputs = Simulator(program, system, check=is_clean), random_inputs(program)
        outputs = simulator.run(inputs)
        self.reached.append("ran")
        if is_clean:
            self.reached.append("clean")
        if self.random.random() < 0.2:
            self._step(simulator, inputs, outputs if is_clean else None)

    def _step(self, simulator, inputs, expected):
        """Where `check` finds nothing, block after block must give what the merged run gave."""
        simulator.reset()
        steps = list(islice(simulator.steps(inputs), MOST_STEPS))
        if expected and len(steps) < MOST_STEPS:
            for actual, wanted in zip(simulator.outputs(), expected, strict=True):
                np.testing.assert_array_equal(actual, wanted, "stepping and running differ")

    def _command(self, path, target):
        out = self.folder / "out"
        page = out.with_suffix(".html") if self.random.random() < DRAWN / PRINTED else None
        results = Results(out.with_suffix(".json"), out.with_suffix(".csv"), page, out.with_suffix(".trace"))
        commands = (
            info,
            disasm,
            partial(check, json_file=results.json_file, whole_map=True),
            partial(time, results=results),
            partial(
                run,
                results=results,
                data=Data(),
                output=out.with_suffix(".npz"),
                check=self.random.random() < 0.5,
            ),
        )
        with suppress(NpusimError, typer.Exit):
            self.random.choice(commands)(path, target)
