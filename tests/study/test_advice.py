import pytest

import npusim
from npusim.hardware.system import resolve_system
from npusim.study.advice import advise
from npusim.timing import simulate


def test_advice_is_ranked_and_its_options_reproduce_it(example_for):
    system = resolve_system("ethos-u55-128", overrides={"ext.bandwidth": 0.1})
    timing = simulate(example_for(), system)
    advice = advise(timing)
    assert [trial.saving for trial in advice.trials] == sorted(
        (t.saving for t in advice.trials), reverse=True
    )
    for trial in advice.worthwhile:
        options = (option.replace("--place ", "--set place.") for option in trial.options)
        changes = dict(option[6:].split("=") for option in options if option.startswith("--set "))
        assert simulate(example_for(), system.replace(changes)).cycles == trial.cycles
        assert trial.saving == pytest.approx(1 - trial.cycles / timing.cycles)
    helps = {trial.change: trial for trial in advice.worthwhile}
    assert helps["twice the external memory bandwidth"].saving > 0.3
    assert helps["the weights in SRAM too"].extra_sram > 100_000
    assert min(t.saving for t in advice.worthwhile) >= 0.041 > max(t.saving for t in advice.pointless) > 0
    assert "half the SRAM latency" in [trial.change for trial in advice.pointless]


def test_a_source_model_is_compiled_in_other_ways_too(example, example_for):
    flags = ("--optimise", "Size")
    advice = advise(npusim.Simulator(example_for(vela_flags=flags)).time(), example, flags)
    builds = {trial.options[0]: trial.cycles for trial in advice.trials if trial.recompiled}
    assert len(builds) == 3
    assert builds["--npu ethos-u55-256"] == simulate(example_for("ethos-u55-256", vela_flags=flags)).cycles
    assert builds["--vela='--optimise Performance'"] == simulate(example_for()).cycles


def test_a_cache_that_is_too_small(example, example_for):
    flags = ("--arena-cache-size", "16384")
    timing = simulate(example_for("ethos-u65-256", vela_flags=flags))
    (trial,) = (t for t in advise(timing, example, flags).worthwhile if t.change == "twice the SRAM cache")
    assert 8192 < trial.extra_sram <= 16384


def changes(advice):
    return [trial.change for trial in advice.trials]


def test_a_change_that_the_system_has_no_room_for_is_no_advice(example, example_for):
    needed = npusim.check(example_for()).memory["sram"].needed
    for size, is_advised in ((needed, False), ("4MB", True)):
        timing = simulate(example_for(), resolve_system("u55-128", overrides={"sram.size": size}))
        for advice in (advise(timing), advise(timing, example)):
            assert ("the weights in SRAM too" in changes(advice)) == is_advised


def test_advice_follows_the_flags_that_count(example, example_for):
    flags = ("--optimise", "Size", "--optimise", "Performance", "--accelerator-config", "ethos-u55-128")
    advice = advise(npusim.Simulator(example_for(vela_flags=flags)).time(), example, flags)
    assert [trial.change for trial in advice.trials if trial.recompiled] == [
        "the weights in SRAM too",
        "compiling for size, not speed",
    ]
