"""Does every damaged or unknown stream end in a StreamError that says where and why?"""

import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npusim import isa
from npusim.errors import StreamError
from npusim.isa import limits
from npusim.operations import Kernel, Wait
from npusim.report.disassembly import summary
from tests.isa.streams import INT8, U55, U65, U85, stream

HUGE = {"OFM_HEIGHT_M1": 4095, "OFM_WIDTH_M1": 4095}


@pytest.mark.parametrize(
    ("npu", "action", "changes", "message"),
    [
        (U55, ["CONV"], {"IFM_PAD_TOP": 4}, "the padding leaves an IFM of 0x6 pixels"),
        (
            U55,
            ["CONV"],
            {"KERNEL_STRIDE": {"decomposition": "4X4"}},
            "4x4 kernel decomposition is not supported",
        ),
        (U55, ["CONV"], {"KERNEL_STRIDE": {"x_dilated": 1}, "KERNEL_WIDTH_M1": 3}, "the even width 4"),
        (U55, ["CONV"], {"ACC_FORMAT": "F16"}, "floating-point accumulator"),
        (U55, ["CONV"], {"PARALLEL_MODE": 1}, "asks for two cores, and the ethos-u55-128 has one"),
        (U65, ["CONV"], {"PARALLEL_MODE": None}, r"one core of two .*\(never set: PARALLEL_MODE\)"),
        (U55, ["CONV"], {"ACTIVATION": "TANH"}, "activation TANH from int8 to int8"),
        (U55, ["CONV"], {"ACTIVATION_MIN": 5, "ACTIVATION_MAX": 4}, "ACTIVATION_MIN is 5, which is above"),
        (U55, ["CONV"], {"IFM_PRECISION": {"precision": "B64"}}, "a 64-bit IFM"),
        (U55, ["POOL", "REDUCE_SUM"], {}, "gives one channel, but the OFM has 8"),
        (U55, ["ELEMENTWISE", "ADD"], {"IFM_UPSCALE": "ZEROS"}, "elementwise operation with upscaling"),
        (U55, ["DMA_START"], {"DMA0_DST_REGION": {"stride_mode": "2D"}}, "a 2D DMA"),
        (U65, ["DMA_START"], {"DMA0_DST_REGION": {"stride_mode": "2D"}}, "a DMA of no bytes"),
        (U85, ["CONV"], {"ACC_FORMAT": {"microblock": "4X4"}}, "ethos-u85-256 has no 4X4 microblock"),
        (
            U85,
            ["CONV"],
            {"ACTIVATION": {"function": "S8_S32", "table": 2}},
            "overruns the 2048 of table memory",
        ),
        (U85, ["CONV"], {"IFM_PRECISION": INT8 | {"storage": "TILE3X1"}}, "an IFM with storage TILE3X1"),
        (U85, ["CONV"], {"OFM_PRECISION": {"storage": "CHAINED"}, "OFM_REGION": 3}, "chain buffer 3"),
        (U85, ["RESIZE", "NEAREST"], {}, "a resize whose OFM shift is below 16"),
        (U85, ["POOL", "AVERAGE"], {"OFM_PRECISION": INT8}, "AVERAGE with a scale for each channel"),
        (U85, ["CONV"], HUGE | {"OFM_DEPTH_M1": 4095}, "elements in one operand, and npusim's limit is"),
        (U85, ["CONV"], HUGE | {"OFM_BLK_HEIGHT_M1": 0, "OFM_BLK_WIDTH_M1": 0}, "16,777,216 block jobs"),
        (U85, ["DMA_START"], {"DMA0_SRC_REGION": {"indexed": 1}, "DMA0_IDX_MAX": 2**30}, "npusim's limit"),
    ],
)
def test_an_impossible_or_unknown_operation_is_refused_at_its_offset(npu, action, changes, message):
    commands = stream(npu, *action, **changes)
    with pytest.raises(StreamError, match=message) as caught:
        isa.decode(commands, npu)
    assert caught.value.offset == len(commands) - 8


@pytest.mark.parametrize(
    ("npu", "words", "message"),
    [
        (U55, [0x0000_03FF], "unknown opcode 0x03ff"),
        (U55, [0x0000_0007], "unknown opcode 0x0007; the stream is damaged or not for an Ethos-U55 or U65"),
        (U55, [0x0003_0107], "NPU_SET_IFM_UPSCALE has the reserved mode 3"),
        (U55, [0x0021_0006], "NPU_OP_ELEMENTWISE has the reserved mode 33"),
        (U55, [0x0000_4000], "cut in the middle of NPU_SET_IFM_BASE0"),
        (U85, [0x0000_4100, 16, 0], "it branches to 0x10, which is no word of its 16 bytes"),
        (U85, [], "ends without NPU_OP_STOP"),
    ],
)
def test_a_bad_command_is_refused_at_its_offset(npu, words, message):
    with pytest.raises(StreamError, match=f"^stream offset 0x4: .*{message}"):
        isa.decode(struct.pack(f"<{1 + len(words)}I", 0x0001_010F, *words), npu)


def test_the_number_of_operations_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "LIMITS", limits.LIMITS._replace(operations=3))
    wait, stop = (isa.command_set(U55)[name].encode() for name in ("OP_DMA_WAIT", "OP_STOP"))
    assert len(isa.decode(wait * 3 + stop, U55)) == 3
    with pytest.raises(StreamError, match="asks for 4 operations"):
        isa.decode(wait * 4 + stop, U55)


def random_commands(npu):
    """Real opcodes with any operand, mostly small ones: wholly random words seldom get past the parser."""
    parameters = st.integers(0, 15) | st.integers(0, 15).map(lambda bit: 1 << bit) | st.integers(0, 0xFFFF)
    words = st.tuples(
        st.sampled_from(list(isa.command_set(npu).by_code)), parameters, st.integers(0, 2**32 - 1)
    )
    return st.lists(
        words.map(lambda w: struct.pack("<HHI", *w)[: 8 if w[0] & 0x4000 else 4]), max_size=8
    ).map(b"".join)


@pytest.mark.parametrize("npu", [U55, U65, U85], ids=str)
@settings(max_examples=150)
@given(data=st.data())
def test_any_words_give_operations_or_a_stream_error(npu, data):
    action = data.draw(st.sampled_from([2, 3, 5, 6, 7, 0x10])) | data.draw(st.integers(0, 9)) << 16
    noise = data.draw(random_commands(npu) | st.binary(max_size=12))
    commands = stream(npu, "IRQ")[:-4] + noise + struct.pack("<II", action, 0)
    with suppress(StreamError):
        list(isa.disassemble(commands, npu))
        for operation in isa.decode(commands, npu):
            assert summary(operation)
            assert isinstance(operation, Wait) or list(operation.accesses())
            if isinstance(operation, Kernel):
                isa.block_fault(operation, npu)
