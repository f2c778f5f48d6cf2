import pytest

import npusim
from npusim.errors import FormatError
from npusim.hardware.npu import NPUS, PORTS, find_npu
from npusim.hardware.system import resolve_system
from npusim.hardware.vela_ini import VelaIni, system_config_name, to_vela_ini
from npusim.host.vela import compile_model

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
    again = VelaIni(to_vela_ini(system, npu)).system(None, npu)
    assert again.clock_mhz == system.clock_mhz
    for port in PORTS:
        before, after = system.memory(port), again.memory(port)
        assert (after.read_latency, after.write_latency) == (before.read_latency, before.write_latency)
        assert after.bandwidth == pytest.approx(before.bandwidth)
        assert after.wired_ports(npu) == before.wired_ports(npu)


@pytest.mark.parametrize(
    ("npu", "mode"),
    [("ethos-u55-128", "Shared_Sram"), ("ethos-u65-256", "Sram_Only"), ("ethos-u85-256", "Dedicated_Sram")],
)
def test_vela_compiles_for_an_exported_system(example, tmp_path, npu, mode):
    path = tmp_path / "exported.ini"
    path.write_text(to_vela_ini(resolve_system(npu), find_npu(npu)))
    flags = ("--config", str(path), "--system-config", system_config_name(find_npu(npu)))
    timing = npusim.Simulator(npusim.load(example, npu, memory_mode=mode, vela_flags=flags)).time()
    assert (timing.ports.ext.read_beats == 0) == (mode == "Sram_Only")


def test_vela_takes_a_u55s_bus_for_what_it_is_under_either_name(example, tmp_path):
    (path := tmp_path / "exported.ini").write_text(to_vela_ini(resolve_system(U55), U55))
    assert system_config_name(U55).startswith("Ethos_U55")
    first, second = (
        npusim.load(
            example, U55, memory_mode="Shared_Sram", vela_flags=("--config", path, "--system-config", name)
        )
        for name in (system_config_name(U55), "npusim")
    )
    assert first.streams[0].commands == second.streams[0].commands


SWAPPED = """\
[System_Config.Ethos_U55_Board]
core_clock=300e6
axi0_port=OffChipFlash
axi1_port=Sram
Sram_read_latency=3
OffChipFlash_clock_scale=0.125
OffChipFlash_read_latency=64
[Memory_Mode.Mine]
const_mem_area={}
arena_mem_area=Axi1
cache_mem_area=Axi1
"""


@pytest.mark.parametrize(("constants", "mode"), [("Axi0", "Shared_Sram"), ("Axi1", "Sram_Only")])
def test_a_build_is_timed_on_the_system_and_areas_that_vela_was_given(example, tmp_path, constants, mode):
    (path := tmp_path / "own.ini").write_text(SWAPPED.format(constants))
    flags = "--config", path, "--system-config", "Ethos_U55_Board", "--memory-mode", "Mine"
    system = npusim.Simulator(npusim.load(example, U55, vela_flags=flags)).system
    assert (system.memory_mode, system.clock_mhz) == (mode, 300)
    assert (system.sram.read_latency, system.ext.read_latency, system.ext.writable) == (3, 64, False)
    assert any("for which it was compiled" in text for text in system.assumed)


def test_no_arena_is_put_in_flash(example):
    flash = npusim.load(example, "u85-256", vela_flags="--system-config Ethos_U85_SYS_Flash_High")
    assert (flash.memory_mode, flash.system().ext.writable) == ("Shared_Sram", False)
    dedicated = npusim.Simulator(npusim.load(example, "u85-256"), flash.built_for).time()
    assert dedicated.ports.ext.write_beats == 0
    assert "the arena in sram, since ext is read-only" in dedicated.system.assumed


def test_a_u55_has_both_scratch_areas_in_writable_memory(example, tmp_path):
    areas = "[Memory_Mode.Dtcm_Cache]\nconst_mem_area=Axi1\narena_mem_area=Axi1\ncache_mem_area=Axi0\n"
    (path := tmp_path / "own.ini").write_text(
        "[System_Config.A]\naxi0_port=Sram\naxi1_port=Dram\nSram_clock_scale=1\nDram_clock_scale=0.5\n"
        + areas
    )
    flags = (
        "--config",
        str(path),
        "--system-config",
        "A",
        "--memory-mode",
        "Dtcm_Cache",
        "--arena-cache-size=32768",
    )
    (tmp_path / "built.tflite").write_bytes(compile_model(example.read_bytes(), U55, None, flags).model)
    program = npusim.load(tmp_path / "built.tflite")
    assert 2 in program.streams[0].decoded.reach and not npusim.check(program).findings
    assert npusim.Simulator(program).time().ports.ext.write_beats == 0


@pytest.mark.corpus
def test_alifs_settings(shared):
    system = resolve_system(U55, f"{shared}/cycles/vela_ini/alif_ensemble_vela.ini:RTSS_HP_SRAM_MRAM")
    assert (system.clock_mhz, system.sram.read_latency, system.ext.read_latency) == (400, 29, 60)
    assert system.ext.bandwidth == pytest.approx(0.121 * 8)
