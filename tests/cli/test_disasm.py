import re
import subprocess
import sys

import pytest

from npusim.errors import StreamError
from npusim.performance import replace
from npusim.program import Layer
from npusim.report.disassembly import listing

NPU = ("--npu", "ethos-u55-128")


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
def test_every_word_of_the_stream_is_listed_at_its_offset(cli, example, example_for, npu):
    status, out, _ = cli("disasm", example, "--npu", npu)
    listed = b""
    for offset, words in re.findall(r"^(0x\w{6})  (\w{8}(?: \w{8})?) +NPU_", out, re.MULTILINE):
        assert int(offset, 16) == len(listed)
        listed += b"".join(bytes.fromhex(word)[::-1] for word in words.split())
    assert (status, listed) == (0, example_for(npu).streams[0].commands)


def test_fields_summaries_and_layer_names_are_shown(cli, example):
    out = cli("disasm", example, *NPU).out
    assert re.search(r"NPU_SET_IFM_PRECISION +signed precision=B8 layout=NHWC ", out)
    assert re.search(r"NPU_SET_ACTIVATION_MIN +65408 \(-128\)", out)
    assert re.search(r"NPU_OP_CONV +# CONV 96x96x3 int8 r1\+0x\w+ -> .*kernel 3x3.*, block \w+ \[.+\]", out)


def test_brief_gives_one_line_for_each_operation(cli, example, example_for):
    lines = cli("disasm", example, *NPU, "--brief").out.splitlines()[1:]
    assert [int(line.split()[0], 16) for line in lines] == [
        each.offset for each in example_for().streams[0].operations
    ]


def test_a_stream_with_a_reserved_mode_is_listed_whole_before_it_is_refused(example_for):
    program, lines = example_for(), []
    damaged = replace(program.streams[0], commands=bytes.fromhex("07010300") + program.streams[0].commands)
    with pytest.raises(StreamError, match="offset 0x0: NPU_SET_IFM_UPSCALE has the reserved mode 3"):
        for line in listing(replace(program, nodes=(damaged,))):
            lines.append(line)
    assert lines[1].endswith("RESERVED(3)")
    assert "NPU_OP_STOP" in lines[-1]


def test_a_layer_name_cannot_steer_the_terminal(example_for):
    program = example_for()
    stream = program.streams[0]
    renamed = replace(stream, layers=dict.fromkeys(stream.layers, Layer(0, "a\x1b[2J\nb", "CONV_2D")))
    lines = list(listing(replace(program, nodes=(renamed,))))
    assert all(line.isprintable() for line in lines)
    assert any(line.endswith(r"[a\x1b[2J\nb]") for line in lines)


def test_a_closed_pipe_ends_the_listing_quietly(example):
    command = [sys.executable, "-m", "npusim", "disasm", example, *NPU]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
