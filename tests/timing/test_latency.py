"""Is the latency that of the whole inference, and do energy and a changed NPU follow from what is counted?"""

from itertools import pairwise

import pytest

import npusim
from npusim.errors import UsageError
from npusim.hardware.what_if import npu_keys, original_value
from npusim.report.timing_text import bottleneck, conditions, energy_text, latency_text
from npusim.study.compare import compare
from npusim.study.result import Result, read_result
from tests.support.operators import Operators

CPU = {"clock_mhz": 100, "cpu.core": "cortex-m55", "cpu.clock_mhz": 200, "cpu.driver_cycles": 1000}


@pytest.fixture
def mixed(compile_model, monkeypatch):
    """Two jobs around a GATHER, which a U55 lacks. Only an M55 has a cost for it: 50,000 cycles."""
    monkeypatch.setattr("npusim.timing.latency.cpu_cycles", lambda _, core: {"cortex-m55": 50_000}.get(core))
    model = Operators()
    x = model.conv(model.input((1, 8, 8, 8)), 8)
    return compile_model(model, model.conv(model.gather(x, model.integers((1, 3), 0, 7), axis=1), 8))


def _simulator(program, **changes):
    return npusim.Simulator(program, program.system(None, None, changes))


def _time(program, changes):
    return _simulator(program, **changes).time()


def test_the_parts_are_each_on_their_own_clock_and_take_turns(mixed):
    timing = _time(mixed, CPU)
    assert timing.latency == pytest.approx((timing.cycles / 100e3, 0.25, 0.01))
    assert [phase.kind for phase in timing.phases] == ["driver", "NPU", "CPU", "driver", "NPU"]
    assert all(a.end_ms == b.start_ms for a, b in pairwise(timing.phases))
    assert timing.phases[-1].end_ms == pytest.approx(timing.latency_ms) and not timing.untimed
    assert timing.cpu_operators[0].reason == "Vela has no such operator for the Ethos-U55"


def test_the_bottleneck_names_the_cpu_if_it_takes_much_of_the_time(mixed):
    assert bottleneck(_time(mixed, CPU)).startswith("CPU operators take")
    assert bottleneck(_time(mixed, CPU | {"cpu.clock_mhz": 100_000})).startswith("It is held back")


def test_a_cpu_that_nobody_chose_is_said(mixed, example_for):
    assert "a cortex-m55 for the CPU" in conditions(_time(mixed, {}))["assumed"]
    assert "CPU" not in conditions(_time(mixed, CPU))["assumed"]
    assert "CPU" not in conditions(_time(example_for(), {}))["assumed"]


def test_an_operator_with_no_cost_gives_a_lower_bound_that_meets_no_goal(mixed):
    assert latency_text(_time(mixed, {"cpu.core": "other"})).startswith("at least")
    sweep = npusim.sweep(mixed, {"cpu.core": "other,cortex-m55"}, goals="latency<1s", jobs=1, resume=False)
    assert [sweep.meets_goals(point) for point in sweep.points] == [False, True]


def test_work_that_moves_to_the_cpu_must_stay_within_the_latency(mixed, compile_model):
    model = Operators()
    whole = compile_model(model, model.conv(model.input((1, 32, 32, 8)), 32, 3))
    for core, mhz, metrics in (
        ("cortex-m55", 10, ["latency"]),
        ("cortex-m55", 1e5, []),
        ("other", 1e5, ["cpu_operators"]),
    ):
        sides = (_simulator(each, **{"cpu.core": core, "cpu.clock_mhz": mhz}) for each in (whole, mixed))
        comparison = compare(*sides, thresholds={"cycles": 0}, outputs=False)
        assert [regression.metric for regression in comparison.regressions] == metrics


def test_a_baseline_without_cpu_costs_is_compared_on_what_it_has(mixed, tmp_path):
    (tmp_path / "old.json").write_text(Result.of(_time(mixed, {"cpu.core": "other"})).to_json())
    comparison = compare(read_result(tmp_path / "old.json"), _simulator(mixed), thresholds={"latency": 0})
    assert comparison.passed and comparison.a.latency_ms == comparison.b.latency_ms


