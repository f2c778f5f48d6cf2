"""Which layers feed which, from the hulls of their addresses.

It is coarser than `analysis.dataflow`, and takes a step for each template where that takes one for each byte.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npusim.analysis.layers import Ints, layering
from npusim.operations import INTERNAL, slot_of
from npusim.program import Buffer, CpuOperator, Program, Stream, Tensor

_FEATURE_MAPS = "IFM", "IFM2", "OFM", "source", "destination"  # roles


class _Hull(NamedTuple):
    buffer: Buffer
    low: int
    high: int


@dataclass(eq=False)
class Stage:
    """A layer by its index, a CPU operator, or one of the model's inputs or outputs."""

    subject: int | CpuOperator | Tensor
    reads: list[_Hull] = field(default_factory=list)
    writes: list[_Hull] = field(default_factory=list)
    sources: set["Stage"] = field(default_factory=set, repr=False)
    readers: set["Stage"] = field(default_factory=set, repr=False)


def stages(program: Program) -> list[Stage]:
    """In order, each linked to those that wrote what it reads."""
    found, owners = [Stage(t, writes=_hulls([t])) for t in program.inputs], iter(layering(program).owners)
    for node in program.nodes:
        if isinstance(node, Stream):
            found += _layers(node, next(owners))
        else:
            found.append(Stage(node, _hulls(node.inputs), _hulls(node.outputs)))
    found += (Stage(tensor, _hulls([tensor])) for tensor in program.outputs)

    written = defaultdict[Buffer, list[tuple[int, int, Stage]]](list)  # stretches that share no byte
    for stage in found:
        for buffer, low, high in stage.reads:
            stage.sources.update(
                writer for start, end, writer in written[buffer] if start < high and low < end
            )
        for source in stage.sources:
            source.readers.add(stage)
        for buffer, low, high in stage.writes:
            below = [(start, min(end, low), writer) for start, end, writer in written[buffer] if start < low]
            above = [(max(start, high), end, writer) for start, end, writer in written[buffer] if end > high]
            written[buffer] = [*below, (low, high, stage), *above]
    return found


def _hulls(tensors: Iterable[Tensor]) -> list[_Hull]:
    return [_Hull(tensor.buffer, tensor.offset, tensor.offset + tensor.nbytes) for tensor in tensors]


def _layers(stream: Stream, owners: Ints) -> Iterator[Stage]:
    decoded, layers = stream.decoded, dict[int, Stage]()
    if not decoded.offsets:
        return
    keys = owners[:-1] * len(decoded.templates) + decoded.template_of
    order = np.argsort(keys, kind="stable")
    used, starts = np.unique(keys[order], return_index=True)
    lowest, highest = (f.reduceat(decoded.bases[order], starts).tolist() for f in (np.minimum, np.maximum))
    for key, least, most in zip(used.tolist(), lowest, highest, strict=True):
        layer, number = divmod(key, len(decoded.templates))
        stage, template = (
            layers.get(layer) or layers.setdefault(layer, Stage(layer)),
            decoded.templates[number],
        )
        for role, ranges, writes in template.accesses():
            if role in _FEATURE_MAPS and ranges.region != INTERNAL:
                (slot, origin), (low, high) = slot_of(ranges.address), ranges.hull
                buffer, offset, _ = stream.regions[ranges.region]
                hull = _Hull(buffer, offset + low - origin + least[slot], offset + high - origin + most[slot])
                (stage.writes if writes else stage.reads).append(hull)
    yield from layers.values()
