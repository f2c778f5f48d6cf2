"""The saved result of `run` and `time`: a versioned JSON document, and its reader."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from npusim.checks.capacity import MemoryUse
from npusim.dataset.scores import Accuracy
from npusim.errors import FormatError
from npusim.formats.limits import read_file
from npusim.hardware.npu import PortName
from npusim.performance import replace
from npusim.program import Program, Tensor
from npusim.storage import StrPath
from npusim.study.advice import Advice, Loss, losses
from npusim.study.conditions import Occupancy, assumptions, board_check_text, idle_settings
from npusim.timing.accuracy import accuracy_text
from npusim.timing.result import Timing

VERSION = 2  # In version 1, the latency was the NPU's alone


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A later release may add keys without changing the version, so unknown ones are passed over."""

    @classmethod
    def like(cls, other: object) -> Self:
        """From a mapping, or from any object that has attributes of the same names."""
        return msgspec.convert(other, cls, from_attributes=True)

    def fields(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names or self.__struct_fields__}


class PortRecord(Record, frozen=True):
    read_beats: int
    write_beats: int
    read_bytes: int
    write_bytes: int
    reads: dict[str, int]  # beats, by channel
    writes: dict[str, int]


class PortRecords(Record, frozen=True):
    sram: PortRecord
    ext: PortRecord

    def __getitem__(self, port: PortName) -> PortRecord:
        return self.sram if port == "sram" else self.ext


class LayerRecord(Record, frozen=True, omit_defaults=True):
    name: str
    operator: str
    start: int
    cycles: int
    causes: dict[str, int]
    macs: int
    padding_macs: int
    utilisation: float
    ports: PortRecords
    sram_bytes: int  # the most that is live while it runs
    source: str | None = None  # FILE:LINE, where an export recorded it


class MemoryRecord(Record, frozen=True):
    needed: int  # what firmware must reserve
    peak: int  # the most that is live at once
    size: int | None  # what the system has, if it says
    is_sram: bool | None = None  # None in results from before memories had names


class UntimedRecord(Record, frozen=True):
    name: str
    operator: str


class TrialRecord(Record, frozen=True):
    change: str
    options: tuple[str, ...]
    cycles: int
    saving: float
    extra_sram: int
    recompiled: bool
    needs_hardware: bool
    is_needed: bool


class CpuRecord(UntimedRecord, frozen=True):
    cycles: int | None  # of the CPU's clock; None if it has no cost
    ms: float
    reason: str | None  # None in results of version 1


class ArrayRecord(Record, frozen=True):
    name: str
    dtype: str
    shape: tuple[int, ...]
    sha256: str  # of its values, little-endian and in C order

    @classmethod
    def of(cls, tensor: Tensor, array: NDArray[Any]) -> Self:
        if tensor.is_dynamic:
            tensor = replace(tensor, shape=array.shape[array.ndim - len(tensor.shape) :], dtype=array.dtype)
        is_one = array.size == math.prod(tensor.shape)
        digest = hashlib.sha256()
        for sample in [array] if is_one else array:  # one at a time, since a data set may not fit in memory
            digest.update(np.asarray(sample, tensor.dtype).tobytes())
        shape = tensor.shape if is_one else (len(array), *tensor.shape)
        return cls(name=tensor.name, dtype=str(tensor.dtype), shape=shape, sha256=digest.hexdigest())


class Run(Record, frozen=True):
    """What went in and what came out."""

    seed: int | None  # of random inputs
    inputs: tuple[ArrayRecord, ...]
    outputs: tuple[ArrayRecord, ...]
    warnings: tuple[str, ...] = ()  # races that were excused as Vela's
    accuracy: Accuracy | None = None  # if there were labels

    @classmethod
    def of(
        cls,
        program: Program,
        inputs: Sequence[NDArray[Any]],
        outputs: Sequence[NDArray[Any]],
        seed: int | None = None,
        warnings: Iterable[str] = (),
        accuracy: Accuracy | None = None,
    ) -> Self:
        return cls(
            seed=seed,
            inputs=tuple(map(ArrayRecord.of, program.inputs, inputs)),
            outputs=tuple(map(ArrayRecord.of, program.outputs, outputs)),
            warnings=tuple(warnings),
            accuracy=accuracy,
        )


