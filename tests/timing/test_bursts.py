"""The engine's beats and bursts, against counting every byte."""

from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.tflite_builder import Model
from npusim import isa
from npusim.hardware.npu import find_npu
from npusim.hardware.system import Memory
from npusim.operations import Dma, Ranges
from npusim.timing import simulate, time_stream
from npusim.timing.result import Channel

U65 = find_npu("ethos-u65-256")
BEAT = 16


def touched(runs, unit):
    return sum(len({address // unit for address in run}) for run in runs)


@given(
    st.sampled_from([64, 128]),
    st.integers(0, 999),
    st.integers(1, 300),
    st.lists(st.tuples(st.integers(2, 20), st.integers(0, 400)), max_size=2),
)
def test_strided_ranges(burst, address, length, repeats):
    source = Ranges(0, address, length, tuple(repeats))
    dense = [(count, length * prod(n for n, _ in repeats[:axis])) for axis, (count, _) in enumerate(repeats)]
    destination = Ranges(1, 0, length, tuple(dense))
    stream = isa.command_stream(isa.assemble([Dma(0, source, destination)], U65), U65)
    ext = Memory("ext", "ext", burst_bytes=burst)
    counters = time_stream(stream, {0: ext, 1: ext}, Memory("sram", "sram")).counters
    runs = [range(start, start + length) for start in source.starts().tolist()]
    assert counters["AXI1_RD_DATA_BEAT_RECEIVED"] == touched(runs, BEAT)
    assert counters["AXI1_RD_TRANS_ACCEPTED"] == touched(runs, burst)


@pytest.mark.parametrize("depth", [96, 95, 17])
def test_nhwc_outputs_are_written_a_brick_at_a_time(compile_model, depth):
    model = Model()
    result = model.conv(model.input((1, 24, 24, 16), "int8"), depth, kernel=1)
    timing = simulate(compile_model(model, result, npu="ethos-u85-256", memory_mode="Shared_Sram"))
    pieces = [
        range(pixel * depth + c, pixel * depth + min(c + 16, depth))
        for pixel in range(24 * 24)
        for c in range(0, depth, 16)
    ]
    assert timing.ports.sram.writes[Channel.OFM] == touched(pieces, BEAT)
