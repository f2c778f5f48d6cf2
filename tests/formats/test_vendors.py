"""Models as vendors' tools package them."""

import struct

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Model
from npusim.checks.finding import Kind
from tests.formats.containers import c_source

NPU = "ethos-u55-128"
SEPARATE = "--separate-io-regions --cop-format COP2"


@pytest.fixture
def program(subject):
    return npusim.load(subject.source, NPU)


@pytest.fixture
def parts(program):
    """The payload and the weights."""
    (stream,) = program.streams
    return stream.payload, stream.regions[0].buffer.content


@pytest.fixture
def places(program):
    sides = {"inputs": program.inputs, "outputs": program.outputs}
    return {side: [f"1:{t.offset}:{'x'.join(map(str, t.shape))}" for t in sides[side]] for side in sides}


def test_ruhmis_three_files(subject, program, parts, write):
    arena = program.streams[0].regions[1].size
    rows = [f'{{ "scratch", 3, {arena}, "ARENA", 0x0 }},']
    for role, tensors in (("INPUT", program.inputs), ("OUTPUT", program.outputs)):
        rows += (f'{{ "{t.name}", 0, {t.nbytes}, "{role}_TENSOR", {t.offset:#x} }},' for t in tensors)
    path = write(c_source(parts[0], "sub_0000_command_stream"), "sub_0000_command_stream.c")
    alone = npusim.load(path)
    assert npusim.Simulator(alone).time().cycles == npusim.Simulator(program).time().cycles
    assert not npusim.check(alone).findings
    with pytest.raises(npusim.UsageError, match=r"without its weights.*--region 0=FILE"):
        npusim.Simulator(alone).run([])

    write(c_source(parts[1], "sub_0000_model_data"), "sub_0000_model_data.c")
    write("const TensorInfo sub_0000_tensors[] = {\r\n" + "\r\n".join(rows) + "};", "sub_0000_tensors.c")
    whole = npusim.load(path)
    assert [(t.name, t.shape) for t in whole.tensors] == [(t.name, t.shape) for t in program.tensors]
    subject.assert_computed_by(whole)
    regions, first = whole.streams[0].regions, whole.inputs[0]
    assert (regions[2], regions[3]) == (regions[1], (first.buffer, first.offset, first.nbytes))


def test_weights_among_other_arrays(subject, parts, places, write):
    payload, weights = parts
    text = (
        c_source(payload, "tensor_data1")
        + c_source(weights, "tensor_data2")
        + c_source(bytes(9999), "sample")
    )
    found = npusim.load(write(text, "eon.cpp"), **places)
    assert "tensor_data2" in found.assumed[0]
    subject.assert_computed_by(found)


def test_two_builds_in_one_file_are_told_apart_by_options(subject, parts, places, write):
    payload, weights = parts
    build = c_source(payload, "commands") + c_source(weights, "weights")
    other = c_source(payload, "commands") + c_source(weights[::-1], "weights")
    path = write(other + build, "eon.cpp")
    lines = [n for n, line in enumerate(path.read_text().splitlines(), 1) if "[]" in line]
    with pytest.raises(npusim.UsageError, match="without its weights"):
        subject.assert_computed_by(npusim.load(path, array=str(lines[2]), **places))
    with pytest.raises(npusim.UsageError, match="several arrays could be region 0"):
        npusim.load(path, array=str(lines[2]), regions={0: "weights"})
    subject.assert_computed_by(
        npusim.load(path, array=str(lines[2]), regions={0: f"{path}:{lines[3]}"}, **places)
    )


def literals(name, data, spell):
    rows = ("".join(map(spell, data[at : at + 40])) for at in range(0, len(data), 40))
    return (
        f"static const int8_t {name}[{len(data)}] =\n" + "\n".join(f'"{row}" // "' for row in rows) + "\n;\n"
    )


def as_text(byte):
    special = {10: r"\n", 34: r"\"", 92: r"\\"}
    return special.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")


@pytest.mark.parametrize("spell", [r"\x{:02x}".format, as_text])
def test_tvms_string_literals_with_a_region_for_each_tensor(compile_model, write, spell):
    model = Model()
    built = compile_model(model, model.conv(model.input((1, 6, 5, 3)), 8, 3), vela_flags=SEPARATE)
    (stream,) = built.streams
    arrays = {"weights": stream.regions[0].buffer.content, "cms_data": stream.payload}
    opened = npusim.load(write("".join(literals(name, data, spell) for name, data in arrays.items())))
    inputs = npusim.random_inputs(built)
    np.testing.assert_array_equal(
        *(npusim.Simulator(each).run(inputs)[0] for each in (opened, built)), strict=True
    )


def test_a_model_behind_a_header(subject, write):
    model, header = subject.build().model, b'{"model_offset": 1024}'.ljust(1024, b"\0")
    opened = npusim.load(write(header + model))
    subject.assert_computed_by(opened)
    assert npusim.check(opened).memory["ext"].needed == 1024 + len(model)
    image = write(header + subject.build(npu="ethos-u85-256").model.ljust(0x4000 - 1024, b"\xff") + model)
    with pytest.raises(npusim.UsageError, match="at the offsets 0x400, 0x4000"):
        npusim.load(image)
    assert npusim.load(image, array="0x4000").npu.name == NPU


def test_commands_with_no_header(subject, program, parts, places, write):
    path = write(program.streams[0].commands)
    with pytest.raises(npusim.UsageError, match="name one with --npu"):
        npusim.load(path)
    subject.assert_computed_by(npusim.load(path, NPU, regions={0: parts[1]}, **places))


def test_an_unknown_cop2_entry_is_passed_over(subject, write):
    raw = subject.build("--output-format", "raw", "--cop-format", "COP2").model
    payload, entry = np.load(write(raw))["cmd_data"].tobytes(), struct.pack("<II8x", 7, 8)
    length = struct.pack("<Q", len(payload) - 16 + len(entry))
    (stream,) = npusim.load(write(payload[:8] + length + entry + payload[16:])).streams
    assert payload.endswith(stream.commands) and stream.operations


@pytest.mark.parametrize("npu", ["ethos-u65-256", "ethos-u65-512", "ethos-u55-256"])
def test_a_u65_is_known_by_its_commands_where_old_vela_names_no_product(subject, write, npu):
    model = subject.build("--debug-force-legacy-core", npu=npu).model
    product = model.index(b"COP1") + 11
    opened = npusim.load(write(model[:product] + b"\0" + model[product + 1 :]))
    assert opened.npu.name == npu
    subject.assert_computed_by(opened)
    refusals = [(Kind.DRIVER, "upgrade Vela, and compile it again")] * ("u65" in npu)
    assert [(finding.kind, finding.fix) for finding in npusim.check(opened).findings] == refusals


def test_a_flash_image_that_begins_with_a_model(subject, write):
    model = subject.build().model
    image = write(2 * model.ljust(1 << 16, b"\xff"))
    with pytest.raises(npusim.UsageError, match="at the offsets 0x0, 0x10000"):
        npusim.load(image)
    opened = npusim.load(image, array="0")
    subject.assert_computed_by(opened)
    assert len(model) <= npusim.check(opened).memory["ext"].needed <= len(model) + 256


def test_a_model_behind_a_header_in_a_c_array(subject, write):
    subject.assert_computed_by(npusim.load(write(c_source(bytes(64) + subject.build().model))))
