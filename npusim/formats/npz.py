"""Vela's raw output, an .npz of one stream and its regions; also what `Program.save` writes.

Vela records neither names, ranks nor signedness. A saved program keeps them as JSON under one more key.
"""

import io
import json
import pickletools
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from npusim.errors import FormatError, UsageError
from npusim.formats.limits import MAX_ENTRIES, MAX_FILE_BYTES, MAX_MEMORY_BYTES, parsing, require_within
from npusim.formats.payload import STATE_IN_SEPARATE_IO, read_payload, write_payload
from npusim.formats.regions import Placement, lone_stream, region_buffer, with_signedness, with_state
from npusim.hardware.memory_mode import MemoryMode
from npusim.hardware.npu import Npu, find_npu
from npusim.program import ARENA, CONSTANTS, FAST_SCRATCH, Buffer, Compilation, Layer, Program, Stream, Tensor
from npusim.storage import StrPath, replacing

VERSION = 1
_EXTRAS = "npusim"
_KINDS = ("input", "output", "variable")
_SCRATCHES = {"scratch": ARENA, "scratch_fast": FAST_SCRATCH}
_STORED_RANK = 6
_SHOWN_RANK = 4


def read_npz(data: bytes, name: str, npu: Npu | None) -> Program:
    # zipfile, its codecs and numpy's header parser each have errors of their own.
    with parsing("the .npz file", Exception):
        archive, extras = _open(data)
        # `.item()` would drop the trailing zeros of Vela's byte strings.
        payload = read_payload(archive["cmd_data"].tobytes(), find_npu(extras["npu"]) if extras else npu)
        inputs, outputs, variables = (_placements(archive, kind, extras.get(kind)) for kind in _KINDS)
        if variables and payload.header.separate_io:
            raise FormatError(STATE_IN_SEPARATE_IO)
        if not extras:
            inputs = [with_signedness(payload, placement, is_output=False) for placement in inputs]
            outputs = [with_signedness(payload, placement, is_output=True) for placement in outputs]
        layers = {
            int(at): Layer(int(i), str(n), str(op)) for at, (i, n, op) in extras.get("layers", {}).items()
        }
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
    extras = json.loads(archive[_EXTRAS].tobytes()) if _EXTRAS in archive else {}
    if extras.get("version", 0) > VERSION:
        raise FormatError("it was saved by a later npusim; upgrade to read it")
    return archive, extras


def _buffers(archive: Any, variables: list[Placement]) -> dict[int, Buffer]:
    weights = archive["weight_data"].tobytes()
    buffers = {int(archive["weight_region"]): region_buffer(CONSTANTS, len(weights), weights)}
    for key, role in _SCRATCHES.items():
        size, region = int(archive[f"{key}_shape"][0]), int(archive[f"{key}_region"])
        if size and region not in buffers:  # an unused fast scratch claims region 0 or 1
            require_within(f"the size of the {key}", size, MAX_MEMORY_BYTES)
            saved = archive.get(f"{key}_data")
            content = _initial_state(variables, region, size) if saved is None else saved.tobytes()
            buffers[region] = region_buffer(role, size, content[:size])
    return buffers


def _placements(archive: Any, kind: str, details: list[Any] | None) -> list[Placement]:
    if f"{kind}_region" not in archive:
        return []
    columns = [archive[f"{kind}_{key}"] for key in ("region", "offset", "shape", "elem_size")]
    require_within(f"the {kind} count", max(map(len, columns)), MAX_ENTRIES)
    rows = list(zip(*(column.astype(np.int64).tolist() for column in columns), strict=True))
    if details is not None:
        return [_saved_placement(row[0], row[1], *detail) for row, detail in zip(rows, details, strict=True)]
    return [
        Placement(region, offset, _trimmed(shape), np.dtype(f"i{width}"), "", *quantisation)
        for (region, offset, shape, width), quantisation in zip(
            rows, _quantisations(archive.zip, kind, len(rows)), strict=True
        )
    ]


def _saved_placement(
    region: int, offset: int, name: Any, shape: Any, type_name: Any, scale: Any, zero_point: Any
) -> Placement:
    """All but the address comes from JSON, and so may be of any type."""
    if (dtype := np.dtype(type_name)).kind not in "biuf":
        raise ValueError(f"the type {type_name!r}")
    quantisation = scale and float(scale), int(zero_point)
    return Placement(region, offset, tuple(map(int, shape)), dtype, str(name), *quantisation)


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


def _initial_state(variables: list[Placement], region: int, size: int) -> bytes:
    content = np.zeros(size if variables else 0, np.uint8)
    for variable in variables:
        if variable.region == region and variable.dtype.itemsize == 1:
            content[variable.offset : variable.end] = variable.zero_point & 0xFF
    return content.tobytes()


def write_npz(program: Program, path: StrPath) -> None:
    stream, *others = program.nodes or (None,)
    if others or program.setup or not isinstance(stream, Stream):
        raise UsageError(
            "Vela's raw format holds one command stream and no CPU operators; this program has more"
        )
    program.require_weights()
    weights = stream.regions[CONSTANTS].buffer if CONSTANTS in stream.regions else region_buffer(CONSTANTS, 0)
    arrays: dict[str, Any] = {
        "cmd_data": _blob(write_payload(stream)),
        "weight_data": _blob(weights.content.ljust(weights.size, b"\0")),
        "weight_region": CONSTANTS,
    }
    seen = {weights}
    for key, region in _SCRATCHES.items():
        extent = stream.regions.get(region)
        buffer = extent.buffer if extent and extent.buffer not in seen else region_buffer(region, 0)
        seen.add(buffer)
        arrays |= {f"{key}_shape": [buffer.size], f"{key}_size": buffer.size, f"{key}_region": region}
        arrays[f"{key}_data"] = _blob(buffer.content)
    extras: dict[str, Any] = {
        "version": VERSION,
        "npu": program.npu.name,
        "memory_mode": program.memory_mode,
        "other_memory_modes": program.other_memory_modes,
        "vela_version": program.compilation.version,
        "vela_flags": program.compilation.flags,
        "by_vela": program.compilation.by_vela,
        "may_hide_state": program.may_hide_state,
        "layers": {offset: astuple(layer) for offset, layer in stream.layers.items()},
    }
    for kind, tensors in zip(_KINDS, (program.inputs, program.outputs, program.variables), strict=True):
        arrays |= _columns(kind, tensors, stream)
        extras[kind] = [(t.name, t.shape, t.dtype.name, t.scale, t.zero_point) for t in tensors]
    arrays[_EXTRAS] = _blob(json.dumps(extras, default=np.generic.item).encode())
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def _columns(kind: str, tensors: tuple[Tensor, ...], stream: Stream) -> Mapping[str, list[Any]]:
    homes = {extent.buffer: region for region, extent in sorted(stream.regions.items(), reverse=True)}
    if strays := [tensor.name for tensor in tensors if tensor.buffer not in homes]:
        raise UsageError(
            f"Vela's raw format cannot hold {strays[0]!r}, which is in none of the stream's regions"
        )
    return {
        f"{kind}_shape": [(1,) * (_STORED_RANK - len(tensor.shape)) + tensor.shape for tensor in tensors],
        f"{kind}_elem_size": [tensor.dtype.itemsize for tensor in tensors],
        f"{kind}_region": [homes[tensor.buffer] for tensor in tensors],
        f"{kind}_offset": [tensor.offset for tensor in tensors],
    }


def _blob(content: bytes) -> np.ndarray[Any, Any]:
    return np.frombuffer(content, np.uint8)
