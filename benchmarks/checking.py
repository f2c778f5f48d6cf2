"""Checking a model beside timing it, and how checking grows with the length of a stream."""

import time

import npusim
from benchmarks.measure import SOURCES, print_table
from npusim import isa
from npusim.checks.hazards import findings
from npusim.performance import replace
from npusim.program import ARENA, CONSTANTS

BUILDS = [
    ("mlperf_vww", "ethos-u55-128", "Performance"),
    ("mobilenet_v2_1.0_224_int8", "ethos-u55-128", "Performance"),
    ("mobilenet_v2_1.0_224_int8", "ethos-u55-128", "Size"),
    ("mobilenet_v2_1.0_224_int8", "ethos-u65-512", "Performance"),
    ("mobilenet_v2_1.0_224_int8", "ethos-u85-256", "Performance"),
]
ROUNDS = 7


def refill(program):
    """Commands that drain the queues and copy constants into the input, which a run has overwritten."""
    (tensor,), commands = program.inputs, isa.command_set(program.npu)
    sequence = {
        "OP_KERNEL_WAIT": 0,
        "DMA0_SRC_REGION": CONSTANTS,
        "DMA0_SRC": 0,
        "DMA0_DST_REGION": ARENA,
        "DMA0_DST": tensor.offset,
        "DMA0_LEN": tensor.nbytes,
    }
    setup = b"".join(commands[name].encode(value) for name, value in sequence.items())
    return setup + commands["OP_DMA_START"].encode() + commands["OP_DMA_WAIT"].encode(0)


def repeated(program, times):
    """With its stream so many times over, decoded but with nothing else cached."""
    (stream,) = program.streams
    body, stop = stream.commands[:-4], stream.commands[-4:]
    longer = replace(stream, commands=refill(program).join([body] * times) + stop)
    assert len(longer.operations) >= len(stream.operations) * times
    return replace(program, nodes=(longer,))


def milliseconds(function, program, times=1):
    """The best CPU time."""
    spent = []
    for _ in range(ROUNDS):
        fresh, start = repeated(program, times), time.process_time()
        function(fresh)
        spent.append(time.process_time() - start)
    return 1e3 * min(spent)


def main():
    rows = []
    for name, npu, goal in BUILDS:
        program = npusim.load(SOURCES / f"{name}.tflite", npu, vela_flags=("--optimise", goal))
        assert not findings(repeated(program, 10))  # a finding would end the search early
        timing = milliseconds(lambda copy: npusim.Simulator(copy).time(), program)
        hazards = milliseconds(findings, program)
        whole, longer = (milliseconds(npusim.check, program, times) for times in (1, 10))
        figures = [f"{spent:.1f}" for spent in (timing, hazards, whole)]
        rows.append([f"{name}, {npu}, {goal}", *figures, f"{whole / timing:.2f}", f"{longer / whole:.1f}"])
    header = ["Build", "Timing, ms", "Hazards, ms", "Whole check, ms", "Check / timing", "10x the stream"]
    print_table("Checking", header, rows)


if __name__ == "__main__":
    main()
