"""Compiling with Vela: in a child process, quietly, and once for each distinct build."""

import argparse
import hashlib
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, NoReturn

from npusim.errors import HostError, UsageError
from npusim.formats.container import Container
from npusim.hardware.memory_mode import MemoryMode
from npusim.hardware.npu import Family, Npu
from npusim.program import Compilation
from npusim.storage import cache_dir, replacing, scratch_folder

TIME_LIMIT_SECONDS = 1800


class Build(NamedTuple):
    """What Vela wrote, and how it was asked to."""

    model: bytes  # a .tflite file, or an .npz if the flags ask for raw output
    database: bytes
    compilation: Compilation


class _Flags(argparse.ArgumentParser):
    """The few of Vela's flags that bear on npusim's own."""

    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("--config", action="append", default=[])
        self.add_argument("--debug-force-legacy-core", action="store_true")
        for flag in ("accelerator-config", "system-config", "memory-mode", "output-dir", "output-format"):
            self.add_argument(f"--{flag}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"in the flags for Vela, {message}")


def compile_model(
    source: bytes, npu: Npu, memory_mode: str | None = None, flags: Sequence[str] = ()
) -> Build:
    """Compile a .tflite or .tosa model. Unless the flags name a system, it is the default one."""
    flags = _complete_flags(npu, memory_mode, flags)
    chosen, _ = _Flags().parse_known_args(flags)
    compilation = Compilation(metadata.version("ethos-u-vela"), flags)
    # A configuration counts by its content, wherever it is kept.
    configs = {name: _read_config(name) for name in chosen.config}
    settings = repr([compilation.version, *(configs.get(word.split("=", 1)[-1]) or word for word in flags)])
    key = hashlib.sha256(hashlib.sha256(source).digest() + settings.encode()).hexdigest()
    entry = cache_dir() / "vela" / f"{key}.zip"
    files = _read_entry(entry)
    if files is None:
        files = _run_vela(source, flags)
        _write_entry(entry, *files)
    return Build(*files, compilation)


def _complete_flags(npu: Npu, memory_mode: str | None, flags: Sequence[str]) -> tuple[str, ...]:
    given, _ = _Flags().parse_known_args(flags)
    if given.output_dir:
        raise UsageError("Vela's --output-dir cannot be passed on: npusim keeps builds in its cache")
    if given.accelerator_config not in (None, npu.name):
        raise UsageError(f"Vela's --accelerator-config is {given.accelerator_config}, but the NPU is {npu}")
    if memory_mode:
        MemoryMode(memory_mode).require_to_suit(npu)
    defaults = {"--accelerator-config": npu.name}
    if not given.config:
        memory_mode = memory_mode or MemoryMode.usual(npu).value
        if memory_mode == MemoryMode.DEDICATED_SRAM:
            memory_mode += "_384KB"  # the evaluation kit's cache size
        defaults["--config"] = "Arm/vela.ini"
        if not given.system_config:
            defaults["--system-config"] = _system_config(npu)
    if memory_mode and not given.memory_mode:
        defaults["--memory-mode"] = memory_mode
    return (*(word for pair in defaults.items() for word in pair), *flags)


def _system_config(npu: Npu) -> str:
    """The one of Vela's own systems that matches what Arm's evaluation kit gives this NPU."""
    if npu.is_u85:
        return "Ethos_U85_SYS_DRAM_" + ("Low" if npu.macs <= 256 else "Mid" if npu.macs <= 1024 else "High")
    return "Ethos_U55_High_End_Embedded" if npu.family is Family.U55 else "Ethos_U65_High_End"


def _read_config(name: str) -> bytes:
    try:
        return Path(name).read_bytes()
    except OSError:
        return b""  # one of Vela's own, which its version covers, or one that Vela will refuse


def _run_vela(source: bytes, flags: Sequence[str]) -> tuple[bytes, bytes]:
    with scratch_folder() as folder:
        model = folder / ("model.tosa" if Container.of(source) is Container.TOSA else "model.tflite")
        model.write_bytes(source)
        # -P keeps the user's folder off the child's import path.
        command = [sys.executable, "-P", "-m", "ethosu.vela", str(model), "--output-dir", str(folder)]
        if _can_write_database(flags):
            command.append("--enable-debug-db")
        try:
            done = subprocess.run(
                [*command, *flags], stdin=subprocess.DEVNULL, capture_output=True, timeout=TIME_LIMIT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise HostError(f"Vela did not finish within {TIME_LIMIT_SECONDS} s") from None
        written = sorted(folder.glob("model_vela*"))
        if done.returncode or not written:
            raise HostError(f"Vela could not compile the model: {_complaint(done)}")
        database = folder / "model_debug.xml"
        return written[0].read_bytes(), database.read_bytes() if database.exists() else b""


def _can_write_database(flags: Sequence[str]) -> bool:
    """The legacy core's database describes a .tflite, and Vela fails if it has not written one."""
    given, _ = _Flags().parse_known_args(flags)
    return not (given.debug_force_legacy_core and given.output_format == "raw")


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").splitlines()
    crash = f"it crashed with signal {-done.returncode}. " if done.returncode < 0 else ""
    return (crash + (lines[-1] if lines else "")).strip() or "it wrote nothing"


def _read_entry(entry: Path) -> tuple[bytes, bytes] | None:
    """An entry is a zip for the sake of its checksums. One that fails to read, for any reason, is a miss."""
    with suppress(Exception), zipfile.ZipFile(entry) as archive:
        return archive.read("model"), archive.read("database")
    return None


def _write_entry(entry: Path, model: bytes, database: bytes) -> None:
    with suppress(OSError, UsageError):  # a cache that cannot be written only costs time
        entry.parent.mkdir(parents=True, exist_ok=True)
        with replacing(entry) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.writestr("model", model)
            archive.writestr("database", database)
