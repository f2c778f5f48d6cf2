"""Can another emulator drive the NPU through its registers alone?"""

import numpy as np
import pytest

from npusim import System, UsageError, isa
from npusim.device import AddressMap, Device, Job, RegisterFile, Segment
from npusim.device.pmu import PmuRegister as Pmu
from npusim.device.pmu import event_names
from npusim.device.registers import Cmd, Register, Status
from npusim.hardware.npu import NPUS
from tests.test_branches import LOOP, TOTAL, linked

FLASH, SRAM = 0x2800_0000, 0x2100_0000
COMMANDS, SIZE = FLASH + 0x8000, 4096
CYCLES = 1 << 31  # the cycle counter's bit
DATA = np.random.default_rng(0).bytes(SIZE)
SYSTEM = System().replace({"flash.port": "ext", "flash.read_latency": 200, "sram.write_latency": 90})
FAMILIES = pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])


class Driver:
    """It programs the limits that Arm's driver does, and sends commands and region 0 to the external port."""

    def __init__(self, npu="ethos-u65-256"):
        self.npu = NPUS[npu]
        segments = Segment("flash", FLASH, 1 << 20, writable=False), Segment("sram", SRAM, 1 << 20)
        self.memory = Device(npu, AddressMap(segments))
        self.memory.write(FLASH, DATA)
        self.registers = RegisterFile(npu, self.memory, lambda name, port: SYSTEM.memory(name))
        self.read, self.write = self.registers.read, self.registers.write
        limits = (0, 0, 4, 4, 0x20F0B, 0x21F3F) if self.npu.is_u85 else (0x1F3F0001,) * 4
        for number, word in enumerate(limits):
            self.write(Register.AXI_LIMIT + 4 * number, word)
        self.write(Register.QCONFIG, 2)
        self.write(Register.REGIONCFG, 3)

    def pmu(self, offset, value=None):
        offset += 0x1000 * self.npu.is_u85
        return self.read(offset) if value is None else self.write(offset, value)

    def count(self, event, control=1):
        self.pmu(Pmu.PMEVTYPER, event)
        self.pmu(Pmu.PMCNTENSET, CYCLES | 1)
        self.pmu(Pmu.PMCR, control)

    def copy(self, to=0):
        """Commands, with no stop, that copy region 0 to this offset of region 1 and wait."""
        values = {"SRC_REGION": 0, "DST_REGION": 1, "SRC": 0, "DST": to, "LEN": SIZE}
        setting = (isa.command_set(self.npu)[f"DMA0_{name}"].encode(n) for name, n in values.items())
        return b"".join(setting) + self.command("DMA_START") + self.command("DMA_WAIT")

    def command(self, name, *values):
        return isa.command_set(self.npu)[f"OP_{name}"].encode(*values)

    def start(self, commands=None, bases=(FLASH, SRAM)):
        commands = commands or self.copy() + self.command("STOP", 0xFFFF)
        self.memory.write(COMMANDS, commands)
        self.write(Register.QBASE, COMMANDS)
        self.write(Register.QSIZE, len(commands))
        for region, base in enumerate(bases):
            self.write(Register.BASEP + 8 * region, base)
        self.write(Register.CMD, Cmd.START)
        return Job(commands, bases, COMMANDS)

    def wait(self):
        """Gives the cycles until the next interrupt, and the status then."""
        began = self.registers.cycle
        while not self.registers.interrupt:
            self.registers.advance(self.registers.next_event)
        status = self.read(Register.STATUS)
        self.write(Register.CMD, Cmd.CLEAR_IRQ)
        return self.registers.cycle - began, status


@FAMILIES
def test_the_pmu_counts_all_that_the_cycle_model_does(npu):
    counted = {}
    for number, name in event_names(NPUS[npu]).items():
        driver = Driver(npu)
        driver.count(number)
        job = driver.start()
        driver.wait()
        driver.registers.advance(7)
        counted[name] = driver.pmu(Pmu.PMEVCNTR)
    expected = driver.memory.time(job, SYSTEM)
    assert counted == {**expected.counters, "CYCLE": expected.cycles + 7, "NPU_IDLE": 7}
    assert driver.pmu(Pmu.PMCCNTR) == expected.cycles + 7
    assert driver.pmu(Pmu.PMCR) == (0x4001 if "u85" in npu else 0x2001)
    assert driver.registers.unknown_events == set()


