"""What must hold for any program on any system."""

import subprocess
import sys
import tracemalloc
from collections import Counter
from functools import reduce
from itertools import pairwise
from operator import getitem

import numpy as np
import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from npusim.hardware.npu import PORTS, ChannelBuffers, DecoderRates, Npu
from npusim.hardware.settings import validated
from npusim.hardware.system import Memory, resolve_system
from npusim.operations import BasicBlock, Kernel
from npusim.performance import replace
from npusim.timing import simulate, time_stream
from npusim.timing.pipeline import Pipeline
from npusim.timing.result import Cause, Channel, Unit
from tests.support.operators import Operators
from tests.support.streams import with_operations

NPUS = ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"]
SIZE = {"vela_flags": ("--optimise", "Size")}


def assert_consistent(timing):
    last = max(event.end for events in timing.trace for event in events)  # which the units note as they work
    assert last <= sum(layer.cycles for layer in timing.layers) == timing.cycles <= last + 200
    for layer in timing.layers:
        assert sum(layer.causes.values()) == layer.cycles
        assert all(cycles > 0 for cycles in layer.causes.values())
    assert timing.macs == sum(layer.macs for layer in timing.layers)
    assert timing.causes == sum((Counter(layer.causes) for layer in timing.layers), Counter())
    for unit in "MAC_ACTIVE", "AO_ACTIVE", "WD_ACTIVE":
        assert timing.counters[unit] <= timing.cycles
    for name, port in timing.ports.items():
        assert port.read_beats == sum(layer.ports[name].read_beats for layer in timing.layers)
        assert port.write_beats == sum(layer.ports[name].write_beats for layer in timing.layers)
        memory = timing.system.memory(name)
        period = memory.pulse_on + memory.pulse_off  # the first and the last can each give a whole allowance
        assert port.read_bytes + port.write_bytes <= port.limit * (timing.cycles + 2 * period)


memories = st.fixed_dictionaries(
    {
        "read_latency": st.sampled_from([0, 1, 30, 700, 20_000]),
        "write_latency": st.sampled_from([0, 30, 700]),
        "bandwidth": st.sampled_from([0, 0.01, 1, 5.5, 1e6]),
        "max_reads": st.sampled_from([0, 1, 3, 1000]),
        "max_writes": st.sampled_from([0, 1, 3]),
        "pulse_on": st.sampled_from([1, 50, 4000]),
        "pulse_off": st.sampled_from([0, 1, 300]),
        "burst_bytes": st.sampled_from([None, 64]),
    }
)


@pytest.mark.parametrize("npu", NPUS)
@settings(max_examples=8)
@given(sram=memories, ext=memories)
def test_no_system_beats_the_roofline_or_loses_a_cycle(example_for, npu, sram, ext):
    changes = {
        f"{port}.{key}": value
        for port, keys in zip(PORTS, (sram, ext), strict=True)
        for key, value in keys.items()
    }
    assert_consistent(simulate(example_for(npu), resolve_system(npu, overrides=changes)))


@pytest.mark.parametrize("npu", NPUS)
@pytest.mark.parametrize("options", [{}, SIZE, {"memory_mode": "Sram_Only"}], ids=["default", "size", "sram"])
def test_the_trace_agrees_with_the_totals(example_for, npu, options):
    timing = simulate(example_for(npu, **options))
    assert_consistent(timing)
    moved = Counter()
    for transfer in timing.trace.transfers:
        moved[transfer.port, transfer.writes] += transfer.beats
    for name, port in timing.ports.items():
        assert (moved[name, False], moved[name, True]) == (port.read_beats, port.write_beats)
    for events in timing.trace:
        assert all(0 <= event.start <= event.end <= timing.cycles for event in events)
    for unit in Unit:
        work = [activity for activity in timing.trace.activities if activity.unit is unit]
        assert all(before.end <= after.start for before, after in pairwise(work))
    starts, ends, layers, causes = (timing.stretches[name] for name in timing.stretches.dtype.names)
    assert [0, *ends] == [*starts, timing.cycles]
    spent = np.zeros((len(timing.layers), len(Cause)), int)
    np.add.at(spent, (layers, causes), ends - starts)
    assert spent.tolist() == [[layer.causes.get(cause, 0) for cause in Cause] for layer in timing.layers]
    kernels = [
        operation for operation in timing.program.streams[0].operations if isinstance(operation, Kernel)
    ]
    assert {kernel.offset for kernel in kernels} <= {span.offset for span in timing.trace.operations}


