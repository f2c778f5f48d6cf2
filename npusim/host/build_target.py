"""The system and memory mode that a build is for, as far as Vela's flags or the streams show them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from npusim.errors import UsageError
from npusim.hardware.memory_system import AREAS, MemoryMode, Placement, System
from npusim.hardware.npu import NPUS, Npu
from npusim.hardware.system import PRESETS, choose_system
from npusim.hardware.vela_ini import ARM_CONFIG, VelaIni
from npusim.host.vela_flags import known_flags, named_mode
from npusim.operations import Dma, Kernel
from npusim.performance import replace
from npusim.program import ARENA, CONSTANTS, Compilation, Framework, Program, Purpose, Stream


class BuildTarget(NamedTuple):
    system: System | None = None  # None for the evaluation kit's usual one
    placement: Placement | None = None  # where a configuration file gives it


def with_target(program: Program, chosen_mode: str | None) -> Program:
    system, placement = build_target(program.npu, program.compilation)
    if chosen_mode:
        modes = [MemoryMode(chosen_mode)]
    elif placement and system:
        modes = [_nearest_mode(placement)]
        usual = modes[0].placement
        moved = (area for area in AREAS if getattr(placement, area) != getattr(usual, area))
        system = system.replace({f"place.{area}": getattr(placement, area) for area in moved})
    else:
        modes = _possible_modes(program)
    likeliest, *others = (mode.value for mode in modes)
    return replace(program, memory_mode=likeliest, other_memory_modes=tuple(others), built_for=system)


def build_target(npu: Npu, how: Compilation) -> BuildTarget:
    """A system config that stands for Arm's evaluation kit becomes its preset, which was measured."""
    if not how.flags:
        return BuildTarget()
    given = known_flags(how.flags)
    name, mode, files = given.system_config, given.memory_mode, given.config or [ARM_CONFIG]
    is_arms = files == [ARM_CONFIG]
    if not name or (is_arms and (name == npu.kit_vela_config or npu.family.name not in name)):
        return BuildTarget()
    reason = f"for which it was compiled{'' if is_arms else ' with ' + ' and '.join(files)}"
    if is_arms and (twin := next((other for other in NPUS.values() if other.kit_vela_config == name), None)):
        kit = twin.kit_system
        return BuildTarget(PRESETS[kit].assuming(f"system {kit}, the evaluation kit's {name}, {reason}"))
    if is_arms or how.source:  # a path that a downloaded file names is not followed
        from npusim.host.vela import read_configs

        with suppress(UsageError):  # Vela has the last word on its own files
            ini = VelaIni(*read_configs(files, how.executable))
            system = ini.system(name, npu).assuming(f"system {name}, {reason}")
            return BuildTarget(system, ini.placement(name, mode) if mode else None)
    return BuildTarget(
        choose_system(npu).assuming(f"not {name}, {reason}; for that, give --system FILE:{name}")
    )


def mode_to_compile(system: System, npu: Npu, flags: Sequence[str]) -> MemoryMode | None:
    """The mode that the user chose, or that the memories call for unless the flags name one."""
    return system.memory_mode if flags and known_flags(flags).memory_mode else system.mode_to_compile(npu)


def _nearest_mode(placement: Placement) -> MemoryMode:
    if placement.cache:
        return MemoryMode.DEDICATED_SRAM
    return (
        MemoryMode.SRAM_ONLY if placement.constants == placement.arena == "sram" else MemoryMode.SHARED_SRAM
    )


def _possible_modes(program: Program) -> list[MemoryMode]:
    """The mode that Vela was given, or else those that would give such a program, the likeliest first."""
    if program.memory_mode in list(MemoryMode):
        return list(map(MemoryMode, (program.memory_mode, *program.other_memory_modes)))
    if mode := named_mode(program.compilation.flags):
        return [mode]
    if any(buffer.purpose is Purpose.FAST_SCRATCH for buffer in program.buffers):
        return [MemoryMode.DEDICATED_SRAM]
    if any(map(_stages_weights, program.streams)):
        return [MemoryMode.SHARED_SRAM]
    # Only a .tflite lists a fast scratch that its streams do not use.
    may_be_dedicated = program.npu.writes_ext and program.deployment.framework is not Framework.TFLITE_MICRO
    return [MemoryMode.SHARED_SRAM, MemoryMode.SRAM_ONLY] + [MemoryMode.DEDICATED_SRAM] * may_be_dedicated


def _stages_weights(stream: Stream) -> bool:
    """Vela copies weights into the arena only if that is in a faster memory than they are."""
    templates = stream.decoded_so_far.templates
    copies = ((dma.source.region, dma.destination.region) for dma in templates if isinstance(dma, Dma))
    weights = (kernel.weights for kernel in templates if isinstance(kernel, Kernel) and kernel.weights)
    return (CONSTANTS, ARENA) in copies and any(each.streams[0].region == ARENA for each in weights)
