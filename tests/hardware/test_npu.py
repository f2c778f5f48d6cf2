"""Is each NPU's file whole, and is a changed NPU kept?"""

import re

import pytest
from msgspec import structs

import npusim
from npusim.hardware.npu import NPUS, find_npu
from tests.support.paths import ROOT


@pytest.mark.parametrize("name", NPUS)
def test_every_value_has_its_unit_and_source(name):
    lines = (ROOT / "configs" / "npus" / f"{name}.toml").read_text().splitlines()
    values = [line for line in lines if re.match(r"(?!family)\w+ = ", line)]
    assert len(values) > 20
    assert [line for line in values if not re.search(r"  # .+; .+", line)] == []


@pytest.mark.parametrize("name", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-2048"])
def test_the_config_word_is_the_one_that_vela_writes(example_for, name):
    assert example_for(name).streams[0].header.config == NPUS[name].config_word


def test_a_changed_npu_is_the_one_that_is_timed(example):
    stock = NPUS["ethos-u55-128"]
    wide = structs.replace(stock, timing=structs.replace(stock.timing, bus_bytes=16))
    assert find_npu(wide) is wide
    before, after = (npusim.Simulator(npusim.load(example, npu), "ideal").time() for npu in (stock, wide))
    assert after.ports.sram.read_beats < 0.7 * before.ports.sram.read_beats
