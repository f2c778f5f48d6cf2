"""A damaged file loads, or is refused with one of npusim's errors. Set NPUSIM_MUTANTS for a long run."""

import os
import random

import pytest

import npusim
from tests.formats.containers import c_source, delegate_blob, delegated

MUTANTS = int(os.environ.get("NPUSIM_MUTANTS", 120))


def mutate(data, generator):
    mutant = bytearray(data)
    if generator.random() < 0.1:
        return mutant[: generator.randrange(len(mutant))]
    for _ in range(generator.randint(1, 4)):
        at = generator.randrange(len(mutant))
        mutant[at] = generator.choice([0, 0x7F, 0xFF, mutant[at] ^ 1 << generator.randrange(8)])
    return mutant


def original(kind, subject):
    raw = subject.build("--output-format", "raw").model
    pte, *sides = delegated(subject, delegate_blob(raw))
    payload = npusim.load(subject.source, "ethos-u55-128").streams[0].payload
    return {
        "tflite": subject.build().model,
        "separate": subject.build("--cop-format", "COP2", "--separate-io-regions").model,
        "npz": raw,
        "pte": pte.pack(*sides, in_segments=True),
        "payload": payload,
        "array": c_source(payload).encode(),
    }[kind]


@pytest.mark.parametrize("kind", ["tflite", "separate", "npz", "pte", "payload", "array"])
def test_damaged_models(subject, write, kind):
    data, generator, refused = original(kind, subject), random.Random(kind), 0
    for _ in range(MUTANTS):
        try:
            npusim.load(write(mutate(data, generator)))
        except npusim.NpusimError:
            refused += 1
    assert refused


@pytest.mark.filterwarnings("ignore:the layers of")
def test_a_damaged_database_never_stops_a_model(subject, write):
    build, generator = subject.build(), random.Random(0)
    path = write(build.model, "net_vela.tflite")
    for _ in range(MUTANTS):
        write(mutate(build.database, generator), "net_debug.xml")
        assert npusim.load(path).streams
