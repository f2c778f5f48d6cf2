"""Are a U85's branches run, timed along the path that a run takes, and checked along every path?"""

import numpy as np
import pytest

import npusim
from npusim import isa
from npusim.checks.finding import Kind
from npusim.device import AddressMap, Device, Job, Segment
from npusim.errors import BranchError
from npusim.program import Buffer, Extent, Program, Purpose, Stream, Tensor
from npusim.timing import simulate
from tests.isa.streams import U85, stream

COMMANDS = isa.command_set(U85)
COUNT, FLAG, TOTAL, SPARE, ARENA_BYTES = 0, 16, 32, 48, 64
ONE = dict.fromkeys(["OFM_HEIGHT_M1", "OFM_WIDTH_M1", "OFM_DEPTH_M1"], 0)
WAIT, STOP = COMMANDS["OP_KERNEL_WAIT"].encode(0), COMMANDS["OP_STOP"].encode(0xFFFF)


def compute(mode, source, scalar, result, **changes):
    """One int8 element with a scalar. It sets every register."""
    registers = ONE | {
        "IFM_BASE0": source,
        "OFM_BASE0": result,
        "IFM2_BROADCAST": "SCALAR",
        "OP_SCALAR": scalar,
    }
    return stream(U85, "ELEMENTWISE", mode, **registers | changes)[:-4] + WAIT


def linked(*parts):
    """A string is a label, and ("if" or "goto", label) a branch."""
    labels, at = {}, 0
    for part in parts:
        labels[part] = at
        at += len(part) if isinstance(part, bytes) else 8 * isinstance(part, tuple)
    return b"".join(
        COMMANDS["OP_BRANCH"].encode(labels[part[1]], part[0] == "if") if isinstance(part, tuple) else part
        for part in parts
        if not isinstance(part, str)
    )


def program_of(*parts):
    """From the count and the total to the total."""
    arena = Buffer(Purpose.ARENA, ARENA_BYTES)
    count, total = (
        Tensor(name, (), np.dtype(np.int8), arena, at) for name, at in (("count", COUNT), ("total", TOTAL))
    )
    node = Stream(U85, linked(*parts), {1: Extent(arena, 0, ARENA_BYTES)}, (count, total), (total,))
    return Program("branching", U85, (node,), node.inputs, node.outputs, memory_mode="Shared_Sram")


def run(simulator, count, total=0):
    return simulator.run([np.int8(count), np.int8(total)])[0]


TEST = compute("CMP_GT", COUNT, 0, FLAG)
# while count > 0: total += 3; count -= 1
LOOP = (
    *("again", TEST, ("if", "body"), ("goto", "end")),
    *("body", compute("ADD", TOTAL, 3, TOTAL), compute("SUB", COUNT, 1, COUNT), ("goto", "again")),
    *("end", STOP),
)


@pytest.mark.parametrize("count", [-3, 0, 1, 40])
def test_a_loop_runs_as_often_as_its_input_says(count):
    simulator = npusim.Simulator(program_of(*LOOP))
    assert run(simulator, count, 5) == 5 + 3 * max(count, 0)
    steps = list(simulator.steps([np.int8(count), np.int8(1)]))
    assert (len(steps), simulator.outputs()[0]) == (1 + 3 * max(count, 0), 1 + 3 * max(count, 0))


def test_cycles_are_those_of_the_path_taken_and_say_so():
    simulator, cycles = npusim.Simulator(program_of(*LOOP), "ideal"), []
    assert "path of random inputs" in " ".join(simulator.time().system.assumed)
    for count in 2, 4, 6:
        run(simulator, count)
        cycles.append(simulator.time().cycles)
    assert (
        cycles[1] - cycles[0] == pytest.approx(cycles[2] - cycles[1], rel=0.02)
        and cycles[1] > 1.5 * cycles[0]
    )
    assert "path of the last input, through 14 branches" in " ".join(simulator.time().system.assumed)
    with pytest.raises(npusim.UsageError, match=r"Simulator\.time"):
        simulate(simulator.program)


def test_commands_that_are_passed_over_take_no_time():
    short, long = (program_of(("goto", "end"), TEST * times, "end", TEST, STOP) for times in (1, 50))
    assert npusim.Simulator(short).time().cycles == npusim.Simulator(long).time().cycles


