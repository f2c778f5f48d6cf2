"""From a file of any kind to a Program, by way of Vela if it is not compiled."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from npusim.errors import FormatError, UsageError
from npusim.formats.bare import Regions, read_bare
from npusim.formats.container import Container, is_source, open_model, read_compiled
from npusim.formats.limits import read_file, require_sound
from npusim.hardware.memory_system import MemoryMode
from npusim.hardware.npu import Npu, find_npu
from npusim.host.build_target import build_target, mode_to_compile, with_target
from npusim.host.vela_flags import named_mode
from npusim.program import Compilation, Program, Purpose, Reservation
from npusim.storage import StrPath


def load(
    path: StrPath,
    npu: str | Npu | None = None,
    *,
    memory_mode: str | None = None,
    vela_flags: str | Sequence[str] = (),
    vela_executable: StrPath | None = None,
    array: str | None = None,
    regions: Regions | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    method: str | None = None,
    ptd: Sequence[StrPath] | StrPath = (),
    any_npu: bool = False,
) -> Program:
    """Open a model. A source model is first compiled for `npu`, with `memory_mode` and `vela_flags`,
    by the `vela_executable` if one is named.

    `array` picks among the models in a C file. `regions`, `inputs` and `outputs` describe a bare payload,
    as in `regions={0: "weights.bin", 1: 4096}, inputs=["1:0:1x8x8x16:uint8"]`.
    `method` picks among those of a .pte, and `ptd` names its weight files if they are not beside it.
    A file that was compiled for another NPU than `npu` is refused, unless `any_npu` is set.
    """
    path = Path(path)
    target = find_npu(npu) if npu else None
    mode = MemoryMode(memory_mode).value if memory_mode else None
    file = open_model(path, array)
    data = file.data
    is_bare = Container.of(data) in (Container.PAYLOAD, None)
    if (regions or inputs or outputs) and not is_bare:
        raise UsageError(f"{path} has its own regions and tensors; only a bare payload is given them")
    is_pte = Container.of(data) is Container.PTE
    if (method or ptd) and not is_pte:
        raise UsageError(f"{path} is not an ExecuTorch program, so --method and --ptd would do nothing")
    try:
        if is_source(data):
            flags = split_flags(vela_flags) if isinstance(vela_flags, str) else list(map(str, vela_flags))
            program = _compile(data, path, target, mode, flags, vela_executable)
            mode = None  # the flags have the last word
        elif vela_flags or vela_executable:
            raise UsageError(
                f"{path} is compiled already, so options for Vela would do nothing; give its source"
            )
        elif is_bare:
            program = read_bare(file, path, target, regions or {}, inputs, outputs)
        elif is_pte:
            from npusim.formats.pte import read_pte

            program = _with_header(
                read_pte(data, path.stem, target, method, data_files(path, ptd)), file.offset
            )
        else:
            beside = database_beside(path)
            program = _read(data, read_file(beside) if beside.is_file() else b"", path.stem, target)
            program = _with_header(program, file.offset)
        require_sound(program)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    if target and target.name != program.npu.name and not any_npu:
        raise UsageError(f"{path} was compiled for {program.npu}, not for {target}")
    return with_target(program, mode)


def recompiled(program: Program, flags: Sequence[str]) -> Program:
    """Another build of a program that was loaded from its source, with these flags after its own."""
    how, path = program.compilation, Path(f"{program.name}.tflite")
    assert how.source is not None
    other = _compile(how.source, path, program.npu, None, [*how.flags, *flags], how.executable)
    return with_target(other, None)


def database_beside(model: Path) -> Path:
    """Where Vela would have written the model's debug database."""
    return model.parent / re.sub(r"(_vela(_sg\d+)?)?$", "_debug.xml", model.stem, count=1)


def data_files(model: Path, named: Sequence[StrPath] | StrPath) -> list[Path]:
    """The .ptd files in which a .pte may have its weights."""
    if not named:
        return sorted(model.parent.glob("*.ptd"))
    return [Path(named)] if isinstance(named, str | os.PathLike) else list(map(Path, named))


def split_flags(text: str) -> list[str]:
    """As a shell would, but a backslash is part of a Windows path."""
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise UsageError(f"in the flags for Vela: {error}") from None


def _compile(
    source: bytes,
    path: Path,
    npu: Npu | None,
    mode: str | None,
    flags: Sequence[str],
    executable: StrPath | None,
) -> Program:
    from npusim.host.vela import compile_model

    if npu is None:
        raise UsageError(
            f"{path} is not compiled; name an NPU to compile it for, such as --npu ethos-u55-128"
        )
    if mode and (named := named_mode(flags)) not in (None, mode):
        raise UsageError(f"the memory mode is {mode}, but the flags for Vela say {named}; leave one out")
    told = build_target(npu, Compilation(None, tuple(flags), source=source, executable=executable)).system
    build = compile_model(
        source, npu, mode or (mode_to_compile(told, npu, flags) if told else None), flags, executable
    )
    tflite = source if Container.of(source) is Container.TFLITE else None
    program = _read(build.model, build.database, path.stem, npu, tflite)
    defaults = build.compilation.flags[: len(build.compilation.flags) - len(flags)]
    chosen = ("--accelerator-config", "--config", *(("--memory-mode",) if mode else ()))
    pairs = [pair for pair in zip(defaults[::2], defaults[1::2], strict=True) if pair[0] not in chosen]
    assumed = [f"Vela {build.compilation.version} with {' '.join(chain(*pairs))}"] if pairs else []
    return replace(
        program,
        compilation=replace(build.compilation, source=source, executable=executable),
        assumed=(*assumed, *program.assumed),
    )


def _with_header(program: Program, size: int) -> Program:
    """A vendor's header is flashed with the model."""
    if not size:
        return program
    reservations = (*program.reservations, Reservation("header", Purpose.CONSTANTS, size))
    return replace(program, deployment=replace(program.deployment, reservations=reservations))


def _read(data: bytes, database: bytes, name: str, npu: Npu | None, source: bytes | None = None) -> Program:
    program = read_compiled(data, name, npu)
    if not database:
        return program
    from npusim.formats.debug_database import with_layers

    return with_layers(program, database, source)
