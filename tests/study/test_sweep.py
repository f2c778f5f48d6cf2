import pickle
import shlex
import sys
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from itertools import product

import pytest

import npusim
from npusim.host import vela
from npusim.report.sweep_text import cautions
from npusim.study.sweep import measurement, runner

NPU = "ethos-u55-128"
LATENCIES = {"ext.read_latency": range(50, 1001, 50)}


@pytest.fixture(autouse=True)
def journals(tmp_path, monkeypatch):
    monkeypatch.setattr("npusim.study.sweep.journal.cache_dir", lambda: tmp_path)
    measurement._opened.cache_clear()
    return tmp_path / "sweeps"


@pytest.fixture
def compilations(monkeypatch):
    """The flags of each call for a build, whether or not Vela's cache had it."""
    calls, compile_model = [], vela.compile_model
    monkeypatch.setattr(vela, "compile_model", lambda *args: calls.append(args[3]) or compile_model(*args))
    return calls


def cycles(sweep):
    return [point.figures.cycles for point in sweep.points]


def test_each_distinct_build_is_compiled_once(example, example_for, compilations):
    vary = {"optimise": "performance,size", "ext.read_latency": "64:640:64"}
    result = npusim.sweep(example, vary, npu=NPU, jobs=1)
    assert len(compilations) == 2
    assert [(p.build, p.how) for p in result.points] == [
        (build, how) for build in (1, 2) for how in ["compiled", *["re-timed"] * 9]
    ]
    small = result.points[10]
    assert small.values == {"optimise": "Size", "ext.read_latency": 64} and "Size" in small.figures.vela_flags
    expected = npusim.Simulator(example_for(vela_flags=("--optimise", "Size"))).time()
    assert small.figures.cycles == small.timing().cycles == expected.cycles


def test_recompiling_tells_vela_of_each_system(example, compilations):
    result = npusim.sweep(example, {"ext.bandwidth": [0.125, 8]}, npu=NPU, recompile=True, jobs=1)
    assert [point.how for point in result.points] == ["compiled"] * 2 and len(compilations) == 2
    slow, fast = (point.case.build.configs[0].decode() for point in result.points)
    assert "OffChipFlash_clock_scale=0.015625" in slow and "OffChipFlash_clock_scale=1" in fast
    assert "system0.ini" in result.points[0].figures.vela_flags


def test_worker_processes_agree_with_one_thread(example_for):
    alone = npusim.sweep(example_for(), LATENCIES, jobs=1)
    assert cycles(npusim.sweep(example_for(), LATENCIES, jobs=2, resume=False)) == cycles(alone)
    assert cycles(alone)[0] < cycles(alone)[-1]


def test_it_resumes_after_an_interruption(example_for, journals):
    def interrupt(more, total):
        if more:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        npusim.sweep(example_for(), LATENCIES, jobs=1, progress=interrupt)
    (journal,) = journals.iterdir()
    journal.write_bytes(journal.read_bytes().replace(b'"cycles":', b'"cycles":1', 1)[:-20])  # two are damaged
    told = []
    resumed = npusim.sweep(example_for(), LATENCIES, jobs=1, progress=lambda more, total: told.append(more))
    assert resumed.resumed == told[0] == runner.BATCH - 2 and sum(told) == 20
    fresh = npusim.sweep(example_for(), LATENCIES, jobs=1, resume=False)
    assert fresh.resumed == 0 and cycles(resumed) == cycles(fresh)


def test_it_resumes_whatever_was_done_with_the_program_meanwhile(example_for):
    program = pickle.loads(pickle.dumps(example_for()))  # which has worked nothing out yet
    npusim.sweep(program, LATENCIES, jobs=1)
    npusim.check(program)
    assert npusim.sweep(program, LATENCIES, jobs=1).resumed == 20


def test_the_callers_executor_is_used_and_left_open(example_for):
    with ThreadPoolExecutor(2, initializer=(started := []).append, initargs=[1]) as pool:
        npusim.sweep(example_for(), {"clock_mhz": 100}, executor=pool)
        assert started and pool.submit(int).result() == 0


def test_a_dead_worker_is_reported(example_for):
    class Dying:
        def submit(self, *args, **kwargs):
            (future := Future()).set_exception(BrokenExecutor())
            return future

    with pytest.raises(npusim.HostError, match="a worker died"):
        npusim.sweep(example_for(), {"clock_mhz": 100}, executor=Dying())


def test_a_build_that_fails_takes_only_its_own_points(example, example_for):
    result = npusim.sweep([example, example_for()], LATENCIES, npu=NPU, vela_flags=["--no-such-flag"], jobs=1)
    assert result.models == ("example (1)", "example (2)") and not result.met
    assert result.failed == result.points[:20] and "Vela could not compile" in result.failed[-1].problem
    assert result.met_for("example (2)")


def test_a_point_that_does_not_fit_is_never_chosen(example_for):
    result = npusim.sweep(example_for(), {"sram.size": "1K,1M"}, goals=["latency<1s"], jobs=1)
    small, large = result.points
    assert "needs" in small.problem and small.figures.cycles == large.figures.cycles
    assert result.cheapest == result.front == (large,)


def test_the_front_and_the_cheapest_against_brute_force(example):
    vary = {"npu": [NPU, "ethos-u55-256"], "optimise": ["Performance", "Size"], "ext.bandwidth": [0.25, 1, 4]}
    everything = npusim.sweep(example, vary, jobs=1)
    limit = sorted(cycles(everything))[7]
    result = npusim.sweep(example, vary, goals=[f"cycles<={limit}"], jobs=1)

    def unbeaten(points, cost):
        costs = {cost(point) for point in points}
        return costs - {a for a, b in product(costs, costs) if a != b and all(map(float.__ge__, a, b))}

    def trade(point):
        return float(point.npu.macs), float(point.figures.sram_bytes), point.figures.latency_ms

    def hardware(point):
        return *trade(point)[:2], float(point.values["ext.bandwidth"])

    meeting = [point for point in result.points if point.figures.cycles <= limit]
    assert [*map(trade, result.front)] == sorted(unbeaten(result.points, trade))
    assert [*map(hardware, result.cheapest)] == sorted(unbeaten(meeting, hardware))
    assert result.choice() is result.cheapest[0] and result.met


