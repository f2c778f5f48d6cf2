"""The kinds of case. Each makes one mutant and hands it to npusim."""

import json
import random
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from unittest.mock import patch

import numpy as np

import npusim
from npusim import isa
from npusim.cli.files import is_data_set, read_inputs
from npusim.formats.torch_names import torch_layers
from npusim.formats.tosa import TosaGraph
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.hardware.board import find_board
from npusim.hardware.npu import Family
from npusim.hardware.system import resolve_system
from npusim.isa.limits import LIMITS
from npusim.program import DelegateSource, Stream
from npusim.report.compare import comparison_json, show_comparison
from npusim.report.verify import show_verification, verification_json
from npusim.study.compare import compare
from npusim.study.result import Result, read_result
from npusim.study.sweep import read_study
from npusim.study.sweep.plan import plan
from npusim.study.verify import verify
from npusim.study.verify.tosa import TosaOracle
from npusim.timing.cpu import cpu_cycles
from npusim.weights.codec import decode_weights
from npusim.weights.scales import decode_scales
from tests.fuzz import firmware, mutations
from tests.fuzz.seeds import U85
from tests.fuzz.trial import PRINTED, Trial

AT_FULL_LIMITS = 0.1  # the share of command mutants


def container(trial, kind, *mutators):
    mutant = trial.random.choice(mutators)(trial.random, trial.seed(kind))
    trial.model(trial.write("model", mutant))


def verified(trial):
    program = npusim.load(trial.write("model", mutations.binary(trial.random, trial.seed("tflite"))))
    trial.reached.append("read")
    verification = verify(trial.folder.parent / "plain.tflite", program, samples=1)
    trial.reached.append("ran")
    verification_json(verification)
    show_verification(verification, None)


def payload(trial):
    mutant = mutations.binary(trial.random, trial.seed("payload"))
    constants = trial.write("constants", trial.seeds.files["constants"][0])
    trial.model(trial.write("model", mutant), regions=[f"0={constants}"], inputs_at=["1:0:1x4x4x3"])


