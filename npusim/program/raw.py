"""Writing Vela's raw .npz, which holds one stream and its regions. `formats/npz.py` reads it.

Vela records neither names, ranks nor signedness. They are kept as JSON, under one more key.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import astuple

from npusim.errors import UsageError
from npusim.program.nodes import ARENA, CONSTANTS, FAST_SCRATCH, Stream
from npusim.program.tensors import Tensor
from npusim.storage import StrPath, replacing

VERSION = 2  # which added dim orders, and layers' source lines
EXTRAS = "npusim"
KINDS = ("input", "output", "variable")
SCRATCHES = {"scratch": ARENA, "scratch_fast": FAST_SCRATCH}
_STORED_RANK = 6


def write_raw(
    path: StrPath, stream: Stream, tensors: tuple[tuple[Tensor, ...], ...], origin: Mapping[str, Any]
) -> None:
    """`tensors` are those of each of KINDS. `origin` says where the stream came from."""
    buffers = {region: extent.buffer for region, extent in stream.regions.items()}
    weights = buffers.get(CONSTANTS)
    arrays: dict[str, Any] = {
        "cmd_data": _blob(stream.payload),
        "weight_data": _blob(weights.content.ljust(weights.size, b"\0") if weights else b""),
        "weight_region": CONSTANTS,
    }
    for key, region in SCRATCHES.items():
        buffer = buffers.get(region) if stream.origins[region].space == region else None  # not an alias
        size, content = (buffer.size, buffer.content) if buffer else (0, b"")
        arrays |= {f"{key}_shape": [size], f"{key}_size": size, f"{key}_region": region}
        arrays[f"{key}_data"] = _blob(content)
    layers = {offset: astuple(layer) for offset, layer in stream.layers.items()}
    extras = {"version": VERSION, "npu": stream.npu.name, **origin, "layers": layers}
    for kind, own in zip(KINDS, tensors, strict=True):
        arrays |= _columns(kind, own, stream)
        extras[kind] = [(t.name, t.shape, t.dtype.name, t.scale, t.zero_point, t.dim_order) for t in own]
    arrays[EXTRAS] = _blob(json.dumps(extras, default=np.generic.item).encode())
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def _columns(kind: str, tensors: tuple[Tensor, ...], stream: Stream) -> Mapping[str, list[Any]]:
    homes = {extent.buffer: region for region, extent in sorted(stream.regions.items(), reverse=True)}
    if strays := [tensor.name for tensor in tensors if tensor.buffer not in homes]:
        raise UsageError(
            f"Vela's raw format cannot hold {strays[0]!r}, which is in none of the stream's regions"
        )
    return {
        f"{kind}_shape": [
            (1,) * (_STORED_RANK - len(tensor.shape)) + tensor.memory_shape for tensor in tensors
        ],
        f"{kind}_elem_size": [tensor.dtype.itemsize for tensor in tensors],
        f"{kind}_region": [homes[tensor.buffer] for tensor in tensors],
        f"{kind}_offset": [tensor.offset for tensor in tensors],
    }


def _blob(content: bytes) -> np.ndarray[Any, Any]:
    return np.frombuffer(content, np.uint8)
