"""From a file of any kind to a Program, by way of Vela if it is not compiled."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from npusim.errors import FormatError, UsageError
from npusim.formats.bare import Regions, read_bare
from npusim.formats.container import Container, is_source, open_model, read_compiled
from npusim.formats.limits import read_file, require_sound
from npusim.hardware.board import Board, find_board
from npusim.hardware.memory_system import MemoryMode
from npusim.hardware.npu import Npu, find_npu
from npusim.hardware.vela_ini import BOARD_CONFIG
from npusim.host.build_target import build_target, mode_to_compile, with_target
from npusim.host.vela_flags import known_flags, named_mode
from npusim.performance import replace
from npusim.program import Compilation, Program, Purpose, Reservation
from npusim.storage import StrPath


def load(
    path: StrPath,
    npu: str | Npu | None = None,
    *,
    board: Board | StrPath | None = None,
    place: Mapping[str, str] | None = None,
    memory_mode: str | None = None,
    vela_flags: str | Sequence[str] = (),
    vela_executable: StrPath | None = None,
    array: str | None = None,
    regions: Regions | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    method: str | None = None,
    ptd: Sequence[StrPath] | StrPath = (),
    intermediates: Sequence[StrPath] | StrPath = (),
    any_npu: bool = False,
) -> Program:
    """Open a model. A source model is first compiled for `npu`, with `memory_mode` and `vela_flags`,
    by the `vela_executable` if one is named.

    A `board` gives the NPU, the settings for Vela and the system. `place`, as in `{"constants": "mram"}`,
    chooses among its memories; whatever that leaves open goes where it is fastest.
    `array` picks among the models in a C file. `regions`, `inputs` and `outputs` describe a bare payload,
    as in `regions={0: "weights.bin", 1: 4096}, inputs=["1:0:1x8x8x16:uint8"]`.
    `method` picks among those of a .pte, and `ptd` names its weight files if they are not beside it.
    `intermediates` is the folder of its TOSA graphs, which give its layers PyTorch's names.
    A file that was compiled for another NPU than `npu` is refused, unless `any_npu` is set.
    """
    path = Path(path)
    target = find_npu(npu) if npu else None
    mode = MemoryMode(memory_mode).value if memory_mode else None
    file = open_model(path, array)
    data = file.data
    flags = split_flags(vela_flags) if isinstance(vela_flags, str) else list(map(str, vela_flags))
    if found := _board(board, place or {}, mode or named_mode(flags)):
        is_open = len(found.npus) > 1 and not (target or is_source(data))
        target = None if is_open else found.npu(target)
    is_bare = Container.of(data) in (Container.PAYLOAD, None)
    if (regions or inputs or outputs) and not is_bare:
        raise UsageError(f"{path} has its own regions and tensors; only a bare payload is given them")
    is_pte = Container.of(data) is Container.PTE
    if (method or ptd or intermediates) and not is_pte:
        option = "--method" if method else "--ptd" if ptd else "--intermediates"
        raise UsageError(f"{path} is not an ExecuTorch program, so {option} would do nothing")
    try:
        if is_source(data) and found and target:
            program = _compile_for(found, data, path, target, flags, vela_executable)
            mode = program.memory_mode
        elif is_source(data):
            program = _compile(data, path, target, mode, flags, vela_executable)
            program = _noting_defaults(program, mode, flags)
            mode = None  # the flags have the last word
        elif (vela_flags or vela_executable) and not intermediates:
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
    if found and not (found.has(program.npu) or any_npu):
        raise UsageError(
            f"{path} was compiled for {program.npu}, and {found} has {' or '.join(found.npus)}"
            "; give its source"
        )
    if target and target.name != program.npu.name and not any_npu:
        raise UsageError(f"{path} was compiled for {program.npu}, not for {target}")
    if intermediates:
        from npusim.host.intermediates import with_intermediates

        program = with_intermediates(program, intermediates, flags, vela_executable)
    program = with_target(program, mode)
    return replace(program, built_for=found.system(target or program.npu)) if found else program


def recompiled(program: Program, flags: Sequence[str]) -> Program:
    """Another build of a program that was loaded from its source, with these flags after its own."""
    how, path, flags = (
        program.compilation,
        Path(f"{program.name}.tflite"),
        [*program.compilation.flags, *flags],
    )
    assert how.source is not None
    other = _compile(how.source, path, program.npu, None, flags, how.executable, how.board_config)
    if how.board_config:
        return replace(with_target(other, named_mode(flags)), built_for=program.built_for)
    return with_target(other, None)


def _board(name: Board | StrPath | None, place: Mapping[str, str], mode: str | None) -> Board | None:
    if not isinstance(place, Mapping):
        raise UsageError(f'`place` is a mapping, such as {{"constants": "flash"}}, not {place!r}')
    if name is None and place:
        raise UsageError("`place` chooses among a board's memories; name the board, or change a System")
    changes = {f"place.{area}": memory for area, memory in place.items()}
    return (
        None if name is None else find_board(name).changed(changes | ({"memory_mode": mode} if mode else {}))
    )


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


def _compile_for(
    board: Board, source: bytes, path: Path, npu: Npu, flags: Sequence[str], executable: StrPath | None
) -> Program:
    """The user's own flags have the last word, and their own configuration takes the place of the board's."""
    from npusim.placement import VelaSettings, build_for

    given = known_flags(flags)

    def compile_with(settings: VelaSettings) -> Program:
        config = None if given.config or given.system_config else settings.config
        ours = [*(("--config", BOARD_CONFIG, "--system-config", settings.system_config) if config else ())]
        ours += settings.flags
        program = _compile(source, path, npu, settings.memory_mode, [*ours, *flags], executable, config)
        ours = ["--memory-mode", settings.memory_mode, *settings.flags]
        named = {flag.partition("=")[0] for flag in flags}
        shown = " ".join(
            f"{flag} {value}" for flag, value in zip(ours[::2], ours[1::2], strict=True) if flag not in named
        )
        said = f"Vela {program.compilation.version}" + f" with {shown}" * bool(shown)
        said += ", told of this board" * bool(config)
        return replace(with_target(program, settings.memory_mode), assumed=(said, *program.assumed))

    return build_for(board, npu, len(source), compile_with)


def _compile(
    source: bytes,
    path: Path,
    npu: Npu | None,
    mode: str | None,
    flags: Sequence[str],
    executable: StrPath | None,
    board_config: str | None = None,
) -> Program:
    from npusim.host.vela import compile_model
    from npusim.host.vela_log import with_reasons

    if npu is None:
        raise UsageError(
            f"{path} is not compiled; name an NPU to compile it for, such as --npu ethos-u55-128"
        )
    if mode and (named := named_mode(flags)) not in (None, mode):
        raise UsageError(f"the memory mode is {mode}, but the flags for Vela say {named}; leave one out")
    told = build_target(npu, Compilation(None, tuple(flags), source=source, executable=executable)).system
    build = compile_model(
        source,
        npu,
        mode or (mode_to_compile(told, npu, flags) if told else None),
        flags,
        executable,
        board_config,
    )
    tflite = source if Container.of(source) is Container.TFLITE else None
    program = with_reasons(_read(build.model, build.database, path.stem, npu, tflite), build.log)
    how = replace(build.compilation, source=source, executable=executable, board_config=board_config)
    return replace(program, compilation=how)


def _noting_defaults(program: Program, mode: str | None, flags: Sequence[str]) -> Program:
    """Say which of the flags that Vela was given the user did not choose. They come before the user's own."""
    how = program.compilation
    defaults = how.flags[: len(how.flags) - len(flags)]
    chosen = ("--accelerator-config", "--config", *(("--memory-mode",) if mode else ()))
    pairs = [pair for pair in zip(defaults[::2], defaults[1::2], strict=True) if pair[0] not in chosen]
    said = [f"Vela {how.version} with {' '.join(chain(*pairs))}"] if pairs else []
    return replace(program, assumed=(*said, *program.assumed))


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
