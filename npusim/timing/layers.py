"""Which layer each operation belongs to, and what each layer adds up to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from npusim.hardware.npu import Npu
from npusim.hardware.system import PORTS, PortName
from npusim.operations import Kernel, Wait
from npusim.program import Stream
from npusim.timing.result import Cause, Channel, LayerTiming, Ports, Traffic, utilisation


@dataclass
class Tally:
    """A layer while it is being added up."""

    index: int
    name: str
    operator: str
    start: int | None = None
    macs: int = 0
    padding_macs: int = 0
    causes: Counter[Cause] = field(default_factory=Counter)
    beats: Counter[tuple[PortName, bool, Channel]] = field(default_factory=Counter)
    operations: list[tuple[int, int]] = field(default_factory=list)

    def charge(self, causes: Mapping[Cause, int], cycle: int) -> int:
        """Take on cycles that begin at this one, and tell where they end."""
        if self.start is None:
            self.start = cycle
        for cause, cycles in causes.items():
            self.causes[cause] += cycles
            cycle += cycles
        return cycle

    def result(self, npu: Npu) -> LayerTiming:
        cycles = self.causes.total()
        return LayerTiming(
            name=self.name,
            operator=self.operator,
            start=self.start or 0,
            cycles=cycles,
            causes=dict(self.causes.most_common()),
            macs=self.macs,
            padding_macs=self.padding_macs,
            utilisation=utilisation(self.macs, cycles, npu),
            ports=Ports(*(Traffic(npu.beat_bytes, *by_channel(self.beats, port)) for port in PORTS)),
            operations=tuple(sorted(self.operations)),
        )


def by_channel(
    beats: Counter[tuple[PortName, bool, Channel]], port: PortName
) -> tuple[dict[Channel, int], dict[Channel, int]]:
    """One port's reads and writes."""
    sides: tuple[dict[Channel, int], dict[Channel, int]] = {}, {}
    for (name, writes, channel), count in beats.items():
        if name == port and count:
            sides[writes][channel] = count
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
        unnamed: list[int] = []
        tally = None
        for operation in stream.operations:
            unnamed.append(operation.offset)
            if layer := stream.layers.get(operation.offset):
                tally = self._tally(layer.index, layer.name, layer.operator)
            elif isinstance(operation, Kernel):
                operator = operation.function.name
                place = f"{operation.offset:#x} of stream {number}" if number else f"{operation.offset:#x}"
                name = f"{operator.lower()} at {place}"
                tally = self._tally((number, operation.offset), name, operator)
            else:
                continue
            owners |= dict.fromkeys(unnamed, tally)
            unnamed.clear()
        tally = tally or self._tally((number, None), f"stream {number}", "DMA")
        owners |= dict.fromkeys([*unnamed, len(stream.commands)], tally)
        for operation in stream.operations:
            if not isinstance(operation, Wait):
                owners[operation.offset].operations.append((number, operation.offset))
        return owners

    def _tally(self, key: object, name: str, operator: str) -> Tally:
        if key not in self.tallies:
            self.tallies[key] = Tally(len(self.tallies), name, operator)
        return self.tallies[key]