def test_registers_hold_what_the_path_wrote():
    scalar, add = COMMANDS["OP_SCALAR"].encode, COMMANDS["OP_ELEMENTWISE"].encode("ADD")
    places = COMMANDS["IFM_BASE0"].encode(TOTAL) + COMMANDS["OFM_BASE0"].encode(TOTAL)
    simulator = npusim.Simulator(
        program_of(TEST, scalar(7), ("if", "add"), scalar(9), "add", places, add, STOP)
    )
    assert (run(simulator, 1), run(simulator, 0)) == (7, 9)


def test_the_flag_is_bit_0_of_the_last_single_result_even_if_that_is_overwritten():
    wide = compute("MUL", COUNT, 0, FLAG, OFM_DEPTH_M1=1, IFM_BROADCAST="C")
    parts = (
        compute("ADD", COUNT, 0, FLAG),
        wide,
        ("if", "odd"),
        STOP,
        "odd",
        compute("ADD", TOTAL, 1, TOTAL),
        STOP,
    )
    simulator = npusim.Simulator(program_of(*parts))
    assert [run(simulator, count) for count in (2, 3, -1, 4)] == [0, 1, 1, 0]
    mnemonics = [line.mnemonic for line in isa.disassemble(linked(*parts), U85)]
    assert mnemonics.count("NPU_OP_STOP") == 2


def test_a_loop_that_never_ends_is_stopped():
    with pytest.raises(npusim.StreamError, match="has not ended after 65,536 branches"):
        run(npusim.Simulator(program_of("again", ("goto", "again"), STOP)), 0)


@pytest.mark.parametrize("hazardous", [0, 1])
def test_a_hazard_is_found_on_either_path(hazardous):
    arms = [compute("ADD", SPARE if arm == hazardous else COUNT, 1, TOTAL) for arm in (0, 1)]
    program = program_of(TEST, ("if", "other"), arms[0], ("goto", "end"), "other", arms[1], "end", STOP)
    (finding,) = npusim.check(program).findings
    assert finding.kind is Kind.NEVER_WRITTEN
    assert finding.sites[0].offset == program.streams[0].commands.index(arms[hazardous]) + len(TEST) - 8


def test_a_race_between_iterations_is_found():
    """The next test reads the count while it is still being written."""
    racing = [part[:-4] if part is LOOP[6] else part for part in LOOP]
    racing[1] = compute("CMP_GT", COUNT, 0, FLAG, BLOCKDEP=3)
    assert [finding.kind for finding in npusim.check(program_of(*racing)).findings] == [Kind.READ_AFTER_WRITE]


def test_a_branch_on_a_flag_that_nothing_set_is_found():
    (finding,) = npusim.check(program_of(("if", "end"), TEST, "end", STOP)).findings
    assert (finding.kind, finding.sites[0].offset) == (Kind.REGISTER_UNSET, 0)


def test_with_too_many_paths_each_operation_is_still_checked():
    parts = [
        part
        for n in range(9)
        for part in (
            TEST,
            ("if", f"{n}"),
            ("goto", f"after {n}"),
            f"{n}",
            compute("ADD", TOTAL if n else SPARE, 1, TOTAL),
            f"after {n}",
        )
    ]
    result = npusim.check(program_of(*parts, STOP))
    assert {finding.kind for finding in result.findings} == {Kind.NEVER_WRITTEN}
    assert [warning.kind for warning in result.warnings] == [Kind.MANY_PATHS]


def test_a_device_runs_and_times_the_path():
    device, system = Device(U85, AddressMap([Segment("sram", 0, ARENA_BYTES)])), program_of(*LOOP).system()
    job = Job(linked(*LOOP[:7], COMMANDS["OP_IRQ"].encode(1), *LOOP[7:]), (None, 0))
    device.write(COUNT, bytes([4]))
    before = device.time(job, system).cycles
    assert device.read(TOTAL, 1) == bytes([0])
    assert [signal.mask for signal in device.run(job)] == [1, 1, 1, 1, 0xFFFF]
    assert (device.read(TOTAL, 1), device.time(job, system).cycles) == (bytes([12]), before)
    with pytest.raises(BranchError):
        device.run(Job(linked(("goto", "end"), STOP, "end"), (None, 0)))
