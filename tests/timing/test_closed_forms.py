"""Streams so simple that their time follows from a formula."""

import pytest

from examples.tflite_builder import Model
from npusim import isa
from npusim.errors import StreamError, UsageError
from npusim.hardware.npu import find_npu
from npusim.hardware.system import resolve_system
from npusim.operations import Dma, Queue, Ranges, Wait
from npusim.program import Buffer, Extent, Program, Purpose, Stream
from npusim.timing import pipeline, simulate
from npusim.timing.constants import fitted_for
from npusim.timing.result import Cause, Channel

SIZE = 1 << 18
U55, U65 = find_npu("ethos-u55-128"), find_npu("ethos-u65-256")
WHOLE = Dma(0, Ranges(0, 0, SIZE), Ranges(1, 0, SIZE))


def program_of(npu, *operations):
    purposes = Purpose.CONSTANTS, Purpose.ARENA
    regions = {n: Extent(Buffer(purpose, SIZE), 0, SIZE) for n, purpose in enumerate(purposes)}
    return Program("handmade", npu, (Stream(npu, isa.assemble(operations, npu), regions, (), ()),), (), ())


def time(program, **ext):
    settings = {f"ext.{key}": value for key, value in ext.items()}
    return simulate(program, resolve_system(program.npu, "ideal", "Shared_Sram", settings))


@pytest.mark.parametrize(
    ("ext", "cycles_per_byte"),
    [
        ({}, 1 / 8),  # a beat a cycle
        ({"bandwidth": 0.5}, 2),
        ({"bandwidth": 0.001}, 1000),
        ({"bandwidth": 1e9}, 1 / 8),
        ({"read_latency": 1000, "max_reads": 2}, 1010 / (2 * 64)),  # two bursts for each round trip
        # What was requested before a pause still arrives during it.
        ({"pulse_on": 900, "pulse_off": 900, "max_reads": 8}, 1800 / (900 + 8 * 8) / 8),
        ({"pulse_on": 320, "pulse_off": 80, "bandwidth": 1}, 400 / (7 * 64)),  # 50 beats let 7 bursts pass
        ({"pulse_on": 320, "pulse_off": 80, "bandwidth": 0.01}, 100),  # less than a burst for each period
    ],
)
def test_a_lone_dma(ext, cycles_per_byte):
    timing = time(program_of(U55, WHOLE), **ext)
    assert timing.cycles == pytest.approx(SIZE * cycles_per_byte, rel=0.025)
    assert timing.ports.ext.reads[Channel.DMA] == timing.ports.sram.writes[Channel.DMA] == SIZE // 8
    assert timing.causes[Cause.DMA_WAIT] > 0.98 * timing.cycles


@pytest.mark.parametrize("bandwidth", [0.01, 0.16, 0.2, 0.5, 1])
def test_whoever_sets_a_presets_bandwidth_gets_it(bandwidth):
    system = resolve_system(U55, overrides={"ext.bandwidth": bandwidth})
    assert simulate(program_of(U55, WHOLE), system).cycles == pytest.approx(SIZE / bandwidth, rel=0.002)


@pytest.mark.parametrize("bandwidth", [0.05, 0.16, 1])
def test_a_set_bandwidth_outlasts_the_long_pauses_of_dram(bandwidth):
    system = resolve_system(U65, None, "Shared_Sram", {"ext.bandwidth": bandwidth})
    assert simulate(program_of(U65, WHOLE), system).cycles == pytest.approx(SIZE / bandwidth, rel=0.02)


def test_a_far_memory_gives_one_buffer_for_each_round_trip():
    bursts = int(fitted_for(U65).read_buffer / 8)
    timing = time(program_of(U65, WHOLE), read_latency=5000)
    assert timing.cycles == pytest.approx(SIZE / 128 / bursts * 5020, rel=0.03)


def test_a_short_dma_takes_one_latency_for_its_commands_and_one_for_its_data():
    program = program_of(U55, Dma(0, Ranges(0, 0, 64), Ranges(1, 0, 64)))
    assert time(program, read_latency=1300).cycles - time(program, read_latency=300).cycles == 2000


