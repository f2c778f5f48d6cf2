"""`npusim check`."""

import json

import pytest

from npusim import isa
from npusim.hardware.npu import NPUS
from npusim.host.vela import compile_model
from npusim.operations import Queue, Wait
from tests.support.operators import Operators

NPU = "ethos-u55-128"


@pytest.fixture
def checked(cli, tmp_path):
    def checked(*args):
        result = cli("check", *args, "--json", tmp_path / "check.json")
        assert max(map(len, result.out.splitlines())) <= 100
        return result, json.loads((tmp_path / "check.json").read_text())

    return checked


@pytest.fixture
def compiled(example, tmp_path):
    path = tmp_path / "example_vela.tflite"
    build = compile_model(example.read_bytes(), NPUS[NPU])
    path.write_bytes(build.model)
    path.with_name("example_debug.xml").write_bytes(build.database)
    return path


def test_a_sound_model(checked, compiled):
    result, saved = checked(compiled, "--map")
    assert (result.status, saved["findings"], saved["warnings"]) == (0, [], [])
    assert all(words in result.out for words in ("No findings", "int8 1x96x96x3", "Activations", "Constants"))
    tensors = saved["memory_map"]["activations"]
    assert (tensors[0]["kind"], tensors[0]["size"]) == ("input", 96 * 96 * 3)
    assert max(tensor["end"] for tensor in tensors) <= saved["memory"]["sram"]["needed"]


def test_a_weakened_wait_is_explained_and_stops_a_run(cli, checked, compiled, example_for):
    (stream,) = example_for(NPU).streams
    wait = next(op for op in stream.operations if isinstance(op, Wait) and op.queue is Queue.DMA)
    data = bytearray(compiled.read_bytes())
    at = data.index(stream.commands) + wait.offset
    data[at : at + 4] = isa.command_set(stream.npu)["OP_DMA_WAIT"].encode(1)
    compiled.write_bytes(data)

    result, saved = checked(compiled)
    finding = saved["findings"][0]
    assert (result.status, finding["kind"]) == (1, "read-after-write")
    assert [site["operation"] for site in finding["sites"]] == ["DMA", "CONV"]
    assert all(site["layer"] for site in finding["sites"])
    assert finding["fix"] == f"put DMA_WAIT 0 before {finding['sites'][1]['offset']:#x}"
    assert finding["fix"] in result.out
    assert cli("run", compiled).status == 1


@pytest.mark.parametrize(
    ("register", "kind"),
    [("OFM_PRECISION", "register never set"), ("SCALE_BASE", "misaligned")],
)
def test_a_spoilt_register_is_a_finding(cli, checked, compiled, example_for, register, kind):
    """The first write of one gives way to a write of another, and the second is moved by a byte."""
    (stream,) = example_for(NPU).streams
    commands = isa.command_set(stream.npu)
    offset, _, operand = next(entry for entry in commands.parse(stream.commands) if entry[1].name == register)
    patch = commands[register].encode(operand + 1) if kind == "misaligned" else commands["BLOCKDEP"].encode(0)
    data = bytearray(compiled.read_bytes())
    at = data.index(stream.commands) + offset
    data[at : at + len(patch)] = patch
    compiled.write_bytes(data)

    result, saved = checked(compiled)
    assert (result.status, cli("run", compiled).status) == (1, 1)
    assert kind in [finding["kind"] for finding in saved["findings"]]


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (("--npu", "ethos-u55-256"), "refused by the driver"),
        (("--set", "sram.size=1000"), "memory too small"),
        (("--memory-mode", "Dedicated_Sram"), "memory mode"),
    ],
)
def test_the_wrong_board_is_a_finding(checked, compiled, options, kind):
    result, saved = checked(compiled, *options)
    assert (result.status, saved["findings"][0]["kind"]) == (1, kind)


def test_a_memory_mode_that_vela_would_refuse(checked, example):
    result, saved = checked(example, "--npu", NPU, "--memory-mode", "Dedicated_Sram")
    assert (result.status, saved["findings"][0]["kind"]) == (1, "memory mode")


def test_cpu_operators_are_listed_but_are_no_finding(checked, tmp_path):
    m = Operators()
    y = m.cast(m.conv(m.input((1, 4, 4, 8), "int8"), 8), "float32")
    result, saved = checked(m.save(tmp_path / "mixed.tflite", y), "--npu", NPU)
    assert (result.status, saved["cpu_operators"], saved["outputs"][0]["dtype"]) == (0, ["CAST"], "float32")
    assert "must register CAST" in result.out