@pytest.mark.parametrize("npu", NPUS)
def test_worse_memories_are_slower_and_get_the_blame(example_for, npu):
    program = example_for(npu)

    def time(**changes):
        return simulate(
            program,
            resolve_system(
                npu, "ideal", "Shared_Sram", {k.replace("_", ".", 1): v for k, v in changes.items()}
            ),
        )

    ideal = time()
    for changes, causes in (
        ({"sram_bandwidth": 0.5}, {Cause.SRAM_BANDWIDTH}),
        ({"sram_read_latency": 1000}, {Cause.SRAM_LATENCY}),
        ({"ext_bandwidth": 0.05}, {Cause.EXT_BANDWIDTH, Cause.DMA_WAIT}),
        ({"ext_read_latency": 10_000}, {Cause.EXT_LATENCY, Cause.DMA_WAIT}),
    ):
        worse = time(**changes)
        assert worse.cycles > 2 * ideal.cycles
        assert next(iter(worse.causes)) in causes
        assert worse.ports.sram.reads == ideal.ports.sram.reads


def test_lowering_blockdep_costs_cycles_of_dependency(example_for):
    program = example_for(**SIZE)
    (stream,) = program.streams
    lowered = (replace(each, blockdep=0) if isinstance(each, Kernel) else each for each in stream.operations)
    serial = with_operations(stream, lowered)
    before, after = simulate(program), simulate(replace(program, nodes=(serial,)))
    assert after.cycles > before.cycles
    assert after.causes[Cause.DEPENDENCY] > before.causes[Cause.DEPENDENCY]


def test_names_change_no_cycle(example_for):
    program = example_for()
    (stream,) = program.streams
    named, unnamed = simulate(program), simulate(replace(program, nodes=(replace(stream, layers={}),)))
    assert (unnamed.cycles, unnamed.counters) == (named.cycles, named.counters)


def test_streams_add_up_and_cpu_operators_are_listed(compile_model):
    model = Operators()
    x = model.conv(model.input((1, 8, 8, 8), "int8"), 8, kernel=3)
    program = compile_model(model, model.conv(model.cast(model.cast(x, "float32"), "int8"), 8, kernel=1))
    timing = simulate(program)
    parts = [simulate(replace(program, nodes=(stream,))).cycles for stream in program.streams]
    assert (len(parts), sum(parts)) == (2, timing.cycles)
    assert [node.operator for node in timing.cpu_operators] == ["CAST", "CAST"] and not timing.untimed
    assert timing.trace.activities[-1].start > parts[0]


KINDS = {
    "add": lambda m, x: m.add(x, m.input(x.shape, x.dtype)),
    "broadcast": lambda m, x: m.add(x, m.input((1, 1, 1, 24), x.dtype)),
    "pool": lambda m, x: m.pool(x, "MAX", 3),
    "resize": lambda m, x: m.resize(x, "BILINEAR", (80, 80)),
    "transpose": lambda m, x: m.transpose(x, (0, 3, 1, 2)),
    "transpose conv": lambda m, x: m.transpose_conv(x, 8, 3, 2, "SAME"),
    "wide kernel": lambda m, x: m.conv(x, 8, kernel=(11, 13)),
}


@pytest.mark.parametrize("npu", ["ethos-u55-256", "ethos-u85-512"])
def test_every_kind_of_operation_moves_at_least_its_tensors(compile_model, npu):
    model = Operators()
    x = model.input((1, 40, 40, 24), "int16")
    outputs = [kind(model, x) for kind in KINDS.values()]
    timing = simulate(compile_model(model, *outputs, npu=npu, memory_mode="Sram_Only"))
    assert_consistent(timing)
    assert not timing.untimed
    sram = timing.ports.sram
    assert sram.writes[Channel.OFM] * sram.beat_bytes >= sum(output.sample.size * 2 for output in outputs)
    assert sram.reads[Channel.IFM] * sram.beat_bytes >= len(KINDS) * x.sample.size * 2


@pytest.mark.parametrize("npu", NPUS)
def test_memory_does_not_grow_with_the_cycles(compile_model, npu):
    def cycles_and_bytes(rows):
        model = Operators()
        program = compile_model(model, model.conv(model.input((1, rows, 64, 32), "int8"), 64, 3), npu=npu)
        simulate(program, system := resolve_system(program.npu, "ideal"))  # so that it is decoded already
        tracemalloc.start()
        cycles = simulate(program, system).cycles
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return cycles, peak

    (few, small), (many, large) = cycles_and_bytes(32), cycles_and_bytes(1024)
    assert many > 20 * few and large < 1.02 * small


@pytest.mark.parametrize("npu", NPUS)
@pytest.mark.parametrize("key", ["sram.read_latency", "sram.write_latency", "ext.read_latency"])
@pytest.mark.parametrize("pulses", [(), ("pulse_on", "pulse_off")], ids=["preset", "no pauses"])
def test_one_more_cycle_of_latency_saves_no_time(example_for, npu, key, pulses):
    """Bursts can reach a port in another order. With a timing adapter, that can miss one of its pauses."""
    changes = {f"{port}.{pulse}": 0 for port in PORTS for pulse in pulses}
    systems = [resolve_system(npu, overrides=changes | {key: latency}) for latency in range(128)]
    cycles, pause = (
        [simulate(example_for(npu), s).cycles for s in systems],
        systems[0].memory("ext").pulse_off,
    )
    assert all(before - after <= 0.005 * before + pause for before, after in pairwise(cycles))
    assert cycles[-1] > cycles[0]