def test_a_strided_dma_pays_for_whole_beats():
    source = Ranges(0, 0, 4, ((10, 32), (20, 1024)))
    timing = time(program_of(U65, Dma(0, source, Ranges(1, 0, 4, ((10, 4), (20, 40))))))
    assert timing.ports.ext.reads[Channel.DMA] == 200


def test_a_wait_keeps_two_dmas_from_overlapping():
    first, second = (Dma(0, Ranges(0, at, 128), Ranges(1, at, 128)) for at in (0, 128))
    together = time(program_of(U65, first, second), read_latency=500)
    apart = time(program_of(U65, first, Wait(0, Queue.DMA, 0), second), read_latency=500)
    assert apart.cycles - together.cycles == pytest.approx(500, abs=80)


def test_the_weakest_wait_costs_only_its_command():
    copies = [Dma(0, Ranges(0, at, 128), Ranges(1, at, 128)) for at in range(0, 40 * 128, 128)]
    copies.append(Wait(0, Queue.DMA, 0))  # so that the next looks as far back as any can
    waiting = program_of(U55, *copies, Wait(0, Queue.DMA, 15))
    assert time(waiting).cycles == pytest.approx(time(program_of(U55, *copies)).cycles, abs=2)


def test_an_empty_stream_has_one_layer():
    timing = time(program_of(U55))
    assert [layer.cycles for layer in timing.layers] == [timing.cycles]


@pytest.mark.parametrize(
    "npu", ["ethos-u55-32", "ethos-u55-256", "ethos-u65-512", "ethos-u85-128", "ethos-u85-2048"]
)
@pytest.mark.parametrize(("dtype", "share"), [("int8", 1), ("int16", 1 / 2)])
def test_a_large_convolution_reaches_the_peak_rate(compile_model, npu, dtype, share):
    model = Model()
    timing = time(
        compile_model(model, model.conv(model.input((1, 32, 32, 128), dtype), 128, kernel=3), npu=npu)
    )
    assert timing.macs == 32 * 32 * 128 * 128 * 9
    assert timing.counters["MAC_ACTIVE"] == pytest.approx(timing.macs / timing.npu.macs / share, rel=0.03)
    assert 0.9 * share < timing.utilisation <= share


def test_padding_is_what_fills_out_microblocks_and_channels(compile_model):
    model = Model()
    timing = time(
        compile_model(
            model, model.conv(model.input((1, 5, 7, 60), "int8"), 20, kernel=1), npu="ethos-u55-256"
        )
    )
    assert timing.macs + timing.padding_macs == 6 * 8 * 64 * 24


def test_a_fully_connected_layer_waits_for_the_weight_decoder(compile_model):
    model = Model()
    timing = time(
        compile_model(model, model.fully_connected(model.input((1, 1024), "int8"), 512), npu="ethos-u65-256")
    )
    assert timing.counters["MAC_ACTIVE"] == 1024 // 32 * 512 // 2  # as measured on U55-256 silicon
    assert timing.cycles == pytest.approx(1024 * 512 / 8, rel=0.05)
    assert next(iter(timing.causes)) is Cause.WEIGHT_DECODE


def test_a_deadlock_is_an_error(example_for, monkeypatch):
    configure = pipeline.configure
    monkeypatch.setattr(pipeline, "configure", lambda *given: configure(*given)._replace(weight_buffer=1))
    with pytest.raises(StreamError, match="deadlock"):
        time(example_for(), read_latency=12345)  # a system that has not been configured before


def test_an_access_outside_its_region_is_an_error():
    with pytest.raises(StreamError, match="region 1"):
        time(program_of(U55, Dma(0, Ranges(0, 0, 64), Ranges(1, SIZE - 32, 64))))


def test_endless_work_is_refused(monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_EVENTS", 1000)
    copies = [Dma(0, Ranges(0, 0, 1, ((500, 2), (256, 1000))), Ranges(1, 0, 1, ((500, 1), (256, 500))))] * 40
    with pytest.raises(StreamError, match="limit of 1,000 steps"):
        time(program_of(U65, *copies))


def test_a_u55_cannot_keep_its_arena_in_external_memory():
    with pytest.raises(UsageError, match="cannot write to ext, as"):
        simulate(program_of(U55, WHOLE), resolve_system(U55, memory_mode="Dedicated_Sram"))
