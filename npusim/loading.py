"""From a file of any kind to a Program, by way of Vela if it is not compiled."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npusim.errors import FormatError, UsageError
from npusim.formats.bare import Regions, read_bare
from npusim.formats.container import Container, is_source, model_bytes, read_compiled
from npusim.formats.limits import read_file, require_sound
from npusim.hardware.memory_mode import MemoryMode
from npusim.hardware.npu import Npu, find_npu
from npusim.program import Program, Purpose
from npusim.storage import StrPath


def load(
    path: StrPath,
    npu: str | Npu | None = None,
    *,
    memory_mode: str | None = None,
    vela_flags: str | Sequence[str] = (),
    array: str | None = None,
    regions: Regions | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    any_npu: bool = False,
) -> Program:
    """Open a model. A source model is first compiled for `npu`, with `memory_mode` and `vela_flags`.

    `array` picks among the models in a C file. `regions`, `inputs` and `outputs` describe a bare payload,
    as in `regions={0: "weights.bin", 1: 4096}, inputs=["1:0:1x8x8x16:uint8"]`.
    A file that was compiled for another NPU than `npu` is refused, unless `any_npu` is set.
    """
    path = Path(path)
    target = find_npu(npu) if npu else None
    mode = _memory_mode(memory_mode) if memory_mode else None
    data = model_bytes(path, array)
    is_bare = Container.of(data) is Container.PAYLOAD
    if (regions or inputs or outputs) and not is_bare:
        raise UsageError(f"{path} has its own regions and tensors; only a bare payload is given them")
    try:
        if is_source(data):
            flags = split_flags(vela_flags) if isinstance(vela_flags, str) else list(map(str, vela_flags))
            program = _compile(data, path, target, mode, flags)
            mode = None  # the flags have the last word
        elif vela_flags:
            raise UsageError(
                f"{path} is compiled already, so flags for Vela would do nothing; give its source"
            )
        elif is_bare:
            program = read_bare(data, path.stem, target, regions or {}, inputs, outputs)
        else:
            beside = database_beside(path)
            program = _read(data, read_file(beside) if beside.is_file() else b"", path.stem, target)
        require_sound(program)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    if target and target != program.npu and not any_npu:
        raise UsageError(f"{path} was compiled for {program.npu}, not for {target}")
    return replace(program, memory_mode=mode or _evident_memory_mode(program))


def database_beside(model: Path) -> Path:
    """Where Vela would have written the model's debug database."""
    return model.parent / re.sub(r"(_vela(_sg\d+)?)?$", "_debug.xml", model.stem, count=1)


def split_flags(text: str) -> list[str]:
    """As a shell would, but a backslash is part of a Windows path."""
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise UsageError(f"in the flags for Vela: {error}") from None


def _compile(source: bytes, path: Path, npu: Npu | None, mode: str | None, flags: Sequence[str]) -> Program:
    from npusim.host.vela import compile_model

    if npu is None:
        raise UsageError(
            f"{path} is not compiled; name an NPU to compile it for, such as --npu ethos-u55-128"
        )
    build = compile_model(source, npu, mode, flags)
    tflite = source if Container.of(source) is Container.TFLITE else None
    program = _read(build.model, build.database, path.stem, npu, tflite)
    compilation = replace(build.compilation, default_core=program.compilation.default_core)
    return replace(program, compilation=compilation)


def _read(data: bytes, database: bytes, name: str, npu: Npu | None, source: bytes | None = None) -> Program:
    program = read_compiled(data, name, npu)
    if not database:
        return program
    from npusim.formats.debug_database import with_layers

    return with_layers(program, database, source)


def _evident_memory_mode(program: Program) -> str:
    """The mode that Vela was given, if that is known. A stream only shows whether SRAM is dedicated."""
    given = re.findall(r"--memory-mode[= ](\w+)", " ".join(program.compilation.flags))
    recorded = str(given[-1] if given else program.memory_mode)
    for mode in MemoryMode:
        if recorded.startswith(mode):  # as Dedicated_Sram_384KB does
            return mode.value
    dedicated = any(buffer.purpose is Purpose.FAST_SCRATCH for buffer in program.buffers)
    return (MemoryMode.DEDICATED_SRAM if dedicated else MemoryMode.SHARED_SRAM).value


def _memory_mode(name: str) -> str:
    try:
        return MemoryMode(name).value
    except ValueError:
        raise UsageError(f"unknown memory mode {name!r}; choose one of {', '.join(MemoryMode)}") from None