def test_memory_changes_at_the_last_cycle_however_time_is_cut():
    driver = Driver()
    driver.count(0x87)
    cycles = driver.memory.time(driver.start(), SYSTEM).cycles
    for _ in range(cycles - 1):
        driver.registers.advance(1)
    assert (driver.read(Register.STATUS), driver.memory.read(SRAM, SIZE)) == (Status.RUNNING, bytes(SIZE))
    driver.registers.advance(1)
    assert (driver.read(Register.STATUS), driver.memory.read(SRAM, SIZE)) == (0xFFFF_0022, DATA)
    assert driver.pmu(Pmu.PMEVCNTR) == SIZE // 16 and driver.registers.next_event is None
    driver.write(Register.CMD, 0x00FF_0000 | Cmd.CLEAR_IRQ)
    assert (driver.read(Register.STATUS), driver.registers.interrupt) == (0xFF00_0020, False)


@FAMILIES
@pytest.mark.parametrize(("key", "value"), [("max_reads", 2), ("max_writes", 1), ("burst_bytes", 64)])
def test_the_axi_limits_reach_the_cycle_model(npu, key, value):
    driver = Driver(npu)
    reads, writes = (value if key == name else 12 for name in ("max_reads", "max_writes"))
    is_short = key == "burst_bytes"
    for number in range(2) if driver.npu.is_u85 else ():
        driver.write(
            Register.AXI_SRAM + 4 * number, (0 if is_short else 2) << 16 | writes - 1 << 8 | reads - 1
        )
    for number in () if driver.npu.is_u85 else range(4):
        driver.write(Register.AXI_LIMIT + 4 * number, writes - 1 << 24 | reads - 1 << 16 | (not is_short))
    job = driver.start()
    usual = {f"{memory}.max_{what}": 12 for memory in ("sram", "flash") for what in ("reads", "writes")}
    limited = usual | {f"sram.{key}": value, f"flash.{key}": value}
    before, after = (driver.memory.time(job, SYSTEM.replace(each)).cycles for each in (usual, limited))
    assert driver.wait()[0] == after
    assert after > before or (npu, key) == ("ethos-u55-128", "burst_bytes")  # which has no longer bursts


@FAMILIES
def test_the_port_follows_the_registers_and_the_memory_follows_the_address(npu):
    driver = Driver(npu)
    driver.write(Register.QCONFIG, 0)
    driver.write(Register.REGIONCFG, 0)
    expected = driver.memory.time(driver.start(), SYSTEM.replace({"flash.port": "sram"}))
    assert driver.wait()[0] == expected.cycles > 400
    assert driver.registers.runs[0].counters == expected.counters


def test_an_irq_command_hands_over_what_is_done_so_far():
    driver = Driver()
    driver.start(driver.copy() + driver.command("IRQ", 1) + driver.copy(SIZE) + driver.command("STOP", 4))
    first, status = driver.wait()
    assert (status, driver.memory.read(SRAM, 2 * SIZE)) == (0x1_0003, DATA + bytes(SIZE))
    driver.memory.write(SRAM, b"mine")
    second, status = driver.wait()
    assert (status, driver.memory.read(SRAM, 2 * SIZE)) == (0x5_0022, b"mine" + DATA[4:] + DATA)
    assert second == pytest.approx(first, rel=0.4) and driver.registers.runs[0].contested is None


def test_the_stream_can_choose_what_the_pmu_counts():
    driver = Driver()
    on, off = (driver.command("PMU_MASK", value) for value in (1, 0))
    driver.count(0x87, control=9)
    driver.start(driver.copy() + on + driver.copy() + off + driver.copy() + driver.command("STOP", 0))
    cycles, _ = driver.wait()
    assert driver.pmu(Pmu.PMEVCNTR) == SIZE // 16 and 0.2 < driver.pmu(Pmu.PMCCNTR) / cycles < 0.4


def test_the_cycle_counter_starts_and_stops_on_events_and_has_48_bits():
    driver = Driver()
    driver.pmu(Pmu.PMCCNTR_CFG, 0x20 << 16 | 0x23)
    driver.pmu(Pmu.PMCCNTR, 2**32 - 1)
    driver.count(0x21)
    driver.registers.advance(1000)
    driver.start()
    cycles, _ = driver.wait()
    driver.registers.advance(1000)
    assert (driver.pmu(Pmu.PMCCNTR_HI), driver.pmu(Pmu.PMCCNTR), driver.pmu(Pmu.PMOVSSET)) == (
        1,
        cycles - 1,
        0,
    )
    assert driver.registers.unknown_events == {0x21}