def test_energy_is_the_counts_times_the_coefficients(mixed):
    assert _time(mixed, CPU).energy_uj is None
    given = {"energy.mac_pj": 2, "ext.read_pj": 30, "sram.write_pj": 5, "energy.npu_idle_mw": 4}
    timing = _time(mixed, CPU | given | {"energy.cpu_idle_mw": 0.5})
    picojoules = 2 * timing.macs + 30 * timing.ports.ext.read_bytes + 5 * timing.ports.sram.write_bytes
    assert timing.energy_uj == pytest.approx(picojoules / 1e6 + 4 * 0.26 + 0.5 * timing.latency.npu_ms)
    assert "gives no sram.read_pj, energy.npu_active_mw, energy.cpu_active_mw" in energy_text(timing)


def test_a_goal_on_energy_needs_coefficients(example_for):
    with pytest.raises(UsageError, match="coefficients"):
        npusim.sweep(example_for(), {"clock_mhz": "100,200"}, goals="energy<1mJ")
    limit = _time(example_for(), {}).macs * 1.5e-6
    sweep = npusim.sweep(example_for(), {"energy.mac_pj": "1,2"}, goals=f"energy<{limit}uJ", jobs=1)
    assert [sweep.meets_goals(point) for point in sweep.points] == [True, False]


def test_a_wider_bus_moves_fewer_beats_and_is_marked(example_for):
    real, wide = (
        _time(example_for(), changes) for changes in ({}, {"npu.bus_bytes": 16, "sram.bandwidth": 16})
    )
    assert (
        2 * wide.ports.ext.reads["weights"] == real.ports.ext.reads["weights"] and wide.cycles < real.cycles
    )
    assert Result.of(wide).hypothetical and not Result.of(real).hypothetical
    assert sum(layer.ports.sram.read_bytes for layer in wide.layers) == wide.ports.sram.read_bytes


def test_a_faster_array_halves_its_active_cycles(example_for):
    real, fast = (_time(example_for(), changes).counters for changes in ({}, {"npu.mac_speed": 2}))
    assert fast["MAC_ACTIVE"] == pytest.approx(real["MAC_ACTIVE"] / 2, rel=0.01)
    assert _time(example_for(), {"npu.mac_speed": 2}).utilisation < _time(example_for(), {}).utilisation


def test_a_slower_decoder_takes_longer_in_proportion(example_for):
    slow, slower = (_time(example_for(), {"npu.decoder.speed": speed}).counters for speed in (0.5, 0.25))
    assert slower["WD_ACTIVE"] == pytest.approx(2 * slow["WD_ACTIVE"], rel=0.02)


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
def test_every_key_of_the_npu_can_be_set_to_its_own_value_or_its_least(example_for, npu):
    program = example_for(npu)
    real = _time(program, {})
    for key in npu_keys():
        if own := original_value(program.npu, key):
            assert _time(program, {key: own}).cycles == real.cycles, key
        least = {"npu.bus_bytes": 4, "npu.burst_bytes": 64}.get(key, 1)
        assert _time(program, {key: least}).macs == real.macs, key


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ext.bandwidth": 12}, "above the NPU's bus, 8, and so gains nothing"),
        ({"sram.bandwidth": 12}, "helps only while reads and writes overlap"),
        ({"sram.max_reads": 64}, "above the NPU's max_reads"),
        ({"npu.bus_bytes": 16}, "while ext.bandwidth is 1 and sram.bandwidth is 8"),
        ({"npu.ext.max_reads": 64}, "while ext.max_reads is 2"),
        ({"npu.ext.max_writes": 4}, "nothing is written through that port"),
        ({"ext.read_latency": 9, "memory_mode": "Sram_Only"}, "ext holds nothing"),
        ({"npu.decoder.fast_bytes": 64}, "has no such part"),
        ({"npu.ext.max_reads": 1, "memory_mode": "Sram_Only"}, "no data lies behind that port"),
    ],
)
def test_a_key_that_can_have_no_effect_says_so(example_for, changes, words):
    assert words in conditions(_time(example_for(), changes))["no effect"]
    assert "no effect" not in conditions(_time(example_for(), {"npu.sram.max_reads": 1}))


@pytest.mark.parametrize(
    "key_and_value", ["npu.bus_bytes=12", "npu.mac_speed=0", "npu.bus=8", "npu.output_speed=x"]
)
def test_an_impossible_npu_is_refused(key_and_value):
    key, value = key_and_value.split("=")
    with pytest.raises(UsageError, match=key):
        npusim.System().replace({key: value})
