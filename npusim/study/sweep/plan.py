"""From a study to its cases, with every mistake in it found before any work starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from npusim.errors import UsageError
from npusim.formats.container import is_source, model_bytes
from npusim.formats.limits import read_file
from npusim.hardware.board import Board, find_board
from npusim.hardware.npu import Npu, find_npu
from npusim.hardware.system import MemoryMode, System, choose_system
from npusim.hardware.vela_ini import ARM_CONFIG, system_config_name, to_vela_ini
from npusim.host.build_target import build_target, mode_to_compile
from npusim.host.vela import find_vela
from npusim.host.vela_flags import split_settings
from npusim.loading import load
from npusim.performance import replace
from npusim.program import Compilation, Program
from npusim.storage import StrPath
from npusim.study.sweep.definition import Study
from npusim.study.sweep.keys import BASE_KEYS, COMPILER_KEYS, DEFAULT, SweepValue
from npusim.study.sweep.measurement import CompiledBuild, SourceBuild, SweepBuild


@dataclass(frozen=True, eq=False)
class SweepCase:
    """A point before it is measured."""

    model: str
    values: Mapping[str, SweepValue]
    npu: Npu
    build: SweepBuild
    system: System
    study: Study  # for what stays fixed
    problem: str | None = None  # why these values cannot go together


OpenedModel = bytes | Program  # a source model, or a compiled one


def plan(study: Study) -> list[SweepCase]:
    return [case for name, model in open_models(study).items() for case in plan_model(study, name, model)]


def open_models(study: Study) -> dict[str, OpenedModel]:
    """By the names that results give them. Options for Vela are for those that it can compile."""
    if not study.models:
        raise UsageError("a sweep needs a model")
    models = {name: _opened(study, model) for name, model in zip(study.names, study.models, strict=True)}
    if (study.vela_flags or study.vela_executable) and bytes not in map(type, models.values()):
        raise UsageError(
            f"{study.names[0]} is compiled already, so options for Vela would do nothing; give its source"
        )
    return models


def _opened(study: Study, model: StrPath | Program) -> OpenedModel:
    if isinstance(model, Program):
        return model
    if is_source(data := model_bytes(model)):
        return data
    return load(model, study.npu, memory_mode=study.memory_mode)


def plan_model(study: Study, name: str, model: OpenedModel) -> Iterator[SweepCase]:
    combinations = study.combinations()
    _require_buildable(study, name, model, combinations)
    vela = None if isinstance(model, Program) else find_vela(study.vela_executable)
    content = CompiledBuild.of(model) if isinstance(model, Program) else model

    @cache
    def base_system(npu: Npu, varied: SweepValue | None) -> System:
        chosen = study.system if varied is None else str(varied)
        if chosen is None:
            how = Compilation(None, tuple(study.vela_flags), executable=study.vela_executable)
            chosen = (
                model.built_for
                if isinstance(model, Program)
                else build_target(npu, replace(how, source=model)).system
            )
        return choose_system(npu, chosen, study.memory_mode, study.overrides)

    @cache
    def boards(varied: SweepValue | None) -> Board | None:
        chosen = study.board if varied is None else str(varied)
        return None if chosen is None else find_board(chosen)

    goals = study.limits()
    flags, configs = _without_configs(study.vela_flags)
    builds: dict[SweepBuild, SweepBuild] = {}
    for values in combinations:
        board, problem = boards(values.get("board")), None
        named = model.npu if isinstance(model, Program) else values.get("npu", study.npu)
        npu = find_npu(named if isinstance(named, Npu) else str(named or (board and board.npu())))
        changes = {key: value for key, value in values.items() if key not in (*COMPILER_KEYS, *BASE_KEYS)}
        system = System() if board else base_system(npu, values.get("system"))
        try:
            if board:  # what the study sets may suit only some boards
                changes = _fixed(study) | changes
                system = board.system(board.npu(npu))
            system = system.replace(changes)
        except UsageError as error:
            problem = str(error)
        if not (problem or system.has_coefficients) and any(g.attribute == "energy_uj" for g in goals):
            raise UsageError(
                "a goal on energy needs the system's coefficients, such as --set energy.mac_pj=0.2"
            )
        if isinstance(content, CompiledBuild):
            build: SweepBuild = content
        else:
            assert vela
            build = SourceBuild(
                name,
                content,
                npu.name,
                None if board else mode_to_compile(system, npu, flags),
                (*flags, *split_settings(values)[0]),
                configs,
                vela,
                board and board.for_build(changes),
            )
            build = _fitted(build, system, npu) if study.recompile else build
        yield SweepCase(name, values, npu, builds.setdefault(build, build), system, study, problem)


def _fixed(study: Study) -> dict[str, Any]:
    return ({"memory_mode": study.memory_mode} if study.memory_mode else {}) | dict(study.overrides)


def _require_buildable(
    study: Study, name: str, model: OpenedModel, combinations: list[dict[str, SweepValue]]
) -> None:
    has_board = study.board or "board" in combinations[0]
    if has_board and (study.system or "system" in combinations[0] or study.recompile):
        raise UsageError(
            "a board has its own system and settings for Vela; leave out --system and --recompile"
        )
    if isinstance(model, Program):
        as_built = (DEFAULT, model.npu.name)
        keys = (
            key
            for key in COMPILER_KEYS
            for values in combinations
            if values.get(key, DEFAULT) not in as_built
        )
        varying = next((f"varying {key}" for key in keys), None)
        if varying or study.recompile:
            raise UsageError(
                f"{name} is compiled already, and {varying or 'recompiling'} needs its source model"
            )
    elif not (study.npu or "npu" in combinations[0] or has_board):
        raise UsageError(f"{name} is not compiled; give --npu or --board, or try each with --vary npu=all")


def _fitted(source: SourceBuild, system: System, npu: Npu) -> SourceBuild:
    """Tell Vela about the system, so that it schedules for these memories."""
    if source.configs or "--system-config" in source.flags:
        raise UsageError(
            "recompiling writes Vela's configuration itself; leave out --config and --system-config"
        )
    return replace(
        source,
        memory_mode=source.memory_mode or MemoryMode.usual(npu),
        flags=(*source.flags, "--system-config", system_config_name(npu)),
        configs=(to_vela_ini(system, npu).encode(),),
    )


def _without_configs(flags: Sequence[str]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    """Take out each `--config FILE` that is the user's own, and give its content, which a worker can use."""
    kept: list[str] = []
    configs = []
    for flag in flags:
        kept += flag.split("=", 1) if flag.startswith("--config=") else [flag]
        if kept[-2:-1] == ["--config"] and kept[-1] != ARM_CONFIG and Path(kept[-1]).is_file():
            configs.append(read_file(Path(kept[-1])))
            del kept[-2:]
    return tuple(kept), tuple(configs)