def test_an_idle_npu_interrupts_when_a_counter_overflows():
    driver = Driver()
    driver.count(0)
    driver.pmu(Pmu.PMCCNTR, -100)
    driver.pmu(Pmu.PMCCNTR_HI, 0xFFFF)
    assert driver.registers.next_event is None
    driver.pmu(Pmu.PMINTSET, CYCLES)
    assert driver.wait() == (100, Status.PMU_IRQ_RAISED) and driver.pmu(Pmu.PMOVSCLR) == CYCLES
    driver.pmu(Pmu.PMOVSCLR, CYCLES)
    assert driver.pmu(Pmu.PMOVSSET) == 0


def test_a_stop_before_the_end_can_be_carried_on_from():
    driver = Driver()
    first = driver.copy() + driver.command("STOP", 1)
    driver.start(first + driver.copy(SIZE) + driver.command("STOP", 2))
    assert (driver.wait()[1], driver.read(Register.QREAD)) == (0x1_0002, len(first))
    driver.write(Register.CMD, Cmd.START)
    assert (driver.wait()[1], driver.memory.read(SRAM, 2 * SIZE)) == (0x3_0022, 2 * DATA)


def test_a_reset_abandons_a_job():
    driver = Driver()
    driver.start()
    driver.registers.advance(50)
    driver.write(Register.RESET, 3)
    driver.registers.advance(1 << 20)
    assert [driver.read(r) for r in (Register.STATUS, Register.CMD, Register.PROT, Register.QBASE)] == [
        0,
        12,
        3,
        0,
    ]
    assert driver.memory.read(SRAM, SIZE) == bytes(SIZE) and not driver.registers.is_secure
    assert [(run.cycles, run.is_finished) for run in driver.registers.runs] == [(50, False)]


@pytest.mark.parametrize(
    ("bases", "words"), [((FLASH, SRAM + 8), "not a multiple of 16"), ((0, SRAM), "not in any memory")]
)
def test_a_fault_lasts_until_a_reset(bases, words):
    driver = Driver()
    driver.start(bases=bases)
    assert (
        driver.wait()[1] == Status.BUS_FAULT | Status.IRQ_RAISED and words in driver.registers.runs[0].reason
    )
    driver.start()
    assert (driver.read(Register.STATUS), len(driver.registers.runs)) == (Status.BUS_FAULT, 1)


def test_weights_are_decoded_again_when_they_change(example_for):
    program, driver = example_for("ethos-u65-256", memory_mode="Shared_Sram"), Driver()
    (stream,), (y,) = program.streams, program.outputs
    weights = stream.regions[0].buffer.content

    def run(weights):
        driver.memory.write(SRAM, bytes(stream.regions[1].size))
        driver.memory.write(FLASH + 0x10000, weights)
        driver.start(stream.commands, (FLASH + 0x10000, SRAM))
        return driver.wait()[1] & 0xFF, driver.memory.read(SRAM + y.offset, y.nbytes)

    assert run(weights) == run(weights) != (0x22, bytes(y.nbytes))
    assert run(bytes(len(weights)))[0] == Status.WEIGHT_FAULT | Status.IRQ_RAISED


@pytest.mark.parametrize("offset", [-4, 2, 0x1000])
def test_there_are_only_words_in_the_window(offset):
    with pytest.raises(UsageError, match="has no register"):
        Driver().read(offset)


def test_a_job_with_branches_takes_the_cycles_of_its_path():
    driver = Driver("ethos-u85-256")
    commands, spent = linked(*LOOP[:7], driver.command("IRQ", 1), *LOOP[7:-1], driver.command("STOP", 2)), []
    for count, history in (0, 2), (5, 3), (2, 3):
        driver.memory.write(SRAM, bytes([count]).ljust(TOTAL + 1, b"\0"))
        expected = driver.memory.twin().time(Job(commands, (FLASH, SRAM), COMMANDS), SYSTEM).cycles
        driver.start(commands)
        cycles, status = driver.wait()
        assert (cycles, status) == (expected, history << 16 | Status.END_REACHED | Status.IRQ_RAISED)
        assert driver.memory.read(SRAM + TOTAL, 1) == bytes([3 * count])
        spent.append(cycles)
    assert spent[0] < spent[2] < spent[1]


def test_a_branch_out_of_the_stream_is_a_branch_fault():
    driver = Driver("ethos-u85-256")
    driver.start(linked(("goto", "end"), driver.command("STOP", 1), "end"))
    assert driver.wait()[1] == Status.BRANCH_FAULT | Status.IRQ_RAISED
