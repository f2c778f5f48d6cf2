import pytest

from npusim.errors import FormatError, UsageError
from npusim.hardware.npu import NPUS
from npusim.hardware.system import PRESETS, MemoryMode, System, choose_system, resolve_system
from npusim.program import Purpose

U55, U85 = "ethos-u55-128", "ethos-u85-512"


@pytest.mark.parametrize("npu", NPUS.values(), ids=str)
def test_every_npu_has_a_default_that_says_it_was_assumed(npu):
    system = resolve_system(npu)
    assert system.ext == PRESETS[npu.kit_system].ext
    assert system.memory_mode is MemoryMode.usual(npu)
    assert [system.name in system.assumed[0], str(system.memory_mode) in system.assumed[1]] == [True, True]


def test_what_the_user_chose_is_not_assumed():
    assert resolve_system(U55, "IDEAL", "sram_only").assumed == ()


def test_the_order_in_which_memory_modes_give_way():
    own = System(memory_mode="Sram_Only")
    assert choose_system(U85).memory_mode is None
    assert resolve_system(U85, compiled_for="Shared_Sram").memory_mode == "Shared_Sram"
    assert resolve_system(U85, own, compiled_for="Shared_Sram").memory_mode == "Sram_Only"
    assert resolve_system(U85, own, "Shared_Sram").memory_mode == "Shared_Sram"
    assert (
        resolve_system(U85, own, "Shared_Sram", {"memory_mode": "dedicated_sram"}).memory_mode
        == "Dedicated_Sram"
    )


def test_an_override_changes_one_key_and_may_be_text():
    before = resolve_system(U55).settings()
    assert resolve_system(U55, overrides={"EXT.Read_Latency": "250"}).settings() == before | {
        "ext.read_latency": 250
    }


def test_systems_are_frozen():
    with pytest.raises(AttributeError):
        PRESETS["ideal"].sram.read_latency = 1


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ext.read_latncy", 1, "did you mean 'ext.read_latency'"),
        ("clock", 1, "did you mean 'clock_mhz'"),
        ("flash.bandwidth", 1, "To add one, give flash.port"),
        ("ext", 1, "unknown system key"),
        ("ext.read_latency", -1, "ext.read_latency cannot be -1"),
        ("ext.read_latency", "soon", "cannot be 'soon'"),
        ("ext.read_latency", True, "cannot be True"),
        ("ext.bandwidth", "nan", "cannot be nan"),
        ("ext.bandwidth", 1e-9, "at least 0.001"),
        ("ext.pulse_on", 0, "never answer"),
        ("sram.burst_bytes", 100, "64, 128 or 256"),
        ("clock_mhz", 0, "clock_mhz cannot be 0"),
        ("memory_mode", "Big", "Shared_Sram"),
    ],
)
def test_impossible_settings_are_refused(key, value, message):
    with pytest.raises(UsageError, match=message):
        resolve_system(U55, overrides={key: value})


def test_a_file_as_windows_saves_it_changes_a_preset(tmp_path):
    path = tmp_path / "my café board.toml"
    text = '# mine\r\nversion = 1\r\nbase = "U55-High-End"\r\n[ext]\r\nbandwidth = 2.5\r\n'
    path.write_bytes(text.encode("utf-8-sig"))
    system = choose_system(U55, path)
    assert system.name == "my café board"
    assert system.settings() == PRESETS["u55-high-end"].settings() | {
        "ext.bandwidth": 2.5,
        "ext.overdraws": False,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 4", "upgrade npusim"),
        ("[ext]\nlatency = 3", "did you mean 'ext.read_latency'"),
        ("base = 'nowhere'", "not a preset"),
        ("[ext", "line 1|end of document"),
        ("clock_mhz = " + "9" * 5000, "digits"),
        ("# nothing", "no settings"),
        ("ext = [1]", "unknown system key"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(FormatError, match=f"bad.toml: .*({message})"):
        resolve_system(U55, tmp_path / "bad.toml")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(UsageError, match="u55-high-end"):
        resolve_system(U55, "high-end")


@pytest.mark.parametrize(
    ("mode", "ports"),
    [("Sram_Only", "sram sram sram"), ("Shared_Sram", "ext sram sram"), ("Dedicated_Sram", "ext ext sram")],
)
def test_where_each_mode_puts_data(mode, ports):
    purposes = Purpose.CONSTANTS, Purpose.ARENA, Purpose.FAST_SCRATCH
    assert [resolve_system(U85, None, mode).home(purpose.area).name for purpose in purposes] == ports.split()


BOARD = """\
version = 2
clock_mhz = 400
[place]
constants = "mram"
[sram]
read_latency = 4
[ospi]
port = "ext"
read_latency = 100
[mram]
port = "sram"
writable = false
size = "1MB"
"""


@pytest.fixture
def board(tmp_path):
    (tmp_path / "board.toml").write_text(BOARD)
    return tmp_path / "board.toml"


def test_a_system_has_memories_of_any_name(board):
    system = resolve_system(U55, board, overrides={"mram.bandwidth": ".5", "ext.read_latency": 7})
    assert [(memory.name, memory.port) for memory in system.memories] == [
        ("sram", "sram"),
        ("ospi", "ext"),
        ("mram", "sram"),
    ]
    assert (system.home("constants").size, system.home("constants").bandwidth) == (1 << 20, 0.5)
    assert system.ext == system.memory("ospi") and system.ext.read_latency == 7


def test_data_cannot_be_placed_where_there_is_no_memory(board):
    with pytest.raises(UsageError, match="no memory 'dram'; it has sram, ospi, mram"):
        resolve_system(U55, board, overrides={"place.arena": "dram"})


@pytest.mark.parametrize(
    ("memory", "why"), [("mram", "mram is read-only"), ("ospi", "AXI1 port is read-only")]
)
def test_an_arena_must_be_writable(board, memory, why):
    with pytest.raises(UsageError, match=why):
        resolve_system(U55, board, overrides={"place.arena": memory}).require_writable(NPUS[U55])


@pytest.mark.parametrize(
    ("changes", "mode"),
    [
        ({}, None),
        ({"ext.writable": False}, "Shared_Sram"),
        ({"place.arena": "sram"}, "Shared_Sram"),
        ({"place.arena": "sram", "place.constants": "sram"}, "Sram_Only"),
    ],
)
def test_a_placement_calls_for_a_memory_mode(changes, mode):
    assert choose_system(U85, overrides=changes).mode_to_compile(NPUS[U85]) == mode