def time_with(program, changes, stream=None, constants_port="ext"):
    """On an NPU with other numbers in its `timing` table."""
    fields = to_builtins(program.npu)
    for key, value in changes.items():
        *tables, name = key.split(".")
        reduce(getitem, tables, fields["timing"])[name] = value
    stream = replace(stream or program.streams[0].decoded, npu=validated(Npu, fields))
    sram, ext = Memory("sram", "sram", read_latency=50), Memory("ext", constants_port, read_latency=200)
    return time_stream(stream, {0: ext, 1: sram, 2: sram}, ext)


@pytest.mark.parametrize("npu", NPUS)
@pytest.mark.parametrize(
    "change",
    [
        {"bus_bytes": 4},
        {"mac_speed": 0.5},
        {"input_bytes": 1},
        {"sram.max_reads": 1},
        {"ext.max_reads": 1},
        {"buffers.weights": 1, "buffers.dma": 1},
        {"buffers.ifm": 1},
        {"decoder.weights": 0.5, "decoder.zero_weights": 0.5, "decoder.fast_weights": 0.5},
    ],
    ids=str,
)
def test_a_lesser_npu_is_slower(example_for, npu, change):
    assert time_with(example_for(npu), change).cycles > time_with(example_for(npu), {}).cycles


@pytest.mark.parametrize("npu", NPUS)
@given(data=st.data())
def test_any_buffers_and_rates_get_the_same_work_done(example_for, npu, data):
    program = example_for(npu)
    counts, rates = st.sampled_from([1, 17, 1 << 20]), st.sampled_from([1 / 64, 1, 1024])
    choices = {f"buffers.{name}": counts for name in ChannelBuffers.__struct_fields__}
    choices |= {f"decoder.{name}": rates for name in DecoderRates.__struct_fields__}
    choices["decoder.speed"] = st.sampled_from([1 / 16, 1, 16])
    choices |= dict.fromkeys(["input_bytes", "output_buffer_bytes", "chain_buffer_bytes"], counts)
    choices |= {"burst_bytes": st.sampled_from([64, 256]), "sram.ports": st.integers(1, 4)}
    changed = time_with(program, data.draw(st.fixed_dictionaries({}, optional=choices)))
    usual = time_with(program, {})
    assert changed.beats.tolist() == usual.beats.tolist()
    assert changed.counters["MAC_ACTIVE"] == usual.counters["MAC_ACTIVE"] < changed.cycles


def test_memories_behind_one_port_take_turns(example_for):
    """With one burst outstanding at a port, the waits for both memories add up. On two ports they overlap."""
    one_burst = {"sram.max_reads": 1, "ext.max_reads": 1}
    apart, shared = (time_with(example_for(), one_burst, constants_port=port) for port in ("ext", "sram"))
    waits = 50 * apart.counters["AXI0_RD_TRANS_ACCEPTED"] + 200 * apart.counters["AXI1_RD_TRANS_ACCEPTED"]
    assert shared.counters["AXI1_RD_TRANS_ACCEPTED"] == 0
    beats = shared.counters["AXI0_RD_DATA_BEAT_RECEIVED"]
    assert apart.cycles < waits + beats <= shared.cycles


def test_a_path_can_repeat_operations(example_for):
    program = example_for("ethos-u85-256")
    once = program.streams[0].decoded
    whole = BasicBlock(range(len(once.commands)), range(len(once.offsets)), ())
    thrice = replace(once, basic_blocks=(whole,)).along([0, 0, 0])
    short, long = time_with(program, {}), time_with(program, {}, thrice)
    assert long.cycles == pytest.approx(3 * short.cycles, rel=0.02)
    assert long.beats.sum() == pytest.approx(3 * short.beats.sum(), abs=3)


def test_other_processes_see_the_npu_at_their_own_time(example_for):
    stream, memory, seen = example_for().streams[0].decoded, Memory("sram", "sram", read_latency=30), []
    env = simpy.Environment(initial_time=500)
    pipeline = Pipeline(env, stream, {0: memory, 1: memory}, memory)

    def watch():
        while True:
            yield env.timeout(10_000)
            seen.append(pipeline.timing().cycles)

    env.process(watch())
    env.run(pipeline.stopped)
    assert env.now - 500 == time_stream(stream, {0: memory, 1: memory}, memory).cycles
    assert seen == list(range(10_000, env.now - 500, 10_000)) != []


def test_another_process_gets_the_same_result_without_numba(example, example_for):
    script = (
        "import sys, npusim; timing = npusim.Simulator(npusim.load(sys.argv[1], 'ethos-u55-128')).time();"
        "print(timing.layers, 'numba' in sys.modules)"
    )
    expected = f"{simulate(example_for()).layers} False\n"
    assert (
        subprocess.run([sys.executable, "-c", script, example], capture_output=True, text=True).stdout
        == expected
    )
