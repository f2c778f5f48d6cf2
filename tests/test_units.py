import pytest

from npusim import System, UsageError
from npusim.hardware.npu import find_npu
from npusim.units import byte_count


@pytest.mark.parametrize("text", ["262144", "262_144", "256KB", "256 KiB", "256k", "0.25MB", "0x40000"])
def test_a_size_may_have_a_unit(text):
    assert byte_count(text) == System().replace({"sram.size": text}).sram.size == 262_144


@pytest.mark.parametrize("text", ["", "-1", "256 kilobytes", "1e3"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(UsageError, match="such as 65536 or 256KB"):
        System().replace({"sram.size": text})


@pytest.mark.parametrize("name", ["U55-128", "ethos_u55_128", "Arm Ethos-U55 128", "EthosU55-128"])
def test_an_npu_may_be_named_as_people_name_it(name):
    assert find_npu(name).name == "ethos-u55-128"
