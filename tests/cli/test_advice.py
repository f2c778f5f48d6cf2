import json
import shlex
from math import inf
from pathlib import Path

import pytest

from npusim import Simulator, load
from npusim.report.advice_text import board_rows, footnote
from npusim.study.advice import Loss, LossKind, advise
from npusim.study.result import read_result
from tests.support.operators import Operators


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    model = Operators()
    x = model.conv(model.conv(model.input((1, 48, 48, 8)), 17, 3), 17, 3)
    return model.save(tmp_path_factory.mktemp("ragged") / "ragged.tflite", model.conv(x, 8, 3))


def test_advice_on_the_model_is_shown_and_saved(cli, ragged):
    status, out, _ = cli("time", ragged, "--npu", "u55-128", "--json", "out.json", "--report", "out.html")
    first = read_result("out.json").losses[0]
    assert status == 0 and first.kind is LossKind.DEPTH
    for text in out, Path("out.html").read_text():
        assert f"{first.cycles:,} cycles" in text and "upper bound" in text and "17 channels leave" in text


def test_what_is_not_timed_is_never_cut_off(cli, ragged, monkeypatch):
    found = [Loss(LossKind.DEPTH, f"Timed {n}", "Cut it", 1 / n, 1.0) for n in range(2, 6)]
    found.append(Loss(LossKind.CPU, "Untimed", "Move it"))
    monkeypatch.setattr("npusim.report.advice.losses", lambda *_, **__: found)
    out = cli("time", ragged, "--npu", "u55-128").out
    assert "Timed 4" in out and "Timed 5" not in out and "Untimed" in out


def test_a_smaller_build_that_still_overflows_comes_first_and_says_so(example):
    program = load(example, "ethos-u55-128")
    advice = advise(Simulator(program, program.system(overrides={"sram.size": "8KB"})).time(), example)
    first = board_rows(advice)[0]
    assert first.options == advice.leanest.options and first.text.endswith("It still does not fit.")


def test_every_change_that_was_tried_is_accounted_for(example):
    advice = advise(Simulator(load(example, board="himax-we2")).time(), example)
    unlisted = [trial for trial in advice.pointless if trial is not advice.leanest]
    assert any(trial.saving < 0 for trial in unlisted)
    assert all(trial.change in footnote(advice) for trial in unlisted)


def test_by_default_nothing_more_is_simulated(cli, ragged, monkeypatch):
    monkeypatch.delattr("npusim.study.advice.trials.simulate")
    assert "17 channels" in cli("time", ragged, "--npu", "u55-128").out


@pytest.mark.parametrize(
    "command",
    [
        "COMPILED",
        "SOURCE --npu u55-128 --set ext.bandwidth=0.1",
        "SOURCE --npu u55-128 --vela='--optimise Size' --set sram.size=256KB",
        "SOURCE --npu u65-256 --vela='--arena-cache-size 16384'",
        "SOURCE --npu u85-512 --set sram.size=128KB",
        "EXAMPLE --npu u55-128 --set sram.size=96KB",
        "EXAMPLE --board alif-e7-hp --place constants=mram",
        "COMPILED --board alif-e7-he --place constants=mram",
    ],
)
def test_each_row_s_options_give_its_cycles(cli, ragged, example, compiled, command):
    models = {"SOURCE": ragged, "EXAMPLE": example, "COMPILED": compiled}
    words = [models.get(word, word) for word in shlex.split(command)]
    trials = json.loads(cli("time", *words, "--advice", "--json", "-").out)["trials"]
    assert any(not trial["needs_hardware"] for trial in trials)
    for trial in trials:
        again = cli("time", *words, *shlex.split(" ".join(trial["options"])), "--json", "-")
        result = json.loads(again.out)
        assert result["cycles"] == trial["cycles"], trial
        assert trial["needs_hardware"] or all(
            m["needed"] <= (m["size"] or inf) for m in result["memory"].values()
        )


def test_a_better_memory_mode_than_the_vendor_s(cli, example):
    command = "time", example, "--board", "renesas-ra8p1", "--place", "constants=ospi", "--json", "-"
    trials = {tuple(t["options"]): t for t in json.loads(cli(*command, "--advice").out)["trials"]}
    staged = trials["--memory-mode Shared_Sram",]
    assert staged["saving"] > 0.1
    assert json.loads(cli(*command, "--memory-mode", "Shared_Sram").out)["cycles"] == staged["cycles"]
    timing = Simulator(load(example, board="renesas-ra8p1", place={"constants": "ospi"})).time()
    assert staged["cycles"] in [trial.cycles for trial in advise(timing, example).worthwhile]


def test_a_build_that_fits_comes_first_if_the_model_does_not(cli, example):
    command = "time", example, "--npu", "u55-128", "--set", "sram.size=96KB"
    assert "These tensors make the peak in SRAM" in cli(*command).out
    rows = cli(*command, "--advice").out.partition("on this board")[2]
    assert "--arena-cache-size" in rows.partition("upper bound")[0]


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256"])
def test_options_for_the_same_binary_do_not_recompile_a_source_model(cli, example, example_for, npu):
    """A sweep advises so."""
    (trial,) = (t for t in advise(Simulator(example_for(npu)).time()).trials if not t.needs_hardware)
    again = cli("time", example, "--npu", npu, *" ".join(trial.options).split(), "--json", "-")
    assert json.loads(again.out)["cycles"] == trial.cycles