def commands(trial, family):
    random = trial.random
    npu, sequence, constants, sizes = random.choice(trial.seeds.excerpts[family])
    if random.random() < 0.1:  # operations that were never meant to meet
        sequence = (
            sequence + random.choice([e for e in trial.seeds.excerpts[family] if e.npu == npu]).commands
        )
    stream = Stream(npu, mutations.commands(random, sequence, isa.command_set(npu)), {}, (), ())
    regions = [f"0={trial.write('constants', constants)}"]
    if random.random() < 0.7:  # otherwise they grow to whatever the stream reaches
        noise = np.random.default_rng(random.getrandbits(32))
        for region, size in sizes.items():
            # Small words are valid indices.
            words = noise.integers(0, random.choice((3, 2**32)), size // 4 + 1024, np.uint32)
            regions.append(f"{region}={trial.write(f'region{region}', words.tobytes())}")
    path, outputs = trial.write("model", stream.payload), [f"1:0:{sizes[1]}:int8"]
    with nullcontext() if random.random() < AT_FULL_LIMITS else _lower_limits():
        trial.model(path, npu=npu.name, regions=regions, outputs_at=outputs)


@contextmanager
def _lower_limits():
    """One mutant in a hundred rightly takes seconds, and those few would be nearly all of a run."""
    lower = LIMITS._replace(elements=2**20, area=2**17, jobs=2**11, work=2**26)
    with patch("npusim.isa.limits.LIMITS", lower), patch("npusim.core.lower.plan.MAX_LONE_BLOCKS", 128):
        yield


def weights(trial, fast):
    suitable = [seed for seed in trial.seeds.parameters if seed.kernel.weights.fast == fast]
    npu, kernel, streams, _ = trial.random.choice(suitable)
    decode_weights(kernel, npu, _one_damaged(trial.random, streams))
    trial.reached.append("read")


def scales(trial):
    _, kernel, _, streams = trial.random.choice(trial.seeds.parameters)
    decode_scales(kernel.output.records, kernel.shape.c, _one_damaged(trial.random, streams))
    trial.reached.append("read")


def _one_damaged(random, streams):
    streams, index = list(streams), random.randrange(len(streams))
    head = random.choice((32, len(streams[index])))  # where the header is, or all of it
    streams[index] = mutations.binary(random, streams[index][:head]) + streams[index][head:]
    return [np.frombuffer(stream, np.uint8) for stream in streams]


def database(trial):
    index = trial.random.randrange(len(trial.seeds.files["database"]))
    trial.write("named_debug.xml", mutations.text(trial.random, trial.seeds.files["database"][index]))
    trial.model(trial.write("named_vela.tflite", trial.seeds.files["tflite"][index]))


def system(trial, kind, name, suffix=""):
    path = trial.write(name, mutations.text(trial.random, trial.seed(kind)))
    resolve_system("ethos-u85-256", f"{path}{suffix}")
    trial.model(trial.write("model", trial.seed("tflite")), system=f"{path}{suffix}")


def board(trial):
    """The model is for a U55-128, so only a board that can have one goes further than being read."""
    path = trial.write("board.toml", mutations.text(trial.random, trial.seed("board")))
    find_board(path)
    trial.model(trial.write("model", trial.seeds.files["tflite"][0]), board=str(path))


def named_data(trial):
    weights = trial.write("weights", mutations.binary(trial.random, trial.seed("ptd")))
    trial.model(trial.write("model", trial.seed("named pte")), ptd=[weights])


def flash_image(trial):
    """Models behind a header, and perhaps behind one another."""
    models = [trial.seed(trial.random.choice(("tflite", "pte"))) for _ in range(trial.random.randint(1, 2))]
    image = b"".join([bytes(32), *models, b"\xff" * trial.random.choice((0, 5000))])
    path = trial.write("model", mutations.binary(trial.random, image))
    trial.model(path, array=trial.random.choice(("32", None)))


def tosa(trial):
    """As far as the layers and the excerpts that `verify` would hand to the reference model."""
    mutant = mutations.binary(trial.random, trial.seed("tosa"))
    layers = torch_layers(TosaGraph(mutant), b"", count())
    trial.reached.append("read")
    TosaOracle([DelegateSource("graph", mutant, layers)], "graph", U85).close()
    trial.reached.append("decoded")


def cpu_costs(trial):
    program = read_vela_tflite(mutations.binary(trial.random, trial.seed("source")), "", None)
    trial.reached.append("read")
    costs = [cpu_cycles(node, "cortex-m55") for node in program.nodes if not isinstance(node, Stream)]
    assert all(cost is None or cost > 0 for cost in costs)
    trial.reached.append("timed")


def study(trial):
    """As far as its points, which would each take a run of Vela."""
    content = b'models = ["../plain.tflite"]\n' + trial.seed("study")
    definition = read_study(trial.write("study.toml", mutations.text(trial.random, content)))
    trial.reached.append("read")
    definition.limits()
    plan(definition)
    trial.reached.append("decoded")


def result(trial):
    sound = trial.seed("result")
    sides = [read_result(trial.write("result.json", mutations.text(trial.random, sound)))]
    trial.reached.append("read")
    sides.insert(trial.random.randrange(2), Result.like(json.loads(sound)))
    comparison = compare(*sides, thresholds={"cycles": 1.5})
    comparison_json(comparison)
    if trial.random.random() < 10 * PRINTED:
        show_comparison(comparison, ("a", "b"), 20, None)


def inputs(trial, kind, *mutators):
    program = npusim.load(trial.write("model", trial.seeds.files["tflite"][0]))
    mutant = trial.random.choice(mutators)(trial.random, trial.seed(kind))
    arrays = read_inputs([trial.write(f"input.{kind}", mutant)], program)
    trial.reached.append("read")
    simulator = npusim.Simulator(program)
    (simulator.run_many if is_data_set(arrays, program.inputs) else simulator.run)(arrays)
    trial.reached.append("ran")


KINDS = {  # each with its share of the cases
    "U55 commands": (14, lambda trial: commands(trial, Family.U55)),
    "U65 commands": (8, lambda trial: commands(trial, Family.U65)),
    "U85 commands": (24, lambda trial: commands(trial, Family.U85)),
    "standard weights": (8, partial(weights, fast=False)),
    "fast weights": (3, partial(weights, fast=True)),
    "scale records": (1, scales),
    ".tflite": (9, lambda trial: container(trial, "tflite", mutations.binary)),
    ".tflite with CPU operators": (0.3, lambda trial: container(trial, "cpu", mutations.binary)),
    ".tflite to verify": (0.3, verified),
    ".npz": (5, lambda trial: container(trial, "npz", mutations.binary, *[mutations.archive] * 3)),
    ".pte": (5, lambda trial: container(trial, "pte", mutations.binary)),
    "bundled .pte": (1.5, lambda trial: container(trial, "bundle", mutations.binary)),
    ".ptd": (1, named_data),
    ".tosa": (3, tosa),
    "flash image": (2, flash_image),
    "CPU costs": (3, cpu_costs),
    "payload": (3, payload),
    "C array": (2, lambda trial: container(trial, "array", mutations.text)),
    "debug database": (2, database),
    "system TOML": (4, lambda trial: system(trial, "system", "system.toml")),
    "vela.ini": (2, lambda trial: system(trial, "ini", "vela.ini", ":npusim")),
    "board TOML": (3, board),
    "study": (4, study),
    "result JSON": (4, result),
    "ELF image": (3, firmware.image),
    "NPU registers": (3, firmware.registers),
    ".npy": (1.5, lambda trial: inputs(trial, "npy", mutations.binary, mutations.text)),
    ".bin": (0.2, lambda trial: inputs(trial, "bin", mutations.binary)),
}


def kind_of(case):
    (kind,) = random.Random(f"kind {case}").choices(list(KINDS), [share for share, _ in KINDS.values()])
    return kind


def attempt(case, seeds, folder):
    """Run a case, which its number alone decides. Gives the stages that it got through."""
    trial = Trial(random.Random(case), seeds, folder)
    with suppress(npusim.NpusimError):
        KINDS[kind_of(case)][1](trial)
    return trial.reached
