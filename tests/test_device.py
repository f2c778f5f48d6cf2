"""Does a device run and time jobs from raw bytes and base addresses, with no Program?"""

import numpy as np
import pytest

import npusim
from npusim import StreamError, System, UsageError, isa
from npusim.device import AddressMap, Device, Job, Segment
from npusim.hardware.npu import NPUS
from npusim.operations import Control, Dma, Queue, Ranges, Wait

NPU = NPUS["ethos-u65-256"]
FLASH, SRAM, DRAM = 0x2800_0000, 0x2100_0000, 0x6000_0000
MAP = AddressMap(
    [
        Segment("flash", FLASH, 1 << 18, writable=False),
        Segment("sram", SRAM, 1 << 18),
        Segment("dram", DRAM, 1 << 18),
    ]
)


def copies(*pairs, length=256):
    """Commands that copy from one (region, address) to another, one after the other."""
    steps = ([Dma(0, Ranges(*a, length), Ranges(*b, length)), Wait(0, Queue.DMA, 0)] for a, b in pairs)
    return isa.assemble([operation for step in steps for operation in step], NPU)


def test_a_network_runs_from_its_bytes(example_for):
    program = example_for("ethos-u65-256", memory_mode="Shared_Sram")
    (stream,), (x,), (y,) = program.streams, program.inputs, program.outputs
    weights, job = stream.regions[0].buffer.content, Job(stream.commands, (FLASH + 64, DRAM + 4096))
    (image,) = npusim.random_inputs(program)
    device = Device(NPU, MAP)
    device.write(FLASH + 64, weights)
    device.write(DRAM + 4096 + x.offset, image.tobytes())
    (stop,) = device.run(job)
    assert (stop.control, stop.mask) == (Control.STOP, 0xFFFF)
    assert (
        device.read(DRAM + 4096 + y.offset, y.nbytes) == npusim.Simulator(program).run([image])[0].tobytes()
    )

    device.write(FLASH + 64, bytes(len(weights)))  # the weights that it decoded are no longer these
    with pytest.raises(StreamError):
        device.run(job)


def test_regions_may_overlap():
    device, data = Device(NPU, MAP), np.random.default_rng(0).bytes(256)
    device.write(FLASH, data)
    device.run(Job(copies(((0, 0), (1, 1024)), ((2, 0), (3, 0))), (FLASH, SRAM, SRAM + 1024, DRAM)))
    assert device.read(DRAM, 256) == data


def test_interrupts_and_pmu_commands_are_kept():
    commands = isa.command_set(NPU)
    stream = commands["OP_PMU_MASK"].encode(1) + commands["OP_IRQ"].encode(4) + commands["OP_STOP"].encode(9)
    signals = Device(NPU, MAP).run(Job(stream, ()))
    assert signals == ((0, Control.PMU_MASK, 1), (4, Control.IRQ, 4), (8, Control.STOP, 9))


@pytest.mark.parametrize(
    ("bases", "message"),
    [
        ((FLASH, FLASH + 1024), "written to flash, which is read-only"),
        ((FLASH, SRAM + (1 << 18) - 16), "past the end of sram"),
        ((FLASH, 0), "region 1, whose base address is not in any memory"),
        ((FLASH,), "region 1, whose base address is not in any memory"),
    ],
)
def test_a_bus_fault_stops_a_job_before_it_runs(bases, message):
    with pytest.raises(StreamError, match=message):
        Device(NPU, MAP).run(Job(copies(((0, 0), (1, 0))), bases))


def test_memories_cannot_share_an_address():
    with pytest.raises(UsageError, match="both lie at 0x80"):
        AddressMap([Segment("sram", 0, 256), Segment("dram", 128, 256)])


def test_two_memories_behind_one_port_are_timed_each_as_itself():
    system = System().replace({"flash.port": "ext", "dram.port": "ext"})
    job, device = Job(copies(((0, 0), (1, 0)), length=1 << 16), (FLASH, DRAM)), Device(NPU, MAP)
    counters = device.time(job, system).counters
    assert counters["AXI1_WR_DATA_BEAT_WRITTEN"] == 4096 < counters["AXI1_RD_DATA_BEAT_RECEIVED"]
    assert counters["AXI0_RD_DATA_BEAT_RECEIVED"] == counters["AXI0_WR_DATA_BEAT_WRITTEN"] == 0
    for memory, bandwidth in (("flash", 1), ("dram", 0.5)):
        slow = system.replace({f"{memory}.bandwidth": bandwidth})
        assert device.time(job, slow).cycles == pytest.approx((1 << 16) / bandwidth, rel=0.03)
    assert (
        device.time(job, system.replace({"sram.bandwidth": 0.01})).cycles == device.time(job, system).cycles
    )


def test_a_program_is_placed_in_named_memories(example_for):
    program = example_for()
    changes = {"mram.port": "sram", "mram.bandwidth": 0.25, "mram.size": 1000, "place.constants": "mram"}
    system = program.system(overrides=changes)
    before, after = (npusim.Simulator(program, each).time() for each in (None, system))
    assert after.ports.ext.read_beats == 0
    assert after.ports.sram.read_beats == before.ports.sram.read_beats + before.ports.ext.read_beats
    assert after.cycles > before.ports.ext.read_bytes / 0.25
    (finding,) = npusim.check(program, system).findings
    assert "bytes of mram" in finding.message
