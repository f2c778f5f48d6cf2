"""A driver payload or bare commands. Options, or the files around them, say what the regions hold."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npusim.errors import UsageError
from npusim.formats.c_array import SUFFIXES, CSource
from npusim.formats.container import Container, ModelFile
from npusim.formats.limits import read_file
from npusim.formats.payload import Payload, read_payload
from npusim.formats.regions import (
    TensorAddress,
    as_the_stream_sees,
    lone_stream,
    region_buffer,
    with_signedness,
)
from npusim.hardware.npu import ALIGNMENT, Npu
from npusim.operations import REGIONS
from npusim.performance import replace
from npusim.program import (
    ARENA,
    CONSTANTS,
    FAST_SCRATCH,
    INPUTS,
    Buffer,
    Compilation,
    DriverHeader,
    Extent,
    Program,
)
from npusim.storage import StrPath
from npusim.units import byte_count

Regions = Mapping[int, int | bytes | StrPath] | Mapping[str, str]  # a size, the content, or a file of it

_NUMBER = r"0x[0-9a-f]+|\d+"
_PLACEMENT = re.compile(rf"(\d+):({_NUMBER}):(\d+(?:x\d+)*)(?::(u?int(?:8|16|32|64)|bool))?")
_INT8 = np.dtype(np.int8)


def read_bare(
    file: ModelFile,
    path: Path,
    npu: Npu | None,
    regions: Regions,
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> Program:
    """Each input and output is `REGION:OFFSET:SHAPE` or `REGION:OFFSET:SHAPE:TYPE`."""
    payload = _payload(file.data, npu)
    given = dict(_region(number, source, file.c_source) for number, source in regions.items())
    table = _ruhmi_table(path)
    assumed = []
    buffers = {}
    if arena := sum(row.size for row in table if row.role == "ARENA"):
        buffers[ARENA] = region_buffer(ARENA, arena)
    if CONSTANTS not in given and (weights := _weights_nearby(payload, path, file.c_source)):
        buffers[CONSTANTS] = region_buffer(CONSTANTS, len(weights.content), weights.content)
        assumed.append(f"the weights in {weights.origin}")
    sides = []
    for texts, is_output in ((inputs, False), (outputs, True)):
        side = [_placement(text, payload, is_output) for text in texts]
        if not side and (found := _listed(table, is_output) or list(_own_regions(payload, is_output))):
            side = [as_the_stream_sees(payload, place, is_output) for place in found]
            assumed.append(
                f"{'outputs' if is_output else 'inputs'} of the types and shapes that the stream uses"
            )
        sides.append(side)
    stream = lone_stream(payload, buffers | given, *sides)
    if table:
        stream = replace(stream, regions={**stream.regions, **_ruhmi_aliases(table, stream.regions, given)})
    return Program(
        path.stem,
        payload.npu,
        (stream,),
        stream.inputs,
        stream.outputs,
        container="payload",
        compilation=Compilation(),
        may_hide_state=True,
        assumed=tuple(assumed),
    )


def _payload(data: bytes, npu: Npu | None) -> Payload:
    if Container.of(data):
        return read_payload(data, npu)
    if npu is None:
        raise UsageError("these commands have no header to say which NPU they are for; name one with --npu")
    return Payload(DriverHeader(format=None), data, npu)


def _region(number: int | str, source: int | bytes | StrPath, own: CSource | None) -> tuple[int, Buffer]:
    if str(number) not in map(str, range(REGIONS)):
        raise UsageError(f"there is no region {number}; they are numbered 0 to {REGIONS - 1}")
    region = int(number)
    if isinstance(source, str) and (size := byte_count(source)) is not None:
        source = size
    if isinstance(source, int):
        return region, region_buffer(region, source)
    content = source if isinstance(source, bytes) else _content(region, str(source), own)
    return region, region_buffer(region, len(content), content)


def _content(region: int, name: str, own: CSource | None) -> bytes:
    """From `FILE`, `FILE.c:ARRAY`, or an `ARRAY` in the C source that holds the commands."""
    file, _, array = name.rpartition(":")
    if own and any(name == each.name for each in own.arrays):
        source, array = own, name
    elif Path(file).suffix.lower() in SUFFIXES:
        source = CSource(read_file(Path(file)))
    elif Path(name).suffix.lower() in SUFFIXES:
        source, array = CSource(read_file(Path(name))), ""
    else:
        return read_file(Path(name))
    return source.pick(array or None, _may_be_data, f"region {region}", f"--region {region}=FILE:ARRAY")


def _may_be_data(content: bytes) -> bool:
    return bool(content) and Container.of(content) is not Container.PAYLOAD


class _FoundWeights(NamedTuple):
    origin: str
    content: bytes


def _weights_nearby(payload: Payload, path: Path, source: CSource | None) -> _FoundWeights | None:
    """RUHMI's file of them, or else the only array beside the commands that has just the size they need."""
    if sibling := _ruhmi_sibling(path, "model_data"):
        return _FoundWeights(sibling.name, _content(CONSTANTS, str(sibling), None))
    reach = payload.reach.get(CONSTANTS, 0)
    fitting = {
        array.content: array
        for array in (source.arrays if source and reach else ())
        if isinstance(array.content, bytes)
        and _may_be_data(array.content)
        and reach <= len(array.content) < reach + ALIGNMENT
    }
    if len(fitting) != 1:
        return None
    ((content, array),) = fitting.items()
    return _FoundWeights(f"the array {array}, which has the size that the commands need", content)


