"""Compiling with Vela: any release, in a child process, quietly, and once for each distinct build."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from npusim.errors import HostError, UsageError
from npusim.formats.container import Container
from npusim.hardware.memory_system import MemoryMode
from npusim.hardware.npu import Npu
from npusim.hardware.vela_ini import ARM_CONFIG, BOARD_CONFIG
from npusim.host.vela_flags import for_vela, known_flags
from npusim.program import Compilation
from npusim.storage import StrPath, cache_dir, replacing, scratch_folder

TIME_LIMIT_SECONDS = 1800
VERSION_TIME_LIMIT_SECONDS = 60

_KEPT = "model", "database", "log"  # of each build

VelaConfig = Path | str  # a vela.ini, or the text of one


class Vela(NamedTuple):
    """One installation of Vela. Two that are equal give the same builds."""

    command: tuple[str, ...]
    version: str
    modified: int = 0  # when its executable was, in nanoseconds
    configs: Path | None = None  # its own folder of configurations, if that is known

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])


class Build(NamedTuple):
    """What Vela wrote, and how it was asked to."""

    model: bytes  # a .tflite file, or an .npz if the flags ask for raw output
    database: bytes
    log: str
    compilation: Compilation


def find_vela(executable: StrPath | None = None) -> Vela:
    """The Vela that `executable` names, or else NPUSIM_VELA, or else the one installed beside npusim."""
    name = executable or os.environ.get("NPUSIM_VELA")
    if not name:
        return _installed_vela()
    found = shutil.which(os.path.expanduser(name))  # noqa: PTH111, as a Path would drop a leading ./
    if not found:
        raise UsageError(f"cannot run {name}; name Vela's own program, such as .venv/bin/vela")
    path = Path(found).absolute()
    modified = path.stat().st_mtime_ns
    return Vela((str(path),), _version(path, modified), modified)


def _installed_vela() -> Vela:
    installed = metadata.distribution("ethos-u-vela")
    configs = Path(str(installed.locate_file("ethosu/config_files")))
    # -P keeps the user's folder off the child's import path.
    return Vela((sys.executable, "-P", "-m", "ethosu.vela"), installed.version, configs=configs)


def compile_model(
    source: bytes,
    npu: Npu,
    memory_mode: str | None = None,
    flags: Sequence[str] = (),
    executable: StrPath | None = None,
    board_config: str | None = None,
) -> Build:
    """Compile a .tflite or .tosa model. Unless the flags name a system, it is the default one.

    `board_config` is the text of the file that the flags call `BOARD_CONFIG`.
    """
    vela = find_vela(executable)
    if npu.is_u85 and vela.major < 4:
        raise UsageError(f"Vela {vela.version} cannot compile for {npu}; use Vela 4.0 or later")
    flags = _complete_flags(vela, npu, memory_mode, flags)
    names, others = for_vela(flags)
    configs = [(name == BOARD_CONFIG and board_config) or _locate_config(vela, name) for name in names]
    entry = _cache_entry(vela, source, configs, others)
    files = entry and _read_entry(entry)
    if not files:
        files = _run_vela(vela, source, npu, configs, others)
        if entry:
            _write_entry(entry, files)
    model, database, log = files
    return Build(model, database, log.decode(errors="replace"), Compilation(vela.version, flags))


def read_configs(names: Sequence[str], executable: StrPath | None = None) -> list[str]:
    """The text of each file that `--config` names. Another release's own are taken to be like this one's."""
    vela = find_vela(executable)
    folder = vela.configs or _installed_vela().configs or Path()
    try:
        return [
            (folder / _locate_config(vela, name)).read_text("utf-8-sig", errors="replace") for name in names
        ]
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None


@cache
def _version(executable: Path, modified: int) -> str:
    """Asking is slow, so the answer is kept. A wrapper, such as pyenv's, is asked by each process."""
    note = cache_dir() / "vela" / f"{_digest(executable, modified)}.version"
    with suppress(OSError, ValueError):
        if version := _version_in(note.read_text()):
            return version
    done = _run([str(executable), "--version"], VERSION_TIME_LIMIT_SECONDS)
    version = _version_in(done.stdout.decode(errors="replace"))
    if done.returncode or not version:
        raise HostError(f"{executable} does not answer --version as Vela does: {_complaint(done)}")
    with suppress(OSError, UsageError):
        if b"from ethosu.vela.vela import main" in executable.read_bytes():  # each install writes it anew
            note.parent.mkdir(parents=True, exist_ok=True)
            with replacing(note) as draft:
                draft.write_text(version)
    return version


def _version_in(text: str) -> str | None:
    found = re.search(r"^\d+\.\d+\.\d\S*(?=\s*$)", text, re.MULTILINE)
    return found[0] if found else None


