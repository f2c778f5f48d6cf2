"""What a sweep is asked: its models, what stays fixed, what varies, and its goals."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from npusim.errors import FormatError, UsageError
from npusim.formats.limits import read_file
from npusim.hardware.board import BOARDS, Board, board_name
from npusim.hardware.npu import Npu
from npusim.hardware.settings import Settings, flattened, require_version, unknown_key, validated
from npusim.hardware.system import PRESETS, System
from npusim.host.vela_flags import split_settings
from npusim.program import Program
from npusim.storage import StrPath
from npusim.study.sweep.keys import MAX_POINTS, SweepValue, canonical_key, canonical_values
from npusim.study.sweep.measurement import Figures
from npusim.units import byte_count

VERSION = 2  # of the file format. 2 added boards

# Each quantity's attribute in Figures, and an example of a limit on it.
_QUANTITIES = {
    "latency": ("latency_ms", "1ms"),
    "cycles": ("cycles", "500000"),
    "sram": ("sram_bytes", "256KiB"),
    "ext": ("ext_bytes", "2MiB"),
    "macs": ("npu_macs", "256"),
    "energy": ("energy_uj", "500uJ"),
}
_UNITS: dict[str, dict[str, float]] = {
    "latency_ms": {"s": 1e3, "ms": 1, "us": 1e-3, "µs": 1e-3},
    "energy_uj": {"j": 1e6, "mj": 1e3, "uj": 1, "µj": 1, "nj": 1e-3},
}


class Goal(NamedTuple):
    """An upper limit that a point must stay within."""

    attribute: str
    limit: float
    strict: bool
    text: str

    @staticmethod
    def parse(text: str) -> "Goal":
        """Read `latency<1ms` or `sram<=256KiB`. A plain `=`, which needs no quotes in a shell, means `<=`."""
        match = re.fullmatch(r"\s*(\w+)\s*(<=|<|=)\s*(.+?)\s*", text)
        if not match or match[1].lower() not in _QUANTITIES:
            examples = ", ".join(f"{name}<={example}" for name, (_, example) in _QUANTITIES.items())
            raise UsageError(f"cannot read the goal {text!r}; goals are like {examples}")
        name, strict, amount = match[1].lower(), match[2] == "<", match[3]
        attribute, example = _QUANTITIES[name]
        limit = _limit(attribute, amount.lower())
        if limit is None or not 0 <= limit < math.inf:
            raise UsageError(f"cannot read the limit in the goal {text!r}; write it like {name}<={example}")
        return Goal(attribute, limit, strict, f"{name} {'<' if strict else '<='} {amount}")

    @property
    def is_on_time(self) -> bool:
        return self.attribute in ("latency_ms", "cycles")

    def is_open(self, figures: Figures) -> bool:
        """Whether the figure leaves out work, so that it cannot show the goal to be met."""
        if self.attribute in ("cycles", "energy_uj") and not getattr(figures, self.attribute):
            return True
        if self.attribute == "energy_uj":  # pricing some memories must not make the others free
            priced = {key.rpartition(".")[2] for key in figures.settings if key.endswith("_pj")}
            if any(key.rpartition(".")[2] in priced for key in figures.missing_coefficients):
                return True
        return self.attribute in _UNITS and bool(figures.untimed)

    def met_by(self, figures: Figures) -> bool:
        value: float = getattr(figures, self.attribute)
        return not self.is_open(figures) and (value < self.limit if self.strict else value <= self.limit)

    def margin(self, figures: Figures) -> float:
        """By what share of the limit the figure is within it. A miss is negative."""
        value: float = getattr(figures, self.attribute)
        return (self.limit - value) / (self.limit or 1)

    def excess(self, figures: Figures) -> float:
        return max(-self.margin(figures), 0)

    def __str__(self) -> str:
        return self.text


def _limit(attribute: str, amount: str) -> float | None:
    if attribute.endswith("_bytes"):
        return byte_count(amount)
    units = _UNITS.get(attribute, {"": 1})
    number = amount.rstrip("".join(units))
    try:
        return float(number) * units[amount.removeprefix(number)]
    except (ValueError, KeyError):
        return None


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
    vela_executable: StrPath | None = None  # never from a study file, which must be safe to run
    board: Board | StrPath | None = None  # in place of `system`
    arguments: Sequence[Sequence[str]] = ()  # for each model: how a command line opens it

    def __post_init__(self) -> None:
        flags, overrides = split_settings(self.overrides)
        object.__setattr__(self, "vela_flags", (*self.vela_flags, *flags))
        object.__setattr__(self, "overrides", overrides)

    @property
    def names(self) -> list[str]:
        """Those that results give the models."""
        names = [model.name if isinstance(model, Program) else Path(model).stem for model in self.models]
        return [name if names.count(name) == 1 else f"{name} ({n})" for n, name in enumerate(names, 1)]

    def combinations(self) -> list[dict[str, SweepValue]]:
        """Of the varied keys and their values, both in their one spelling."""
        axes = _axes(self.vary)
        count = len(self.models) * math.prod(map(len, axes.values()))
        if count > MAX_POINTS:
            raise UsageError(f"the sweep has {count:,} points, and the limit is {MAX_POINTS:,}")
        return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]

    def limits(self) -> tuple[Goal, ...]:
        return tuple(map(Goal.parse, self.goals))


def _axes(vary: Mapping[str, Any]) -> dict[str, tuple[SweepValue, ...]]:
    axes = {}
    for text, values in vary.items():
        if (key := canonical_key(text)) in axes:
            raise UsageError(f"{key} is varied twice")
        axes[key] = canonical_values(key, values)
    return axes


class _StudyFile(Settings, frozen=True):
    models: tuple[str, ...] = ()
    npu: str | None = None
    system: str | None = None
    board: str | None = None
    memory_mode: str | None = None
    vela_flags: tuple[str, ...] = ()
    recompile: bool = False
    goals: tuple[str, ...] = ()
    set: dict[str, Any] = msgspec.field(default_factory=dict)
    vary: dict[str, Any] = msgspec.field(default_factory=dict)


def read_study(path: StrPath) -> Study:
    """Open a TOML study. The files that it names are found from its own folder."""
    path = Path(path)
    text = read_file(path).decode("utf-8-sig", errors="replace")
    try:
        return _study(_checked(tomllib.loads(text)), path.parent)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: {error}") from None


def _study(file: _StudyFile, folder: Path) -> Study:
    def located(system: SweepValue) -> str:
        return str(system if str(system).strip().lower() in PRESETS else folder / str(system))

    def located_board(board: SweepValue) -> str:
        return str(board if board_name(str(board)) in BOARDS else folder / str(board))

    vary = _axes(flattened(file.vary))
    if "board" in vary:
        vary["board"] = tuple(map(located_board, vary["board"]))
    if "system" in vary:
        vary["system"] = tuple(map(located, vary["system"]))
    return Study(
        models=[folder / model for model in file.models],
        vary=vary,
        system=file.system and located(file.system),
        board=file.board and located_board(file.board),
        overrides=flattened(file.set),
        **{key: getattr(file, key) for key in ("goals", "npu", "memory_mode", "vela_flags", "recompile")},
    )


def _checked(table: dict[str, Any]) -> _StudyFile:
    require_version("study", table.pop("version", VERSION), VERSION)
    if "vela_executable" in table:
        raise UsageError(
            "a study file cannot name a program to run; give --vela-executable on the command line"
        )
    for key in table.keys() - _StudyFile.__struct_fields__:
        raise unknown_key("study", key, _StudyFile.__struct_fields__)
    return validated(_StudyFile, table)
