"""Compiling: the cache, the flags and the failures."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import npusim
from examples.tflite_builder import Model
from npusim.hardware.npu import NPUS
from npusim.hardware.system import resolve_system
from npusim.hardware.vela_ini import SYSTEM_CONFIG, to_vela_ini
from npusim.host import vela

NPU = NPUS["ethos-u55-128"]


@pytest.fixture
def source(tmp_path):
    model = Model()
    return model.save(tmp_path / "tiny.tflite", model.conv(model.input((1, 4, 4, 4)), 4)).read_bytes()


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """An empty cache, and a stand-in for Vela that lists the flags of each time that it runs."""
    calls = []

    def run_vela(source, flags):
        calls.append(flags)
        return source * 50, b"database"

    monkeypatch.setenv("NPUSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(vela, "_run_vela", run_vela)
    return calls


def test_a_build_is_keyed_by_content_flags_and_version(runs, monkeypatch):
    for _ in range(2):
        vela.compile_model(b"a", NPU)
        vela.compile_model(b"b", NPU)
        vela.compile_model(b"a", NPUS["ethos-u55-256"])
        vela.compile_model(b"a", NPU, "Sram_Only")
        vela.compile_model(b"a", NPU, flags=["--optimise", "Size"])
    assert len(runs) == 5
    monkeypatch.setattr(vela.metadata, "version", lambda name: "99")
    vela.compile_model(b"a", NPU)
    assert len(runs) == 6


def test_a_config_counts_by_its_content(runs, tmp_path):
    for name, content, total in (("a.ini", "1", 1), ("b.ini", "1", 1), ("a.ini", "2", 2)):
        (tmp_path / name).write_text(content)
        vela.compile_model(b"a", NPU, flags=["--config", str(tmp_path / name)])
        assert len(runs) == total
    assert "Arm/vela.ini" not in runs[0]


def test_a_damaged_entry_is_built_again(runs, tmp_path):
    build = vela.compile_model(b"model", NPU)
    (entry,) = (tmp_path / "cache").rglob("*.zip")
    for damaged in (
        entry.read_bytes().replace(b"modelmodel", b"modelm0del", 1),
        entry.read_bytes()[:90],
        b"",
    ):
        entry.write_bytes(damaged)
        assert vela.compile_model(b"model", NPU) == build
    assert len(runs) == 4


def test_builds_at_once_agree_and_leave_one_entry(runs, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: vela.compile_model(b"model", NPU), range(40)))) == 1
    assert len(list((tmp_path / "cache" / "vela").iterdir())) == 1


def test_a_cache_that_cannot_be_written_only_costs_time(runs, tmp_path):
    (tmp_path / "cache").touch()
    assert vela.compile_model(b"model", NPU).database == b"database"


def test_flags_that_clash_with_npusims_own(runs):
    for flags in (["--output-dir", "x"], ["--accelerator-config=ethos-u65-256"], ["--config"]):
        with pytest.raises(npusim.UsageError, match=flags[0].split("=")[0]):
            vela.compile_model(b"model", NPU, flags=flags)


def test_vela_compiles_for_a_system_of_ours_in_silence(source, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("NPUSIM_CACHE", str(tmp_path / "cache"))
    config = tmp_path / "my système.ini"
    config.write_text(to_vela_ini(resolve_system(NPU), NPU))
    build = vela.compile_model(
        source, NPU, "Shared_Sram", ["--config", str(config), "--system-config", SYSTEM_CONFIG]
    )
    assert b"ethos-u" in build.model
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("cut", "flags", "message"),
    [
        (None, ["--bogus"], "unrecognized arguments: --bogus"),
        (200, [], "Vela could not compile the model: ."),
    ],
)
def test_velas_complaint_is_passed_on(source, cut, flags, message):
    with pytest.raises(npusim.HostError, match=message):
        vela.compile_model(source[:cut], NPU, flags=flags)


def test_a_u55_cannot_have_dedicated_sram(source):
    with pytest.raises(npusim.UsageError, match="use Shared_Sram"):
        vela.compile_model(source, NPU, "Dedicated_Sram")