def _complete_flags(vela: Vela, npu: Npu, memory_mode: str | None, flags: Sequence[str]) -> tuple[str, ...]:
    given = known_flags(flags)
    if given.output_dir:
        raise UsageError("Vela's --output-dir cannot be passed on: npusim keeps builds in its cache")
    if given.accelerator_config not in (None, npu.name):
        raise UsageError(f"Vela's --accelerator-config is {given.accelerator_config}, but the NPU is {npu}")
    if memory_mode:
        MemoryMode(memory_mode).require_to_suit(npu)
    defaults = {"--accelerator-config": npu.name}
    if not given.config:
        memory_mode = memory_mode or MemoryMode.usual(npu).value
        if memory_mode == MemoryMode.DEDICATED_SRAM and vela.major >= 4:
            memory_mode += "_384KB"  # the evaluation kit's cache size, which the plain name had until 4.0
        defaults["--config"] = ARM_CONFIG
        if not given.system_config:
            defaults["--system-config"] = npu.kit_vela_config
    if memory_mode and not given.memory_mode:
        defaults["--memory-mode"] = memory_mode
    return (*(word for pair in defaults.items() for word in pair), *flags)


def _locate_config(vela: Vela, name: str) -> Path:
    """Vela looks for any FOLDER/FILE among its own, so the user's files are given by their whole path."""
    if name != ARM_CONFIG and os.path.isfile(name):  # noqa: PTH113, as this raises nothing
        return Path(name).absolute()
    return Path(name)


def _cache_entry(
    vela: Vela, source: bytes, configs: Sequence[VelaConfig], flags: Sequence[str]
) -> Path | None:
    """A configuration counts by its content, wherever it is kept. If that is unknown, nothing is cached."""
    contents = []
    for config in configs:
        if isinstance(config, str):
            contents.append(config.encode())
        elif config.is_absolute() or vela.configs:
            try:
                contents.append(((vela.configs or Path()) / config).read_bytes())
            except OSError:
                return None
        elif config == Path(ARM_CONFIG):
            contents.append(ARM_CONFIG.encode())
        else:
            return None
    key = _digest(hashlib.sha256(source).digest(), vela.version, vela.modified, contents, flags)
    return cache_dir() / "vela" / f"{key}.zip"


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _run_vela(
    vela: Vela, source: bytes, npu: Npu, configs: Sequence[VelaConfig], flags: Sequence[str]
) -> tuple[bytes, ...]:
    is_tosa, given = Container.of(source) is Container.TOSA, known_flags(flags)
    legacy_by_default = vela.major < 5 and not (npu.is_u85 or is_tosa or given.debug_force_regor)
    with scratch_folder() as folder:
        model = folder / ("model.tosa" if is_tosa else "model.tflite")
        model.write_bytes(source)
        command = [*vela.command, str(model), "--output-dir", str(folder)]
        for config in configs:
            if isinstance(config, str):
                (folder / BOARD_CONFIG).write_text(config)
            command.append(f"--config={folder / BOARD_CONFIG if isinstance(config, str) else config}")
        # The legacy core's database describes a .tflite, and Vela fails if it has not written one.
        if not ((legacy_by_default or given.debug_force_legacy_core) and given.output_format == "raw"):
            command.append("--enable-debug-db")
        done = _run([*command, *flags], TIME_LIMIT_SECONDS)
        written = sorted(folder.glob("model*_vela*"))
        if done.returncode or not written:
            raise HostError(f"Vela could not compile the model: {_complaint(done)}")
        database = folder / "model_debug.xml"
        return written[0].read_bytes(), database.read_bytes() if database.exists() else b"", done.stdout


def _run(command: Sequence[str], seconds: int) -> subprocess.CompletedProcess[bytes]:
    """Whatever interrupts the wait ends the program, and all that it has started."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        raise HostError(
            f"cannot start {command[0]}: {error.strerror}; check what its first line names"
        ) from None
    with process:
        try:
            output = process.communicate(timeout=seconds)
        except BaseException as error:
            _end_with_children(process)
            if isinstance(error, subprocess.TimeoutExpired):
                raise HostError(f"Vela did not finish within {seconds} s") from None
            raise
    return subprocess.CompletedProcess(command, process.returncode, *output)


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """Vela prints its own errors among its output, so stderr may hold nothing but Python's warnings."""
    errors = re.sub(rb"(?m)^.*:\d+: \w*Warning: .*\n(  .*\n)?", b"", done.stderr)
    lines = (errors.strip() or done.stdout.strip()).decode(errors="replace").splitlines()
    crash = f"it crashed with signal {-done.returncode}. " if done.returncode < 0 else ""
    return (crash + (lines[-1] if lines else "")).strip() or "it wrote nothing"


def _read_entry(entry: Path) -> tuple[bytes, ...] | None:
    """An entry is a zip for the sake of its checksums. One that fails to read, for any reason, is a miss."""
    with suppress(Exception), zipfile.ZipFile(entry) as archive:
        return tuple(map(archive.read, _KEPT))
    return None


def _write_entry(entry: Path, files: Sequence[bytes]) -> None:
    with suppress(OSError, UsageError):  # a cache that cannot be written only costs time
        entry.parent.mkdir(parents=True, exist_ok=True)
        with replacing(entry) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, content in zip(_KEPT, files, strict=True):
                archive.writestr(name, content)
