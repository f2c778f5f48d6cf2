"""Running a job on memory that belongs to another emulator: a Device holds a copy of all that it reaches."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from npusim.analysis.overlap import select, simplified
from npusim.core.launch import Bytes
from npusim.device.address_map import AddressMap, Job, Segment
from npusim.device.device import Device
from npusim.hardware.npu import ALIGNMENT
from npusim.operations import INTERNAL, CommandStream, Wait

ByteMask = NDArray[np.bool_]

_WEIGHTS = 0  # the region in which compilers put them


class Bus(Protocol):
    """Memory as the NPU sees it. A `Device` is one."""

    @property
    def address_map(self) -> AddressMap: ...
    def read(self, address: int, size: int) -> bytes: ...
    def write(self, address: int, data: bytes) -> None: ...


class RegionGroup(NamedTuple):
    """Addresses that some of a job's regions reach, and no others do."""

    address: int
    end: int
    regions: tuple[int, ...]
    is_written: bool

    @property
    def size(self) -> int:
        return self.end - self.address


def region_groups(stream: CommandStream, job: Job) -> list[RegionGroup]:
    """In order of address. Each starts on a boundary, so that elements stay aligned in a copy of it."""
    hulls = (
        RegionGroup((base + low) // ALIGNMENT * ALIGNMENT, base + high, (region,), is_written)
        for region, (low, high, is_written) in stream.reach.items()
        if region != INTERNAL and (base := job.bases[region]) is not None
    )
    found: list[RegionGroup] = []
    for group in sorted(hulls):
        if found and group.address < found[-1].end:
            last = found.pop()
            regions = tuple(sorted(last.regions + group.regions))
            group = RegionGroup(
                last.address, max(last.end, group.end), regions, last.is_written or group.is_written
            )
        found.append(group)
    return found


class Mirror:
    """It lasts from one run of a job to the next, so that weights are decoded again only if they change."""

    def __init__(self, stream: CommandStream, job: Job, bus: Bus) -> None:
        self._stream, self._job, self._bus = stream, job, bus
        self._groups = region_groups(stream, job)
        self._variable = [
            group for group in self._groups if group.is_written or _WEIGHTS not in group.regions
        ]
        copies = (
            Segment("copy", group.address, group.size, group in self._variable) for group in self._groups
        )
        self._device = Device(stream.npu, AddressMap(copies))

    def start(self) -> tuple[tuple[int, ...], Iterator[int | None]]:
        """Read memory now. Gives the job's path, if it has branches, and its steps.

        Each step runs the job to its next signal and writes memory; one with branches has a single step. A
        step gives the address of any byte that the job uses and that something else changed meanwhile.
        """
        device = self._device
        for group in self._groups:
            if (content := self._bus.read(group.address, group.size)) != device.read(
                group.address, group.size
            ):
                device.write(group.address, content)
        device.reset()
        if self._stream.basic_blocks:  # its cycles are needed now, and depend on its data
            (trial := device.twin()).run(self._job)
            return trial.path(self._job), self._whole()
        return (), self._whole() if len(self._stream.signals) == 1 else self._in_stages()

    def _whole(self) -> Iterator[int | None]:
        before = self._snapshot()
        self._device.run(self._job)
        contested = (self._first_used(*change) for change in self._exchange(before).items())
        yield next((address for address in contested if address is not None), None)

    def _in_stages(self) -> Iterator[None]:
        """Such a stream tells the CPU how far it has got, so the CPU may well use its memory."""
        steps = self._device.steps(self._job, blocks=False)
        offsets = [op.offset for op in self._stream.operations if not isinstance(op, Wait)]
        done = [bisect_left(offsets, signal.offset) for signal in self._stream.signals]
        for first, last in pairwise([0, *done]):
            before = self._snapshot()
            for _ in range(first, last):
                next(steps)
            self._exchange(before)
            yield None

    def _snapshot(self) -> dict[RegionGroup, Bytes]:
        return {group: self._device.view(group.address, group.size).copy() for group in self._variable}

    def _exchange(self, snapshot: dict[RegionGroup, Bytes]) -> dict[RegionGroup, ByteMask]:
        """Bring the copy and memory up to date with each other. Gives the bytes that changed in memory."""
        changes = {}
        for group, before in snapshot.items():
            copy = self._device.view(group.address, group.size)
            theirs, written = (
                np.frombuffer(self._bus.read(group.address, group.size), np.uint8),
                copy != before,
            )
            if (changed := theirs != before).any():
                changes[group] = changed
                np.copyto(copy, theirs, where=~written)
            if written.any():
                low, high = int(written.argmax()), group.size - int(written[::-1].argmax())
                self._bus.write(group.address + low, copy[low:high].tobytes())
        return changes

    def _first_used(self, group: RegionGroup, marked: ByteMask) -> int | None:
        used = np.zeros(group.size, bool)
        for operation in self._stream.operations:
            for _, ranges, _ in operation.accesses():
                if ranges.region in group.regions:
                    origin = group.address - (self._job.bases[ranges.region] or 0)
                    select(used, simplified(ranges), origin)[...] = True
        used &= marked
        return group.address + int(used.argmax()) if used.any() else None
