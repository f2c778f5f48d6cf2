"""The fuzzer must still fit the code that it calls, without waiting for a long run to show that."""

import random
from itertools import count, islice

import pytest

from tests.fuzz.kinds import KINDS, attempt, kind_of
from tests.fuzz.seeds import make_seeds
from tests.fuzz.trial import Trial


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    return make_seeds(folder), folder


def test_some_mutant_of_each_kind_is_read(home):
    seeds, folder = home
    (folder / "cases").mkdir()
    for kind in KINDS:
        cases = islice((case for case in count() if kind_of(case) == kind), 200)
        assert any(attempt(case, seeds, folder / "cases") for case in cases), f"no {kind} could be read"


def test_a_sound_model_goes_through_every_command(home, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.fuzz.trial.PRINTED", 1)
    for number in range(16):
        trial = Trial(random.Random(number), home[0], tmp_path)
        trial.model(trial.write("model", trial.seeds.files["tflite"][0]))
        assert trial.reached[-1] == "clean"
    assert (tmp_path / "out.npz").exists() and (tmp_path / "out.csv").exists()
