"""Vela's raw output, an .npz of one stream and its regions; also what `Program.save` writes.

Vela records neither names, ranks nor signedness. A saved program keeps them as JSON under one more key.
"""

import io
import json
import pickletools
import struct
import zipfile
from typing import Any

import numpy as np

from npusim.errors import FormatError
from npusim.formats.limits import MAX_ENTRIES, MAX_FILE_BYTES, MAX_MEMORY_BYTES, parsing, require_within
from npusim.formats.payload import STATE_IN_SEPARATE_IO, read_payload
from npusim.formats.regions import TensorAddress, lone_stream, region_buffer, with_signedness, with_state
from npusim.hardware.memory_system import MemoryMode
from npusim.hardware.npu import Npu, find_npu
from npusim.performance import replace
from npusim.program import CONSTANTS, Buffer, Compilation, Layer, Program
from npusim.program.raw import EXTRAS, KINDS, SCRATCHES, VERSION

_SHOWN_RANK = 4


def read_npz(data: bytes, name: str, npu: Npu | None) -> Program:
    # zipfile, its codecs and numpy's header parser each have errors of their own.
    with parsing("the .npz file", Exception):
        archive, extras = _open(data)
        # `.item()` would drop the trailing zeros of Vela's byte strings.
        payload = read_payload(
            archive["cmd_data"].tobytes(),
            find_npu(extras["npu"]) if extras and str(npu) != extras["npu"] else npu,
        )
        inputs, outputs, variables = (_placements(archive, kind, extras.get(kind)) for kind in KINDS)
        if variables and payload.header.separate_io:
            raise FormatError(STATE_IN_SEPARATE_IO)
        if not extras:
            inputs = [with_signedness(payload, placement, is_output=False) for placement in inputs]
            outputs = [with_signedness(payload, placement, is_output=True) for placement in outputs]
        layers = {int(at): _saved_layer(*fields) for at, fields in extras.get("layers", {}).items()}
        stream = lone_stream(payload, _buffers(archive, variables), inputs, outputs)
        origin = _origin(extras)
    distinct = {(placement.region, placement.offset): placement for placement in variables}.values()
    state = tuple(
        placement.in_regions(stream.regions, f"variable_{i}") for i, placement in enumerate(distinct)
    )
    node = replace(with_state(stream, state), layers=layers)
    return Program(
        name, payload.npu, (node,), stream.inputs, stream.outputs, state, container="npz", **origin
    )


def _origin(extras: dict[str, Any]) -> dict[str, Any]:
    """The fields of a saved Program that say where it came from. Not every release wrote them all."""
    mode, version = extras.get("memory_mode"), extras.get("vela_version")
    flags = tuple(map(str, extras.get("vela_flags", ())))
    return {
        "memory_mode": mode and str(mode),
        "other_memory_modes": tuple(
            MemoryMode(other).value for other in extras.get("other_memory_modes", ())
        ),
        "compilation": Compilation(version and str(version), flags, bool(extras.get("by_vela", True))),
        "may_hide_state": bool(extras.get("may_hide_state")),
    }


def _open(data: bytes) -> tuple[Any, dict[str, Any]]:
    """The archive, and what `Program.save` added to it."""
    archive = np.load(io.BytesIO(data), allow_pickle=False)
    unpacked = sum(member.file_size for member in archive.zip.infolist())
    require_within("the unpacked size of the .npz file", unpacked, MAX_FILE_BYTES)
    if "cmd_data" not in archive:
        raise FormatError("it has no cmd_data, so it is not from `vela --output-format raw`")
    extras = json.loads(archive[EXTRAS].tobytes()) if EXTRAS in archive else {}
    if extras.get("version", 0) > VERSION:
        raise FormatError("it was saved by a later npusim; upgrade to read it")
    return archive, extras


def _buffers(archive: Any, variables: list[TensorAddress]) -> dict[int, Buffer]:
    weights = archive["weight_data"].tobytes()
    buffers = {int(archive["weight_region"]): region_buffer(CONSTANTS, len(weights), weights)}
    for key, role in SCRATCHES.items():
        size, region = int(archive[f"{key}_shape"][0]), int(archive[f"{key}_region"])
        if size and region not in buffers:  # an unused fast scratch claims region 0 or 1
            require_within(f"the size of the {key}", size, MAX_MEMORY_BYTES)
            saved = archive.get(f"{key}_data")
            content = _initial_state(variables, region, size) if saved is None else saved.tobytes()
            buffers[region] = region_buffer(role, size, content[:size])
    return buffers


def _placements(archive: Any, kind: str, details: list[Any] | None) -> list[TensorAddress]:
    if f"{kind}_region" not in archive:
        return []
    columns = [archive[f"{kind}_{key}"] for key in ("region", "offset", "shape", "elem_size")]
    require_within(f"the {kind} count", max(map(len, columns)), MAX_ENTRIES)
    rows = list(zip(*(column.astype(np.int64).tolist() for column in columns), strict=True))
    if details is not None:
        return [_saved_placement(row[0], row[1], *detail) for row, detail in zip(rows, details, strict=True)]
    return [
        TensorAddress(region, offset, _trimmed(shape), np.dtype(f"i{width}"), "", *quantisation)
        for (region, offset, shape, width), quantisation in zip(
            rows, _quantisations(archive.zip, kind, len(rows)), strict=True
        )
    ]


def _saved_placement(
    region: int,
    offset: int,
    name: Any,
    shape: Any,
    type_name: Any,
    scale: Any,
    zero_point: Any,
    dim_order: Any = (),
) -> TensorAddress:
    """All but the address comes from JSON, and so may be of any type."""
    if (dtype := np.dtype(type_name)).kind not in "biuf":
        raise ValueError(f"the type {type_name!r}")
    quantisation = scale and float(scale), int(zero_point)
    return TensorAddress(
        region, offset, tuple(map(int, shape)), dtype, str(name), *quantisation, tuple(map(int, dim_order))
    )


def _saved_layer(index: Any, name: Any, operator: Any, source: Any = None) -> Layer:
    return Layer(int(index), str(name), str(operator), source and str(source))


def _trimmed(shape: list[int]) -> tuple[int, ...]:
    while len(shape) > _SHOWN_RANK and shape[0] == 1:
        shape = shape[1:]
    return tuple(shape)


def _quantisations(archive: zipfile.ZipFile, kind: str, count: int) -> list[tuple[float | None, int]]:
    """Scales and zero points. Vela pickles them, so they are picked from the pickle's literals, never run."""
    member, words = f"{kind}_quantization.npy", []
    if count and member in archive.namelist():
        _, _, pickled = archive.read(member)[10:].partition(b"\n")  # the .npy header ends with a newline
        words = [
            value
            for _, value, _ in pickletools.genops(pickled)
            if isinstance(value, bytes) and len(value) == 4
        ]
    if len(words) != 2 * count:  # some tensor has no scale, or several
        return [(None, 0)] * count
    return list(struct.iter_unpack("<fi", b"".join(words)))


def _initial_state(variables: list[TensorAddress], region: int, size: int) -> bytes:
    content = np.zeros(size if variables else 0, np.uint8)
    for variable in variables:
        if variable.region == region and variable.dtype.itemsize == 1:
            content[variable.offset : variable.end] = variable.zero_point & 0xFF
    return content.tobytes()
