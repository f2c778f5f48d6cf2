"""Compiling: the cache, the flags, other Velas and the failures."""

import os
import select
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import npusim
from examples.tflite_builder import Model
from npusim.hardware.npu import NPUS
from npusim.hardware.system import resolve_system
from npusim.hardware.vela_ini import to_vela_ini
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

    def run_vela(installation, source, npu, configs, flags):
        calls.append([*(f"--config={config}" for config in configs), *flags])
        return source * 50, b"database", b"log"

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
    later = vela.find_vela()._replace(version="5.99.0")
    monkeypatch.setattr(vela, "find_vela", lambda executable: later)
    vela.compile_model(b"a", NPU)
    assert len(runs) == 6


def test_a_config_counts_by_its_content(runs, tmp_path):
    for name, content, total in (("a.ini", "1", 1), ("b.ini", "1", 1), ("a.ini", "2", 2)):
        (tmp_path / name).write_text(content)
        vela.compile_model(b"a", NPU, flags=["--config", str(tmp_path / name)])
        assert len(runs) == total
    assert "Arm/vela.ini" not in " ".join(runs[0])


@pytest.mark.parametrize("flags", [["--config", "a=b/vela.ini"], ["--config=a=b/vela.ini"]])
def test_an_edited_config_is_compiled_again_whatever_its_name(runs, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    Path("a=b").mkdir()
    for content in "112":
        Path("a=b/vela.ini").write_text(content)
        vela.compile_model(b"a", NPU, flags=flags)
    assert len(runs) == 2
    assert f"--config={tmp_path / 'a=b/vela.ini'}" in runs[0]  # or Vela would look among its own


def test_a_config_among_velas_own_counts_by_its_content_or_is_not_cached(runs, tmp_path, monkeypatch):
    (tmp_path / "Vendor").mkdir()
    for configs, total in (tmp_path, 2), (None, 5):
        installed = vela.Vela(("vela",), "5.2.0", configs=configs)
        monkeypatch.setattr(vela, "find_vela", lambda executable, found=installed: found)
        for content in "112":
            (tmp_path / "Vendor/board.ini").write_text(content)
            vela.compile_model(b"a", NPU, flags=["--config", "Vendor/board.ini"])
        assert len(runs) == total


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
        source, NPU, "Shared_Sram", ["--config", str(config), "--system-config", "npusim"]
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


@pytest.fixture
def script(tmp_path, monkeypatch):
    """`script(version, body)` writes a `vela`, which notes each call's arguments in the file `calls`."""
    monkeypatch.setenv("NPUSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def script(version, body='cp "$1" "$3/model_vela.tflite"'):
        path = tmp_path / "vela"
        answer = f'[ "$1" = --version ] && echo {version} && exit'
        path.write_text(f'#!/bin/sh\necho "$@" >>calls\n{answer}\n{body}\n')
        path.chmod(0o755)
        os.utime(path, ns=(0, hash(version) % 10**18))
        return path

    return script


def calls():
    return Path("calls").read_text().splitlines()


def test_a_wrapper_of_the_installed_vela_gives_the_same_build(script, source):
    wrapper = script(vela.find_vela().version, f'exec "{sys.executable}" -m ethosu.vela "$@"')
    build, usual = vela.compile_model(source, NPU, executable=wrapper), vela.compile_model(source, NPU)
    assert (build.model, build.compilation) == (usual.model, usual.compilation)
    assert len(calls()) == 2


def test_another_vela_is_named_by_path_on_path_or_in_the_environment(script, tmp_path, monkeypatch):
    script("4.5.0")
    assert vela.find_vela("./vela").version == "4.5.0"
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("NPUSIM_VELA", "vela")
    assert vela.compile_model(b"a", NPU).compilation.version == "4.5.0"


def test_an_upgrade_in_place_is_noticed(script):
    for version in "4.5.0", "5.1.0":
        path = script(version)
        for _ in range(2):
            assert vela.compile_model(b"a", NPU, executable=path).compilation.version == version
    assert [call == "--version" for call in calls()] == [True, False, True, False]


@pytest.mark.parametrize(("body", "asked"), [("# from ethosu.vela.vela import main", 1), ("# a shim", 2)])
def test_only_a_wrapper_is_asked_its_version_by_each_process(script, body, asked):
    path = script("5.1.0", body)
    for _ in range(2):
        vela._version.cache_clear()
        assert vela.find_vela(path).version == "5.1.0"
    assert len(calls()) == asked


def test_the_default_flags_suit_the_release(script):
    for version, mode in ("3.12.0", "Dedicated_Sram"), ("4.0.0", "Dedicated_Sram_384KB"):
        build = vela.compile_model(b"a", NPUS["ethos-u65-256"], executable=script(version))
        assert mode in build.compilation.flags
    with pytest.raises(npusim.UsageError, match=r"Vela 3.12.0 cannot compile for ethos-u85-256; use Vela 4"):
        vela.compile_model(b"a", NPUS["ethos-u85-256"], executable=script("3.12.0"))


def test_what_is_not_vela_is_refused(script, tmp_path):
    for name in tmp_path / "missing", tmp_path:
        with pytest.raises(npusim.UsageError, match="name Vela's own program"):
            vela.find_vela(name)
    with pytest.raises(npusim.HostError, match=r"does not answer --version as Vela does: Python 3"):
        vela.find_vela(sys.executable)
    moved = script("5.1.0")
    moved.write_text("#!/no/such/python\n")
    with pytest.raises(npusim.HostError, match="cannot start"):
        vela.find_vela(moved)


def test_a_warning_is_not_taken_for_the_complaint(script):
    body = "printf 'a.py:1: RuntimeWarning: overflow\\n  x += 1\\n' >&2; echo Error: no such section; exit 1"
    with pytest.raises(npusim.HostError, match=r"Error: no such section$"):
        vela.compile_model(b"a", NPU, executable=script("3.12.0", body))


def test_an_exception_ends_vela_and_its_children_and_removes_its_folder(script):
    os.mkfifo("alive")  # is at its end once no process has it open
    path, pipes = script("5.1.0", "(echo; sleep 60) >alive & wait"), []

    def interrupt():
        pipes.append(Path("alive").open("rb", buffering=0))  # noqa: SIM115
        pipes[0].read(1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(SystemExit):
            vela.compile_model(b"a", NPU, executable=path)
    finally:
        signal.signal(signal.SIGUSR1, before)
    with pipes[0] as pipe:
        assert select.select([pipe], [], [], 20)[0]
        assert pipe.read() == b""
    assert not Path(calls()[-1].split()[0]).parent.exists()