def test_a_goal_alone_searches_for_the_least_sram(example):
    npu = "ethos-u65-256"  # whose SRAM is a cache, which neither of Vela's strategies spares
    result = npusim.sweep(example, goals=["latency<1s"], npu=npu, jobs=1)
    assert result.choice().figures.sram_bytes <= 1024 < min(p.figures.sram_bytes for p in result.points[:2])


@pytest.mark.parametrize("npu", ["U65-256", "U55-128"])
def test_the_search_keeps_within_the_systems_sram(example, npu):
    """The limit is a little under what the fastest build takes, which on a U55 is more than its arena."""
    fastest = npusim.sweep(example, {"optimise": "Performance"}, npu=npu, jobs=1).choice().figures
    limit = fastest.sram_bytes - 16
    for settings in (
        {"overrides": {"sram.size": limit}, "goals": ["latency<1s"]},
        {"goals": [f"sram={limit}"]},
    ):
        result = npusim.sweep(example, npu=npu, jobs=1, **settings)
        given = [p.values["arena_cache_size"] for p in result.points if result.meets_goals(p)]
        assert result.met and max(given) >= fastest.vela_sram_bytes - 16
        assert fastest.vela_sram_bytes - 16 in [p.values["arena_cache_size"] for p in result.points]


def test_the_search_leaves_the_users_flags_alone(example):
    flags = "--optimise Size --arena-cache-size=50000"
    (point,) = npusim.sweep(example, goals=["sram=1MB"], npu=NPU, vela_flags=flags, jobs=1).points
    assert point.figures.vela_flags[-3:] == tuple(flags.split())


def test_a_compiled_model_is_one_point_of_a_search(example, example_for):
    result = npusim.sweep([example_for(), example], goals=["latency<1s"], npu=NPU, jobs=1)
    assert result.met and len(result.points_of("example (1)")) == 1 < len(result.points_of("example (2)"))


def test_a_cheaper_point_within_the_models_error_is_a_tie(example_for):
    def clocks(*goals):
        result = npusim.sweep(example_for(), {"clock_mhz": [400, 490, 500]}, goals=goals, jobs=1)
        tie = result.cheaper_tie()
        assert ("it is a tie with the cheaper" in " ".join(cautions(result, "example"))) == bool(tie)
        return result.choice().values["clock_mhz"], tie and tie.values["clock_mhz"]

    cycles = npusim.Simulator(example_for()).time().cycles
    assert clocks() == (500, 490)
    assert clocks(f"latency<{cycles / 410:.0f}us") == (490, 400)
    assert clocks(f"latency<{cycles / 450:.0f}us") == (490, None)


def test_a_dearer_point_that_is_as_fast_is_a_tie(example_for):
    def said(*clocks):
        settings = {"cpu.clock_mhz": clocks}  # the model leaves nothing to the CPU
        return " ".join(cautions(npusim.sweep(example_for(), settings, jobs=1), "example"))

    assert "it is a tie with ethos-u55-128 (cpu.clock_mhz=200)" in said(100, 200)
    assert "tie" not in said(100)


@pytest.mark.parametrize(
    ("clock", "caution"), [(490, "Its margin of 2"), (510, "Its miss of 2"), (600, None)]
)
def test_a_goal_within_the_models_error_is_neither_surely_met_nor_surely_missed(example_for, clock, caution):
    goal = f"latency<{npusim.Simulator(example_for()).time().cycles / clock:.2f}us"
    said = cautions(npusim.sweep(example_for(), {"clock_mhz": [500]}, goals=[goal], jobs=1), "example")
    assert [text[: len(caution or "")] for text in said] == [caution] * bool(caution)


def test_advice_stays_within_the_goals(example_for):
    def advised(*goals):
        result = npusim.sweep(example_for(), goals=["latency<1us", *goals], jobs=1)
        return [trial.change for trial in result.examine().advice.worthwhile]

    needed = npusim.check(example_for()).memory["sram"].needed
    assert set(advised()) - set(advised(f"sram={needed}")) == {"the weights in SRAM too"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
def test_points_are_not_recalled_for_another_vela(example, tmp_path, monkeypatch):
    other = tmp_path / "vela"
    other.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo 5.9.9 && exit\n'
        f'exec {shlex.quote(sys.executable)} -m ethosu.vela "$@"\n'
    )
    other.chmod(0o755)

    def swept(**options):
        result = npusim.sweep(example, {"clock_mhz": 100}, npu=NPU, jobs=1, **options)
        return result.resumed, result.points[0].figures.vela_version == "5.9.9"

    assert [swept(), swept(vela_executable=other), swept()] == [(0, False), (0, True), (1, False)]
    monkeypatch.setenv("NPUSIM_VELA", str(other))
    assert swept() == (1, True)


def test_a_named_memory_and_the_placement_can_be_varied(example_for):
    system = example_for().system(overrides={"mram.port": "ext"})
    vary = {"place.constants": "ext,mram", "mram.bandwidth": "0.1,4"}
    cycles = [
        point.figures.cycles for point in npusim.sweep(example_for(), vary, system=system, jobs=1).points
    ]
    assert cycles[2] > cycles[0] == cycles[1] > cycles[3]
