from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import npusim
from examples.tflite_builder import Model
from npusim.hardware.npu import PORTS
from npusim.report import plots
from npusim.report.memory_layout import MemoryLayout
from npusim.report.series import bandwidth, bin_edges, busy, causes, pauses, turns
from npusim.study.conditions import Occupancy
from npusim.timing.result import Unit


@pytest.mark.parametrize("port", PORTS)
def test_binning_loses_no_byte(timing, port):
    edges = bin_edges(timing, 77)
    for writes, beats in ((False, timing.ports[port].reads), (True, timing.ports[port].writes)):
        rates = bandwidth(timing, port, edges, writes=writes)
        moved = {
            channel: rate @ np.diff(edges) / timing.npu.timing.bus_bytes for channel, rate in rates.items()
        }
        assert moved == pytest.approx(beats, abs=1)


def test_stalls_are_not_drawn_as_work(timing):
    jobs = [job for job in timing.trace.activities if job.unit is Unit.MAC]
    edges = bin_edges(timing, 500)
    drawn = busy(timing, Unit.MAC, edges) @ np.diff(edges)
    assert drawn == pytest.approx(sum(job.busy for job in jobs))
    assert drawn < sum(job.end - job.start for job in jobs)


def test_the_bars_of_each_layer_add_up_to_its_cycles(timing):
    heights = np.zeros(len(timing.layers))
    for patch in plots.layer_cycles(timing).axes[0].patches:
        for (left, bottom), _, (right, top), *_ in patch.get_path().vertices.reshape(-1, 5, 2):
            heights[round((left + right) / 2)] += top - bottom
    assert heights.tolist() == [layer.cycles for layer in timing.layers]


def test_the_roofline_has_each_layer_with_macs(timing):
    dots = plots.roofline(timing).axes[0].collections[0].get_offsets()
    assert sorted(dots[:, 1]) == sorted(layer.macs / layer.cycles for layer in timing.layers if layer.macs)


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml")])
@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_plot_is_a_figure_that_saves(hostile, tmp_path, suffix, start):
    plot = plots.costliest_layers(hostile)
    plot.savefig(path := tmp_path / f"plot.{suffix}")
    assert isinstance(plot, Figure) and path.read_bytes().startswith(start)


def test_tensors_computed_in_place_do_not_share_a_label(compile_model):
    model = Model()
    x = model.conv(model.input((1, 64, 64, 8)), 16, kernel=1)
    replaced = model.conv(x, 16, kernel=1, name="b" * 80)
    y = model.conv(model.add(x, replaced, name="c" * 80), 16, kernel=1)
    timing = npusim.Simulator(compile_model(model, y, npu="ethos-u55-32")).time()
    plot = plots.memory_lifetimes(timing)
    plot.draw_without_rendering()
    extents = [text.get_window_extent() for text in plot.axes[1].texts]
    assert extents and not any(one.overlaps(other) for one, other in combinations(extents, 2))


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
@pytest.mark.parametrize("goal", ["Performance", "Size"])
def test_the_live_strip_equals_its_blocks(example_for, npu, goal):
    timing = npusim.Simulator(
        example_for(npu, memory_mode="Shared_Sram", vela_flags=("--optimise", goal))
    ).time()
    assert_strip_equals_blocks(timing)


def test_nothing_runs_on_the_npu_while_the_cpu_works(mixed):
    edges = bin_edges(mixed, 50)
    middles, work = (edges[:-1] + edges[1:]) / 2, sum(causes(mixed, edges).values())
    paused = np.any([(pause.start < middles) & (middles < pause.end) for pause in pauses(mixed)], axis=0)
    assert paused.sum() == 3 and work == pytest.approx(1.0 * ~paused, abs=1e-3)
    assert edges[-1] == pytest.approx(mixed.latency_ms * mixed.system.clock_mhz * 1000)
    assert_strip_equals_blocks(mixed)


@pytest.mark.corpus
def test_delegates_are_drawn_in_the_one_scratch_that_they_share(shared):
    timing = npusim.Simulator(npusim.load(shared / "cases/pte/partial_u55-128_et141/model.pte")).time()
    layout = MemoryLayout(timing, "sram")
    assert len(timing.program.streams) > 1
    assert max(block.address + block.size for block in layout.tensors) <= layout.use.needed
    assert_strip_equals_blocks(timing)


def assert_strip_equals_blocks(timing):
    strip, axes = plots.memory_lifetimes(timing).axes
    corners = np.concatenate([patch.get_path().vertices.reshape(-1, 5, 2) for patch in axes.patches])
    (first, low), (last, high) = corners[:, 0].T, corners[:, 2].T
    x, y = strip.patches[0].get_path().vertices.T
    times = np.unique([0, *first, *last, axes.get_xlim()[1]])
    for time in (times[:-1] + times[1:]) / 2:
        held, alive = np.zeros(round(high.max() * 1024), bool), (first < time) & (time < last)
        for start, end in zip(low[alive], high[alive], strict=True):
            held[round(start * 1024) : round(end * 1024)] = True
        assert y[np.searchsorted(x, time)] * 1024 == held.sum()
    assert y.max() * 1024 == Occupancy(timing).use["sram"].peak


def test_the_cause_row_and_the_turns_add_up_to_the_layers(example_for):
    timing = npusim.Simulator(example_for(vela_flags=("--optimise", "Size"))).time()
    edges = bin_edges(timing, 99)
    assert {cause: share @ np.diff(edges) for cause, share in causes(timing, edges).items()} == pytest.approx(
        timing.causes, abs=0.1
    )
    layers, starts, ends = np.array(turns(timing)).T
    assert np.bincount(layers.astype(int), ends - starts) == pytest.approx([x.cycles for x in timing.layers])
    assert len(turns(timing, 20)) <= 20 < len(layers)


def test_a_sweep_is_curves_or_a_heat_map(example_for):
    vary = {"ext.bandwidth": [2, 0.5, 1], "memory_mode": ["Shared_Sram", "Sram_Only"]}
    result = npusim.sweep(example_for(), vary, jobs=1)
    latencies = np.reshape([point.figures.latency_ms for point in result.points], (3, 2))
    shared, only = plots.response(result).axes[0].lines
    assert shared.get_xydata().tolist() == [
        [0.5, latencies[1, 0]],
        [1, latencies[2, 0]],
        [2, latencies[0, 0]],
    ]
    assert np.ptp(only.get_ydata()) == 0
    heat_map = plots.response(result, "memory_mode", "ext.bandwidth").axes[0].images[0]
    np.testing.assert_array_equal(heat_map.get_array(), latencies)
    with pytest.raises(npusim.UsageError, match="did not vary npu"):
        plots.response(result, "npu")


def test_the_pareto_plot_fills_the_points_on_the_front(example):
    vary = {"optimise": ["Performance", "Size"], "ext.bandwidth": [0.5, 1]}
    result = npusim.sweep(example, vary, npu="ethos-u55-128", jobs=1)
    hollow, filled = plots.pareto_front(result).axes[0].lines
    front = [[point.figures.sram_bytes / 1024, point.figures.latency_ms] for point in result.front]
    assert sorted(filled.get_xydata().tolist()) == front and len(front) == 2
    assert hollow.get_markerfacecolor() == "none" and len(hollow.get_xdata()) == 2
