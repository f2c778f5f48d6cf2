"""Do the command tables encode and decode alike, and as Arm's own table does?"""

from itertools import combinations

import pytest
from ethosu.vela.ethos_u55_regs import ethos_u55_regs as arm
from hypothesis import given
from hypothesis import strategies as st

from npusim import isa
from npusim.errors import UsageError
from npusim.isa.encoding import LONG
from tests.isa.streams import U55, U85

both_sets = pytest.mark.parametrize("npu", [U55, U85], ids=str)


def values_of(field):
    if field.modes:
        return st.sampled_from(list(field.modes.values()))
    lowest = -(1 << field.width - 1) * field.signed
    return st.integers(lowest, lowest + (1 << field.width) - 1)


@both_sets
@given(data=st.data())
def test_fields_survive_a_round_trip(npu, data):
    commands = isa.command_set(npu)
    for command in data.draw(
        st.lists(st.sampled_from(list(commands.by_name.values())), min_size=10, max_size=10)
    ):
        values = {field.name: data.draw(values_of(field)) for field in command.fields}
        offset, found, operand = next(commands.parse(command.encode(**values)))
        value = found.decode(operand, offset)
        assert found is command
        assert ([value] if len(values) == 1 else list(vars(value).values())) == list(values.values())


@both_sets
def test_no_two_commands_or_fields_share_bits(npu):
    commands = isa.command_set(npu)
    assert len(commands.by_name) == len(commands.by_code)
    for command in commands.by_name.values():
        masks = [(1 << field.width) - 1 << field.low for field in command.fields]
        assert not any(a & b for a, b in combinations(masks, 2)), command.name
        assert command.code & LONG or not sum(masks) & 0xFFFF_FFFF, f"{command.name} has no payload"


def test_u55_opcodes_are_those_of_velas_register_table():
    theirs = {code.name: code.value for code in arm.cmd0} | {
        code.name: LONG | code.value for code in arm.cmd1
    }
    assert {command.mnemonic: code for code, command in isa.command_set(U55).by_code.items()} == theirs


def test_an_address_keeps_its_top_byte_in_the_parameter():
    commands = isa.command_set(U85)
    assert commands["OFM_BASE1"].encode(0xAB_1234_5678).hex(" ", 2) == "1140 ab00 7856 3412"
    assert commands["IFM_STRIDE_X"].encode(-2).hex(" ", 2) == "0440 ff00 feff ffff"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("IFM_PAD_TOP", 128, "NPU_SET_IFM_PAD_TOP: value is 128, and must be from 0 to 127"),
        ("OFM_WIDTH_M1", -1, "must be from 0 to 65535"),
        ("OP_POOL", "MIN", "NPU_OP_POOL: mode is 'MIN', and must be one of MAX, AVERAGE, REDUCE_SUM"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(name, value, message):
    with pytest.raises(UsageError, match=message):
        isa.command_set(U55)[name].encode(value)
