"""From a study to its cases, with every mistake in it found before any work starts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from npusim.errors import UsageError
from npusim.formats.container import is_source, model_bytes
from npusim.formats.limits import read_file
from npusim.hardware.npu import Npu, find_npu
from npusim.hardware.system import MemoryMode, System, choose_system
from npusim.hardware.vela_ini import SYSTEM_CONFIG, to_vela_ini
from npusim.loading import load
from npusim.program import Program
from npusim.storage import StrPath
from npusim.study.sweep.builds import Binary, Build, Source
from npusim.study.sweep.definition import Study
from npusim.study.sweep.keys import COMPILER_KEYS, DEFAULT, Value


@dataclass(frozen=True, eq=False)
class Case:
    """A point before it is measured."""

    model: str
    values: Mapping[str, Value]
    npu: Npu
    build: Build
    system: System
    problem: str | None = None  # why these values cannot go together


def plan(study: Study) -> list[Case]:
    if not study.models:
        raise UsageError("a sweep needs a model")
    names = [model.name if isinstance(model, Program) else Path(model).stem for model in study.models]
    cases: list[Case] = []
    for number, (name, model) in enumerate(zip(names, study.models, strict=True), 1):
        label = name if names.count(name) == 1 else f"{name} ({number})"
        cases += _cases(study, label, _opened(study, model))
    return cases


def _opened(study: Study, model: StrPath | Program) -> bytes | Program:
    """A source model's bytes, or a compiled one's Program."""
    if isinstance(model, Program):
        return model
    if is_source(data := model_bytes(model)):
        return data
    return load(model, study.npu, memory_mode=study.memory_mode, vela_flags=study.vela_flags)


def _cases(study: Study, name: str, model: bytes | Program) -> Iterator[Case]:
    combinations = study.combinations()
    _require_buildable(study, name, model, combinations[0].keys())
    content = Binary.of(model) if isinstance(model, Program) else model

    @cache
    def base_system(npu: Npu, varied: Value | None) -> System:
        chosen = study.system if varied is None else str(varied)
        return choose_system(npu, chosen, study.memory_mode, study.overrides)

    flags, configs = _without_configs(study.vela_flags)
    builds: dict[Build, Build] = {}
    for values in combinations:
        npu = model.npu if isinstance(model, Program) else find_npu(str(values.get("npu", study.npu)))
        system, problem = base_system(npu, values.get("system")), None
        try:
            system = system.replace({k: v for k, v in values.items() if k not in (*COMPILER_KEYS, "system")})
        except UsageError as error:
            problem = str(error)
        if isinstance(content, Binary):
            build: Build = content
        else:
            build = Source(name, content, npu.name, system.memory_mode, (*flags, *_flags(values)), configs)
            build = _fitted(build, system, npu) if study.recompile else build
        yield Case(name, values, npu, builds.setdefault(build, build), system, problem)


def _require_buildable(study: Study, name: str, model: bytes | Program, keys: Collection[str]) -> None:
    if isinstance(model, Program):
        varying = next((f"varying {key}" for key in COMPILER_KEYS if key in keys), None)
        if varying or study.recompile:
            raise UsageError(
                f"{name} is compiled already, and {varying or 'recompiling'} needs its source model"
            )
    elif not (study.npu or "npu" in keys):
        raise UsageError(f"{name} is not compiled; name an NPU with --npu, or try each with --vary npu=all")


def _flags(values: Mapping[str, Value]) -> Iterator[str]:
    for key in ("optimise", "arena_cache_size"):
        if values.get(key, DEFAULT) != DEFAULT:
            yield from (f"--{key.replace('_', '-')}", str(values[key]))


def _fitted(source: Source, system: System, npu: Npu) -> Source:
    """Tell Vela about the system, so that it schedules for these memories."""
    if source.configs or "--system-config" in source.flags:
        raise UsageError(
            "recompiling writes Vela's configuration itself; leave out --config and --system-config"
        )
    return replace(
        source,
        memory_mode=source.memory_mode or MemoryMode.usual(npu),
        flags=(*source.flags, "--system-config", SYSTEM_CONFIG),
        configs=(to_vela_ini(system, npu).encode(),),
    )


def _without_configs(flags: Sequence[str]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    """Take out each `--config FILE` that is the user's own, and give its content, which a worker can use."""
    kept: list[str] = []
    configs = []
    for flag in flags:
        kept += flag.split("=", 1) if flag.startswith("--config=") else [flag]
        if kept[-2:-1] == ["--config"] and Path(kept[-1]).is_file():
            configs.append(read_file(Path(kept[-1])))
            del kept[-2:]
    return tuple(kept), tuple(configs)
