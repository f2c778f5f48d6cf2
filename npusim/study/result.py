"""The saved result of `run` and `time`: a versioned JSON document, and its reader."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from npusim.errors import FormatError
from npusim.formats.limits import read_file
from npusim.hardware.system import PortName
from npusim.program import Program, Tensor
from npusim.storage import StrPath
from npusim.study.assumptions import assumptions
from npusim.study.occupancy import Occupancy
from npusim.timing.result import Timing


class Record(BaseModel):
    """A later release may add keys without changing the version, so unknown ones are passed over."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, defer_build=True)


class PortRecord(Record):
    read_beats: int
    write_beats: int
    read_bytes: int
    write_bytes: int
    reads: dict[str, int]  # beats, by channel
    writes: dict[str, int]


class PortRecords(Record):
    sram: PortRecord
    ext: PortRecord

    def __getitem__(self, port: PortName) -> PortRecord:
        return self.sram if port == "sram" else self.ext


class LayerRecord(Record):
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


class MemoryRecord(Record):
    needed: int  # what firmware must reserve
    peak: int  # the most that is live at once
    size: int | None  # what the system has, if it says


class UntimedRecord(Record):
    name: str
    operator: str


class ArrayRecord(Record):
    name: str
    dtype: str
    shape: tuple[int, ...]
    sha256: str  # of its values, little-endian and in C order

    @classmethod
    def of(cls, tensor: Tensor, array: NDArray[Any]) -> Self:
        is_one = array.size == math.prod(tensor.shape)
        digest = hashlib.sha256()
        for sample in [array] if is_one else array:  # one at a time, since a data set may not fit in memory
            digest.update(np.asarray(sample, tensor.dtype).tobytes())
        shape = tensor.shape if is_one else (len(array), *tensor.shape)
        return cls(name=tensor.name, dtype=str(tensor.dtype), shape=shape, sha256=digest.hexdigest())


class Run(Record):
    """What went in and what came out."""

    seed: int | None  # of random inputs
    inputs: tuple[ArrayRecord, ...]
    outputs: tuple[ArrayRecord, ...]
    warnings: tuple[str, ...] = ()  # races that were excused as Vela's

    @classmethod
    def of(
        cls,
        program: Program,
        inputs: Sequence[NDArray[Any]],
        outputs: Sequence[NDArray[Any]],
        seed: int | None = None,
        warnings: Iterable[str] = (),
    ) -> Self:
        return cls(
            seed=seed,
            inputs=tuple(map(ArrayRecord.of, program.inputs, inputs)),
            outputs=tuple(map(ArrayRecord.of, program.outputs, outputs)),
            warnings=tuple(warnings),
        )


class Result(Record):
    schema_version: Literal[1]
    npusim_version: str
    model: str
    npu: str
    vela_version: str | None
    vela_flags: tuple[str, ...]
    system: str
    settings: dict[str, Any]
    assumed: tuple[str, ...]
    cycles: int
    latency_ms: float
    macs: int
    padding_macs: int
    utilisation: float
    causes: dict[str, int]
    ports: PortRecords
    memory: dict[PortName, MemoryRecord]
    counters: dict[str, int]
    untimed: tuple[UntimedRecord, ...]
    run: Run | None  # None if the model was only timed
    layers: tuple[LayerRecord, ...]

    @classmethod
    def of(cls, timing: Timing, run: Run | None = None) -> Self:
        program, system = timing.program, timing.system
        memory = Occupancy(timing)
        layers = [vars(layer) | {"sram_bytes": memory.sram_bytes(layer)} for layer in timing.layers]
        fields = {
            "schema_version": 1,
            "npusim_version": metadata.version("npusim"),
            "model": program.name,
            "npu": timing.npu.name,
            "vela_version": program.compilation.version,
            "vela_flags": program.compilation.flags,
            "system": system.name,
            "settings": system.settings(),
            "assumed": assumptions(timing),
            "memory": memory.use,
            "run": run,
            "layers": layers,
        }
        # The rest go by the same names in a Timing.
        fields |= {name: getattr(timing, name) for name in cls.model_fields.keys() - fields.keys()}
        return cls.model_validate(fields, from_attributes=True)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def read_result(path: StrPath) -> Result:
    """Open what `--json` wrote, in this release or any earlier one."""
    text = read_file(Path(path)).decode("utf-8-sig", errors="replace")
    try:
        return Result.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
    if problem["loc"] == ("schema_version",) and problem["type"] != "missing":
        raise FormatError(f"{path} has schema_version {problem['input']!r}, which needs a later npusim")
    where = ".".join(map(str, problem["loc"])) or "the file"
    raise FormatError(f"{path} is not a result of `npusim run` or `time`: {where}: {problem['msg']}")
