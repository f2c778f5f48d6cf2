"""What a sweep is asked: its models, what stays fixed, what varies, and its goals."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from npusim.errors import FormatError, UsageError
from npusim.formats.limits import read_file
from npusim.hardware.npu import Npu
from npusim.hardware.schema import flattened, refused_setting
from npusim.hardware.system import System, presets
from npusim.program import Program
from npusim.storage import StrPath
from npusim.study.sweep.goals import Goal
from npusim.study.sweep.keys import MAX_POINTS, Value, canonical_key, canonical_values


@dataclass(frozen=True)
class Study:
    """Keys, values and goals may be written as on the command line. A varied key wins over a fixed one."""

    models: Sequence[StrPath | Program] = ()
    vary: Mapping[str, Any] = field(default_factory=dict)
    goals: Sequence[str] = ()
    npu: str | Npu | None = None
    system: System | StrPath | None = None
    memory_mode: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    vela_flags: Sequence[str] = ()
    recompile: bool = False  # for each system too, with a vela.ini that describes it

    def combinations(self) -> list[dict[str, Value]]:
        """Of the varied keys and their values, both in their one spelling."""
        axes = _axes(self.vary)
        count = len(self.models) * math.prod(map(len, axes.values()))
        if count > MAX_POINTS:
            raise UsageError(f"the sweep has {count:,} points, and the limit is {MAX_POINTS:,}")
        return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]

    def limits(self) -> tuple[Goal, ...]:
        return tuple(map(Goal.parse, self.goals))


def _axes(vary: Mapping[str, Any]) -> dict[str, tuple[Value, ...]]:
    axes = {}
    for text, values in vary.items():
        if (key := canonical_key(text)) in axes:
            raise UsageError(f"{key} is varied twice")
        axes[key] = canonical_values(key, values)
    return axes


class _StudyFile(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    version: Literal[1] = 1
    models: list[str] = []
    npu: str | None = None
    system: str | None = None
    memory_mode: str | None = None
    vela_flags: list[str] = []
    recompile: bool = False
    goals: list[str] = []
    set: dict[str, Any] = {}
    vary: dict[str, Any] = {}


def read_study(path: StrPath) -> Study:
    """Open a TOML study. The files that it names are found from its own folder."""
    path = Path(path)
    text = read_file(path).decode("utf-8-sig", errors="replace")
    try:
        return _study(_StudyFile.model_validate(tomllib.loads(text)), path.parent)
    except ValidationError as error:
        raise FormatError(f"{path}: {_first_problem(error)}") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: {error}") from None


def _study(file: _StudyFile, folder: Path) -> Study:
    def located(system: Value) -> str:
        return str(system if str(system).strip().lower() in presets() else folder / str(system))

    vary = _axes(flattened(file.vary))
    if "system" in vary:
        vary["system"] = tuple(map(located, vary["system"]))
    return Study(
        models=[folder / model for model in file.models],
        vary=vary,
        system=file.system and located(file.system),
        overrides=flattened(file.set),
        **file.model_dump(include={"goals", "npu", "memory_mode", "vela_flags", "recompile"}),
    )


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        nearest = get_close_matches(key, _StudyFile.model_fields, n=1, cutoff=0)[0]
        return f"unknown key {key!r}; did you mean {nearest!r}?"
    return refused_setting("study", key, error)