def _own_regions(payload: Payload, is_output: bool) -> Iterator[TensorAddress]:
    """TVM gives each input and output a region, from 3 up."""
    for region, (_, size, is_written) in sorted(payload.decoded.reach.items()):
        if region in range(INPUTS, REGIONS) and is_written == is_output:
            yield TensorAddress(region, 0, (size,), _INT8)


def _placement(text: str, payload: Payload, is_output: bool) -> TensorAddress:
    match = _PLACEMENT.fullmatch(text.lower().replace(" ", ""))
    if not match:
        raise UsageError(f"{text!r} is not REGION:OFFSET:SHAPE[:TYPE], such as 1:0x400:1x8x8x2:uint8")
    region, offset, shape, dtype = match.groups()
    placement = TensorAddress(
        int(region), _integer(offset), tuple(map(int, shape.split("x"))), np.dtype(dtype or _INT8)
    )
    return placement if dtype else with_signedness(payload, placement, is_output)


def _integer(text: str) -> int:
    return int(text, 16 if text.lower().startswith("0x") else 10)


# Renesas's RUHMI writes NAME_command_stream.c, NAME_model_data.c and NAME_tensors.c.

_RUHMI_ROW = re.compile(rf'\{{\s*"([^"]*)"\s*,\s*\d+\s*,\s*({_NUMBER})\s*,\s*"(\w+)"\s*,\s*({_NUMBER})', re.I)


class _RuhmiRow(NamedTuple):
    name: str
    size: int
    role: str
    offset: int  # in the arena


def companions(path: Path) -> list[Path]:
    """The other files that are read with this one."""
    return [sibling for part in ("model_data", "tensors") if (sibling := _ruhmi_sibling(path, part))]


def _ruhmi_sibling(path: Path, part: str) -> Path | None:
    sibling = path.parent / path.name.replace("command_stream", part)
    return sibling if sibling != path and path.suffix.lower() in SUFFIXES and sibling.is_file() else None


def _ruhmi_table(path: Path) -> list[_RuhmiRow]:
    sibling = _ruhmi_sibling(path, "tensors")
    rows = _RUHMI_ROW.findall(CSource(read_file(sibling)).text) if sibling else []
    return [_RuhmiRow(name, _integer(size), role, _integer(offset)) for name, size, role, offset in rows]


def _listed(table: list[_RuhmiRow], is_output: bool) -> list[TensorAddress]:
    role = "OUTPUT_TENSOR" if is_output else "INPUT_TENSOR"
    return [
        TensorAddress(ARENA, row.offset, (row.size,), _INT8, row.name) for row in table if row.role == role
    ]


def _ruhmi_aliases(
    table: list[_RuhmiRow], regions: Mapping[int, Extent], given: Mapping[int, Buffer]
) -> dict[int, Extent]:
    """Its firmware points region 2 at the arena, and those from 3 up at the inputs and outputs in it."""
    if ARENA not in regions:
        return {}
    arena = regions[ARENA]
    tensors = (
        Extent(arena.buffer, p.offset, p.shape[0]) for side in (False, True) for p in _listed(table, side)
    )
    inside = [extent for extent in (arena, *tensors) if extent.offset + extent.size <= arena.size]
    return {
        n: extent for n, extent in zip(range(FAST_SCRATCH, REGIONS), inside, strict=False) if n not in given
    }
