"""From a file of any kind to a Program."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npusim.errors import FormatError, UsageError
from npusim.formats.debug_database import with_layers
from npusim.formats.limits import read_file, require_sound
from npusim.formats.tflite import is_compiled, is_tflite
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.hardware.npu import Npu, find_npu
from npusim.program import Program, Purpose
from npusim.storage import StrPath

MEMORY_MODES = ("Shared_Sram", "Dedicated_Sram", "Sram_Only")


def load(
    path: StrPath,
    npu: str | Npu | None = None,
    *,
    memory_mode: str | None = None,
    vela_flags: Sequence[str] = (),
    any_npu: bool = False,
) -> Program:
    """Open a model, whatever its container. A source model is compiled for `npu` first.

    A file that was compiled for another NPU than `npu` is refused, unless `any_npu` is set.
    """
    path = Path(path)
    target = find_npu(npu) if npu else None
    mode = _memory_mode(memory_mode) if memory_mode else None
    data = read_file(path)
    if data[4:8] == b"TOSA" or (is_tflite(data) and not is_compiled(data)):
        if target is None:
            raise UsageError(
                f"{path} is not compiled; name an NPU to compile it for, such as --npu ethos-u55-128"
            )
        from npusim.host.vela import compile_model

        build = compile_model(data, target, mode, vela_flags)
        program = replace(read_vela_tflite(build.model, path.stem, target), compilation=build.compilation)
        database = build.database
        mode = next((m for m in MEMORY_MODES if (build.memory_mode or "").startswith(m)), None)
    elif is_tflite(data):
        program = read_vela_tflite(data, path.stem, target)
        beside = path.with_name(path.stem.removesuffix("_vela") + "_debug.xml")
        database = read_file(beside) if beside.is_file() else b""
    else:
        raise FormatError(f"{path} is not a .tflite file")
    if target and target != program.npu and not any_npu:
        raise UsageError(f"{path} was compiled for {program.npu}, not for {target}")
    if database:
        program = with_layers(program, database)
    dedicated = any(buffer.purpose is Purpose.FAST_SCRATCH for buffer in program.buffers)
    return require_sound(
        replace(program, memory_mode=mode or ("Dedicated_Sram" if dedicated else "Shared_Sram"))
    )


def _memory_mode(name: str) -> str:
    for mode in MEMORY_MODES:
        if mode.lower() == name.strip().lower():
            return mode
    raise UsageError(f"unknown memory mode {name!r}; choose one of {', '.join(MEMORY_MODES)}")
