"""Which layer each operation belongs to, and what each layer adds up to."""

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

from npusim.hardware.npu import Npu, PortName
from npusim.operations import Kernel, Operation, Wait
from npusim.program import Stream
from npusim.timing.result import Cause, Channel, LayerTiming, Ports, Traffic, utilisation

Beats = dict[tuple[PortName, bool, Channel], int]  # by port, whether they are written, and channel


class Tally:
    """A layer while it is being added up."""

    def __init__(self, index: int, name: str, operator: str) -> None:
        self.index, self.name, self.operator = index, name, operator
        self.start: int | None = None
        self.macs = self.padding_macs = 0
        self.causes: dict[Cause, int] = defaultdict(int)
        self.beats: Beats = defaultdict(int)
        self.operations: list[tuple[int, int]] = []

    def charge(self, causes: Iterable[tuple[Cause, int]], cycle: int) -> int:
        """Take on cycles that begin at this one, and tell where they end."""
        if self.start is None:
            self.start = cycle
        for cause, cycles in causes:
            self.causes[cause] += cycles
            cycle += cycles
        return cycle

    def result(self, npu: Npu) -> LayerTiming:
        cycles, beats = sum(self.causes.values()), by_channel(self.beats)
        return LayerTiming(
            name=self.name,
            operator=self.operator,
            start=self.start or 0,
            cycles=cycles,
            causes=dict(sorted(self.causes.items(), key=itemgetter(1), reverse=True)),
            macs=self.macs,
            padding_macs=self.padding_macs,
            utilisation=utilisation(self.macs, cycles, npu),
            ports=Ports(
                Traffic(npu.timing.bus_bytes, *beats["sram"]), Traffic(npu.timing.bus_bytes, *beats["ext"])
            ),
            operations=tuple(self.operations),
        )


def by_channel(beats: Beats) -> dict[PortName, tuple[dict[Channel, int], dict[Channel, int]]]:
    """Each port's reads and writes."""
    sides: dict[PortName, tuple[dict[Channel, int], dict[Channel, int]]] = {"sram": ({}, {}), "ext": ({}, {})}
    for (port, writes, channel), count in beats.items():
        if count:
            sides[port][writes][channel] = count
    return sides


class Layers:
    """A program's layers, in the order that they begin."""

    def __init__(self) -> None:
        self.tallies: dict[object, Tally] = {}

    def assign(self, number: int, stream: Stream) -> dict[int, Tally]:
        """The layer of each operation of a stream, and of the stream's end, by offset.

        A wait, or a DMA that the compiler did not name, serves the next operation that has a layer.
        """
        owners: dict[int, Tally] = {}
        unowned: list[Operation] = []
        tally = None
        for operation in stream.operations:
            unowned.append(operation)
            if layer := stream.layers.get(operation.offset):
                tally = self._tally(layer.index, layer.name, layer.operator)
            elif isinstance(operation, Kernel):
                operator = operation.function.name
                place = f"{operation.offset:#x} of stream {number}" if number else f"{operation.offset:#x}"
                name = f"{operator.lower()} at {place}"
                tally = self._tally((number, operation.offset), name, operator)
            else:
                continue
            _own(tally, number, unowned, owners)
        tally = tally or self._tally((number, None), f"stream {number}", "DMA")
        _own(tally, number, unowned, owners)
        owners[len(stream.commands)] = tally
        return owners

    def beats(self) -> Beats:
        """Of all layers together."""
        total: Beats = defaultdict(int)
        for tally in self.tallies.values():
            for key, count in tally.beats.items():
                total[key] += count
        return total

    def _tally(self, key: object, name: str, operator: str) -> Tally:
        if key not in self.tallies:
            self.tallies[key] = Tally(len(self.tallies), name, operator)
        return self.tallies[key]


def _own(tally: Tally, stream: int, operations: list[Operation], owners: dict[int, Tally]) -> None:
    """Take these operations off their list."""
    for operation in operations:
        owners[operation.offset] = tally
        if not isinstance(operation, Wait):
            tally.operations.append((stream, operation.offset))
    operations.clear()
