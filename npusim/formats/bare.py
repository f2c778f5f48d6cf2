"""A driver payload with no container. Its user says what the regions hold and where the tensors are."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from npusim.errors import UsageError
from npusim.formats.c_array import SUFFIXES, pick_array
from npusim.formats.limits import read_file
from npusim.formats.payload import REGIONS, Payload, read_payload
from npusim.formats.regions import Placement, lone_stream, region_buffer, with_signedness
from npusim.hardware.npu import Npu
from npusim.program import Buffer, Program
from npusim.storage import StrPath

Regions = Mapping[int, int | bytes | StrPath] | Mapping[str, str]  # a size, the content, or a file of it

_NUMBER = r"0x[0-9a-f]+|\d+"
_PLACEMENT = re.compile(rf"(\d+):({_NUMBER}):(\d+(?:x\d+)*)(?::(u?int(?:8|16|32|64)|bool))?")


def read_bare(
    data: bytes, name: str, npu: Npu | None, regions: Regions, inputs: Sequence[str], outputs: Sequence[str]
) -> Program:
    """Each input and output is `REGION:OFFSET:SHAPE` or `REGION:OFFSET:SHAPE:TYPE`."""
    payload = read_payload(data, npu)
    stream = lone_stream(
        payload,
        dict(_region(number, source) for number, source in regions.items()),
        [_placement(text, payload, is_output=False) for text in inputs],
        [_placement(text, payload, is_output=True) for text in outputs],
    )
    return Program(name, payload.npu, (stream,), stream.inputs, stream.outputs, container="payload")


def _region(number: int | str, source: int | bytes | StrPath) -> tuple[int, Buffer]:
    if str(number) not in map(str, range(REGIONS)):
        raise UsageError(f"there is no region {number}; they are numbered 0 to {REGIONS - 1}")
    region = int(number)
    if isinstance(source, str) and re.fullmatch(_NUMBER, source.lower()):
        source = _integer(source.lower())
    if isinstance(source, int):
        return region, region_buffer(region, source)
    if not isinstance(source, bytes):
        path = Path(source)
        source = read_file(path)
        if path.suffix.lower() in SUFFIXES:
            source = pick_array(source, None, bool, f"region {region}")
    return region, region_buffer(region, len(source), source)


def _placement(text: str, payload: Payload, is_output: bool) -> Placement:
    match = _PLACEMENT.fullmatch(text.lower().replace(" ", ""))
    if not match:
        raise UsageError(f"{text!r} is not REGION:OFFSET:SHAPE[:TYPE], such as 1:0x400:1x8x8x2:uint8")
    region, offset, shape, dtype = match.groups()
    placement = Placement(
        int(region), _integer(offset), tuple(map(int, shape.split("x"))), np.dtype(dtype or "int8")
    )
    return placement if dtype else with_signedness(payload, placement, is_output)


def _integer(text: str) -> int:
    return int(text, 16 if text.startswith("0x") else 10)
