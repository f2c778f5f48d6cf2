import json
from dataclasses import asdict

import numpy as np
import pytest

import npusim
from npusim.study.result import Result, Run, read_result


def test_a_result_survives_saving(example_for, tmp_path):
    result = Result.of(npusim.Simulator(example_for()).time())
    (tmp_path / "result.json").write_text("\ufeff" + result.to_json(), "utf-8")
    assert read_result(tmp_path / "result.json") == result
    assert max(layer.sram_bytes for layer in result.layers) == result.memory["sram"].peak
    assert sum(layer.ports.ext.read_beats for layer in result.layers) == result.ports.ext.read_beats


def test_a_result_quotes_the_blind_score(example_for):
    saved = json.loads(Result.of(npusim.Simulator(example_for()).time()).to_json())
    assert "blind score" in saved["blind_score"] and "4.1%" in saved["blind_score"]


def test_a_layer_is_plain_data(example_for):
    layer = npusim.Simulator(example_for()).time().layers[0]
    assert json.loads(json.dumps(asdict(layer)))["ports"]["sram"]["writes"] == layer.ports.sram.writes != {}


def test_digests_follow_values_alone(example_for):
    def digest(x):
        return Run.of(example_for(), [x], []).inputs[0].sha256

    (x,) = npusim.random_inputs(example_for())
    assert digest(x) == digest(np.asfortranarray(x[0])) != digest(x[:, ::-1])
    assert digest(np.stack([x, x])) == digest(np.concatenate([x, x])) != digest(x)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"schema_version": 3}', "needs a later npusim"), ("{}", "not a result"), ("[1", "not a result")],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(npusim.FormatError, match=message):
        read_result(tmp_path / "other.json")
