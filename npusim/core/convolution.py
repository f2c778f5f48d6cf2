"""Lowers a kernel's weights, and fits its IFM to the dot product."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.core.jobs import TAP, Ints, Job
from npusim.core.packing import Packed, pack
from npusim.core.staging import Staged
from npusim.core.tables import Tables
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.hardware.npu import Npu
from npusim.operations import Function, Kernel
from npusim.weights.decode import decode_weights
from npusim.weights.order import weight_order


class Convolution(NamedTuple):
    job: Job  # so far, only its taps and weights
    ifm: Staged
    correction: Ints  # for each channel, what takes the zero point out of its sums
    reach: int  # a bound on the sums' magnitude


class Convolutions:
    """Those of one batch. The stripes of a layer share their weights."""

    def __init__(self, npu: Npu, tables: Tables) -> None:
        self._npu, self._tables = npu, tables
        self._packed: dict[Hashable, tuple[Packed, int]] = {}

    def lower(self, kernel: Kernel, box: Box, ifm: Staged, streams: tuple[bytes, ...]) -> Convolution:
        limits, zero_point = np.iinfo(ifm.dtype), -ifm.offset
        if limits.bits > 16 or not limits.min <= zero_point <= limits.max:
            raise StreamError(
                f"no rule is known for {limits.dtype} with zero point {zero_point}", kernel.offset
            )
        packed, weights = self._weights(kernel, box, ifm.dtype.itemsize, streams)

        # The dot product takes unsigned bytes or signed words, so move the IFM's range onto that.
        offset = -limits.min - (2**15 if limits.bits == 16 else 0)
        ifm = replace(ifm, width=packed.width, offset=offset, fill=zero_point + offset)

        rows, columns, skips = packed.taps
        per_tap = TAP // packed.width * packed.largest * (limits.max + offset + 1)
        job = Job(
            kernel.function.value,
            taps=self._tables.add(ifm.sampling.taps[rows, columns] * ifm.pitch + skips),
            tap_count=len(skips),
            taps_per_sum=np.iinfo(np.int32).max // per_tap,
            weights=weights,
        )
        return Convolution(job, ifm, -ifm.fill * packed.sums, per_tap * len(skips))

    def _weights(
        self, kernel: Kernel, box: Box, ifm_bytes: int, streams: tuple[bytes, ...]
    ) -> tuple[Packed, int]:
        """The box's weights, and their table."""
        adjoining = kernel.function is Function.CONV and kernel.window.x.dilation == 1
        key = weight_order(kernel, self._npu), streams, box.c, ifm_bytes, adjoining
        if key not in self._packed:
            packed = pack(_decoded(kernel, self._npu, streams)[slice(*box.c)], ifm_bytes, adjoining)
            self._packed[key] = packed, self._tables.add(packed.lanes, packed.lanes.dtype)
        return self._packed[key]


@lru_cache(maxsize=1)  # the blocks of an operation come one after another
def _decoded(kernel: Kernel, npu: Npu, streams: tuple[bytes, ...]) -> NDArray[np.int16]:
    return decode_weights(kernel, npu, [np.frombuffer(stream, np.uint8) for stream in streams])
