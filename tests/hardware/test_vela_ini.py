import pytest

import npusim
from npusim.errors import FormatError
from npusim.hardware.npu import NPUS, find_npu
from npusim.hardware.system import PORTS, resolve_system
from npusim.hardware.vela_ini import SYSTEM_CONFIG, from_vela_ini, to_vela_ini

U55 = find_npu("ethos-u55-128")
BOARDS = """\
; two boards
[System_Config.Base]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=0.5  ; half the NPU's
Sram_read_latency=29
OffChipFlash_clock_scale=0.125
OffChipFlash_read_latency=60

[System_Config.Slow]
inherit=System_Config.Base
OffChipFlash_read_latency = 108
"""


@pytest.fixture
def boards(tmp_path):
    path = tmp_path / "vela.ini"
    path.write_bytes(BOARDS.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def test_a_config_inherits_and_scales_the_bus(boards):
    system = resolve_system(U55, f"{boards}:slow")
    assert (system.name, system.clock_mhz) == ("Slow", 400)
    assert (system.sram.bandwidth, system.sram.read_latency) == (4, 29)
    assert (system.ext.bandwidth, system.ext.read_latency) == (1, 108)
    assert resolve_system("ethos-u65-256", f"{boards}:Base").ext.bandwidth == 2


@pytest.mark.parametrize("suffix", ["", ":Fast"])
def test_a_missing_name_lists_the_choices(boards, suffix):
    with pytest.raises(FormatError, match="Base, Slow"):
        resolve_system(U55, f"{boards}{suffix}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("core_clock=1", "not a Vela configuration"),
        ("[Memory_Mode.A]", "no .System_Config.NAME. section"),
        ("[System_Config.A]\ninherit=System_Config.A", "inherits from"),
        ("[System_Config.A]\ninherit=Other", "inherits from"),
        ("[System_Config.A]\naxi1_port=Flash", "one of Sram, Dram"),
        ("[System_Config.A]\nSram_clock_scale=0", "positive number"),
        ("[System_Config.A]\nSram_read_latency=long", "cannot be 'long'"),
    ],
)
def test_a_bad_file_is_refused(boards, text, message):
    boards.write_text(text)
    with pytest.raises(FormatError, match=message):
        resolve_system(U55, boards)


@pytest.mark.parametrize("npu", NPUS.values(), ids=str)
def test_an_exported_system_reads_back(npu):
    system = resolve_system(npu)
    again = from_vela_ini(to_vela_ini(system, npu), None, npu)
    assert again.clock_mhz == system.clock_mhz
    for port in PORTS:
        before, after = system.memory(port), again.memory(port)
        assert (after.read_latency, after.write_latency) == (before.read_latency, before.write_latency)
        assert after.bandwidth == pytest.approx(before.bandwidth)
        assert after.wired_ports(npu, port) == before.wired_ports(npu, port)


@pytest.mark.parametrize(
    ("npu", "mode"),
    [("ethos-u55-128", "Shared_Sram"), ("ethos-u65-256", "Sram_Only"), ("ethos-u85-256", "Dedicated_Sram")],
)
def test_vela_compiles_for_an_exported_system(example, tmp_path, npu, mode):
    path = tmp_path / "exported.ini"
    path.write_text(to_vela_ini(resolve_system(npu), find_npu(npu)))
    flags = ("--config", str(path), "--system-config", SYSTEM_CONFIG)
    timing = npusim.Simulator(npusim.load(example, npu, memory_mode=mode, vela_flags=flags)).time()
    assert (timing.ports.ext.read_beats == 0) == (mode == "Sram_Only")


@pytest.mark.corpus
def test_alifs_settings(shared):
    system = resolve_system(U55, f"{shared}/cycles/vela_ini/alif_ensemble_vela.ini:RTSS_HP_SRAM_MRAM")
    assert (system.clock_mhz, system.sram.read_latency, system.ext.read_latency) == (400, 29, 60)
    assert system.ext.bandwidth == pytest.approx(0.121 * 8)
