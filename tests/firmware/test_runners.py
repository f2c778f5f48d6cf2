"""Arm's own inference runners, from the wheel of its ML Inference Advisor, boot unchanged."""

import re

import pytest

import npusim
from npusim.checks.finding import Kind
from npusim.hardware.npu import find_npu
from npusim.host.vela import compile_model
from tests.corpus.manifest import CORPUS, entries
from tests.support.matrix import cell, turn
from tests.support.runners import INPUTS, MODEL, OUTPUTS, runner
from tests.support.tools import require_tools

pytestmark = pytest.mark.corpus

BOARDS = {"u55": ("300", "310"), "u65": ("300", "310"), "u85": ("320",)}


@pytest.fixture(autouse=True)
def _qemu():
    require_tools("qemu-system-arm")


def infer(image, model, inputs, size, **options):
    result = npusim.boot(image, data={MODEL: model, INPUTS: inputs}, dumps=[(OUTPUTS, size)], **options)
    assert (result.status, result.notes) == (0, ()), (result.explanation, result.findings)
    return result


def assert_counts_are_those_of_time(result, model, memory_mode=None):
    """The runners leave the timing adapters off. They have fast memory for a U65 or a U85."""
    program = npusim.load(model)
    mode = memory_mode or ("Dedicated_Sram" if program.npu.writes_ext else "Shared_Sram")
    counters = npusim.Simulator(program, program.system("ideal", mode)).time().counters
    printed = re.findall(r"NPU (?:ETHOSU_PMU_)?(ACTIVE|\w+_BEAT_\w+): (\d+)", result.output.decode())
    assert len(printed) >= 4
    assert {name: int(count) for name, count in printed} == {
        name: counters["NPU_ACTIVE" if name == "ACTIVE" else name] for name, _ in printed
    }


def goldens():
    """Each on one of the boards for its NPU, which changes with each commit. Both, with --whole-matrix."""
    chosen = [
        entry for entry in entries("compiled") if entry.get("golden") and entry["file"].endswith(".tflite")
    ]
    for number, entry in enumerate(chosen):
        boards = BOARDS[entry["npu"].split("-")[1]]
        for board in boards:
            is_usual = board == boards[(number + turn()) % len(boards)]
            yield cell(entry, board, usual=is_usual, id=f"{entry['name']}-{board}")


@pytest.mark.parametrize(("entry", "board"), list(goldens()))
def test_goldens(entry, board):
    inputs, expected = (
        b"".join((CORPUS / f).read_bytes() for f in entry["golden"][k]) for k in ("inputs", "expected")
    )
    model, family = CORPUS / entry["file"], entry["npu"].split("-")[1]
    result = infer(runner(board, "tflm", family), model, inputs, len(expected))
    assert (result.board.name, result.npu.name) == (f"corstone-{board}", entry["npu"])
    assert result.dumps == (expected,)
    assert_counts_are_those_of_time(result, model)


@pytest.mark.parametrize(("board", "npu"), [("300", "u55-128"), ("320", "u85-256")])
def test_executorch(shared, board, npu):
    model = shared / "corpus" / "compiled" / f"pte_add_{npu}" / "model.pte"
    program = npusim.load(model)
    inputs = npusim.random_inputs(program)
    (expected,) = npusim.Simulator(program).run(inputs)
    image = runner(board, "executorch", npu[:3])
    result = infer(image, model, b"".join(array.tobytes() for array in inputs), expected.nbytes)
    assert result.dumps == (expected.tobytes(),)
    assert_counts_are_those_of_time(result, model)


def test_each_kernels_instructions(example):
    marks = ["tflite::MicroInterpreter::Invoke", "tflite::*Eval*"]
    result = infer(runner("310", "tflm", "u55"), example, b"", 1, marks=marks)
    (invoke,) = (call for call in result.calls if call.symbol.name.endswith("Invoke"))
    kernels = [call for call in result.calls if call.depth == 1 and invoke.start < call.start < invoke.end]
    assert {"conv.cc", "depthwise_conv.cc", "fully_connected.cc"} <= {call.symbol.file for call in kernels}
    assert 0.99 < sum(call.instructions for call in kernels) / invoke.instructions < 1


@pytest.mark.parametrize(
    ("family", "compiled", "flags", "options", "words"),
    [
        (
            "u55",
            "u55-128",
            (),
            {"npu": "u55-64"},
            "compiled for ethos-u55-128, and the board has ethos-u55-64",
        ),
        ("u55", "u55-128", ("--cop-format", "COP2"), {}, "called from tflite::Eval (ethosu.cc)"),
        ("u55", "u65-256", (), {}, "ethosu_init gave up"),
    ],
)
def test_the_drivers_refusal_is_explained(example, family, compiled, flags, options, words):
    model = compile_model(example.read_bytes(), find_npu(compiled), flags=flags).model
    result = npusim.boot(runner("310", "tflm", family), data={MODEL: model}, **options)
    assert (result.status, result.jobs) == (1, ())
    assert [(finding.kind, words in finding.message) for finding in result.findings] == [(Kind.DRIVER, True)]