class Result(Record, frozen=True):
    schema_version: int
    npusim_version: str
    model: str
    npu: str
    vela_version: str | None
    vela_flags: tuple[str, ...]
    system: str
    settings: dict[str, Any]
    assumed: tuple[str, ...]
    board_check: str | None  # None off a board
    hypothetical: bool  # whether the NPU is one that does not exist
    idle_settings: tuple[str, ...]
    cycles: int
    latency_ms: float  # the sum of the next three; a lower bound if any operator is untimed
    npu_ms: float
    cpu_ms: float
    driver_ms: float
    energy_uj: float | None
    activity: dict[str, float]
    macs: int
    padding_macs: int
    utilisation: float
    causes: dict[str, int]
    ports: PortRecords
    memory: dict[str, MemoryRecord]  # by the memory's name
    counters: dict[str, int]
    cpu_operators: tuple[CpuRecord, ...]
    untimed: tuple[UntimedRecord, ...]  # those of them that have no cost
    run: Run | None  # None if the model was only timed
    layers: tuple[LayerRecord, ...]
    losses: tuple[Loss, ...] = ()
    trials: tuple[TrialRecord, ...] = ()  # only if all advice was asked for
    blind_score: str | None = None  # None in results from before it was kept

    @classmethod
    def of(cls, timing: Timing, run: Run | None = None, advice: Advice | None = None) -> Self:
        program, system = timing.program, timing.system
        memory = Occupancy(timing)
        layers = [vars(layer) | {"sram_bytes": memory.sram_bytes(layer)} for layer in timing.layers]
        fields = {
            "schema_version": VERSION,
            "npusim_version": metadata.version("npusim"),
            "model": program.name,
            "npu": timing.npu.name,
            "vela_version": program.compilation.version,
            "vela_flags": program.compilation.flags,
            "system": system.name,
            "settings": system.settings(),
            "assumed": assumptions(timing),
            "board_check": board_check_text(system),
            "blind_score": accuracy_text(timing.npu),
            "hypothetical": bool(system.npu_changes),
            "idle_settings": list(idle_settings(system, program.npu)),
            **timing.latency._asdict(),
            "cpu_operators": [operator._asdict() for operator in timing.cpu_operators],
            "memory": memory.use,
            "run": run,
            "layers": layers,
            "losses": advice.losses if advice else losses(timing),
            "trials": [trial._asdict() for trial in advice.trials] if advice else (),
        }
        # The rest go by the same names in a Timing.
        fields |= {name: getattr(timing, name) for name in cls.__struct_fields__ - fields.keys()}
        return cls.like(fields)

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"


def needed(memory: Mapping[str, MemoryRecord | MemoryUse], kind: PortName) -> int:
    """The bytes to reserve in all SRAMs together, or in all other memories."""
    is_sram = {name: name == "sram" if use.is_sram is None else use.is_sram for name, use in memory.items()}
    return sum(use.needed for name, use in memory.items() if is_sram[name] == (kind == "sram"))


class _Versioned(Record, frozen=True):
    schema_version: int


class _Version1(Record, frozen=True):
    """What its migration needs."""

    latency_ms: float
    untimed: tuple[UntimedRecord, ...]

    def additions(self) -> dict[str, Any]:
        """No CPU operator had a cost and no driver was counted, so its latency stands as a lower bound."""
        operators = [each.fields() | {"cycles": None, "ms": 0, "reason": None} for each in self.untimed]
        times = {"npu_ms": self.latency_ms, "cpu_ms": 0, "driver_ms": 0, "cpu_operators": operators}
        unknown: dict[str, Any] = {
            "board_check": None,
            "idle_settings": (),
            "energy_uj": None,
            "activity": {},
        }
        return {"schema_version": 2, "hypothetical": False, **times, **unknown}


def read_result(path: StrPath) -> Result:
    """Open what `--json` wrote, in this release or any earlier one."""
    text = read_file(Path(path)).decode("utf-8-sig", errors="replace")
    try:
        document = msgspec.json.decode(text, type=dict)
        if (version := _Versioned.like(document).schema_version) not in (1, VERSION):
            raise FormatError(f"{path} has schema_version {version}, which needs a later npusim")
        return Result.like(document | _Version1.like(document).additions() if version == 1 else document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(f"{path} is not a result of `npusim run` or `time`: {error}") from None
