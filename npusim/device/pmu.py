"""The NPU's performance monitor: a 48-bit cycle counter, and 32-bit counters of chosen events."""

from collections.abc import Iterator, Mapping
from enum import IntEnum, IntFlag

from npusim.hardware.npu import PORTS, Npu

Events = Mapping[str, int]  # how often each happened, by its name

CYCLE_COUNTER = 31  # its number among the counters, and so its bit in their masks
_WORD = 0xFFFF_FFFF
_EVENT_TYPE = 0x3FF

_CORE_EVENTS = {
    0x11: "CYCLE",
    0x20: "NPU_IDLE",
    0x23: "NPU_ACTIVE",
    0x30: "MAC_ACTIVE",
    0x40: "AO_ACTIVE",
    0x50: "WD_ACTIVE",
}
_PORT_EVENTS = {  # of the SRAM port. Those of the external one are 0x100 higher
    0x80: "RD_TRANS_ACCEPTED",
    0x82: "RD_DATA_BEAT_RECEIVED",
    0x84: "WR_TRANS_ACCEPTED",
    0x87: "WR_DATA_BEAT_WRITTEN",
}


class PmuRegister(IntEnum):
    """Offsets, which are 0x1000 higher on a U85."""

    PMCR = 0x180
    PMCNTENSET = 0x184
    PMCNTENCLR = 0x188
    PMOVSSET = 0x18C
    PMOVSCLR = 0x190
    PMINTSET = 0x194
    PMINTCLR = 0x198
    PMCCNTR = 0x1A0
    PMCCNTR_HI = 0x1A4
    PMCCNTR_CFG = 0x1A8
    PMEVCNTR = 0x300  # one word for each counter
    PMEVTYPER = 0x380


class Pmcr(IntFlag):
    ENABLE = 1
    RESET_EVENTS = 2
    RESET_CYCLES = 4
    MASK_ENABLE = 8  # count only where the stream's NPU_OP_PMU_MASK says so


# Each mask of counters has a register that sets bits, and one that clears them.
_ENABLED, _OVERFLOWED, _INTERRUPTING = _MASKS = (
    PmuRegister.PMCNTENSET,
    PmuRegister.PMOVSSET,
    PmuRegister.PMINTSET,
)


def event_names(npu: Npu) -> dict[int, str]:
    """The events that are counted, by the number that selects each."""
    names = dict(_CORE_EVENTS)
    for index, port in enumerate(PORTS):
        prefix = port.upper() if npu.is_u85 else f"AXI{index}"
        names |= {number + 0x100 * index: f"{prefix}_{name}" for number, name in _PORT_EVENTS.items()}
    return names


class Pmu:
    def __init__(self, npu: Npu) -> None:
        self._names = event_names(npu)
        self._types = [0] * (8 if npu.is_u85 else 4)
        self._counts = dict.fromkeys([*range(len(self._types)), CYCLE_COUNTER], 0)
        self._masks = dict.fromkeys(_MASKS, 0)
        self._control = Pmcr(0)
        self._cycle_events = 0  # that start and stop the cycle counter
        self._counts_cycles = True
        self.is_unmasked = False  # by the stream

    def read(self, offset: int) -> int:
        match offset:
            case PmuRegister.PMCR:
                return int(self._control) | len(self._types) << 11
            case PmuRegister.PMCCNTR:
                return self._counts[CYCLE_COUNTER] & _WORD
            case PmuRegister.PMCCNTR_HI:
                return self._counts[CYCLE_COUNTER] >> 32
            case PmuRegister.PMCCNTR_CFG:
                return self._cycle_events
        if (counter := self._counter(offset, PmuRegister.PMEVCNTR)) is not None:
            return self._counts[counter]
        if (counter := self._counter(offset, PmuRegister.PMEVTYPER)) is not None:
            return self._types[counter]
        return next((bits for mask, bits in self._masks.items() if offset in (mask, mask + 4)), 0)

    def write(self, offset: int, value: int) -> None:
        counts = self._counts
        match offset:
            case PmuRegister.PMCR:
                self._control = Pmcr(value & (Pmcr.ENABLE | Pmcr.MASK_ENABLE))
                for counter in counts:
                    if value & (Pmcr.RESET_CYCLES if counter == CYCLE_COUNTER else Pmcr.RESET_EVENTS):
                        counts[counter] = 0
            case PmuRegister.PMCCNTR:
                counts[CYCLE_COUNTER] = counts[CYCLE_COUNTER] & ~_WORD | value
            case PmuRegister.PMCCNTR_HI:
                counts[CYCLE_COUNTER] = counts[CYCLE_COUNTER] & _WORD | (value & 0xFFFF) << 32
            case PmuRegister.PMCCNTR_CFG:
                self._cycle_events = value & (_EVENT_TYPE << 16 | _EVENT_TYPE)
                self._counts_cycles = not value & _EVENT_TYPE
            case _ if (number := self._counter(offset, PmuRegister.PMEVCNTR)) is not None:
                counts[number] = value
            case _ if (number := self._counter(offset, PmuRegister.PMEVTYPER)) is not None:
                self._types[number] = value & _EVENT_TYPE
        for mask in _MASKS:
            if offset == mask:
                self._masks[mask] |= value & sum(1 << counter for counter in counts)
            elif offset == mask + 4:
                self._masks[mask] &= ~value

    @property
    def unknown_events(self) -> set[int]:
        """Those that a counter is counting, and that the cycle model does not predict."""
        chosen = (self._types[counter] for counter in self._counting() if counter != CYCLE_COUNTER)
        return {number for number in chosen if number and number not in self._names}

    @property
    def can_interrupt(self) -> bool:
        return any(self._masks[_INTERRUPTING] >> counter & 1 for counter in self._counting())

    def would_interrupt(self, events: Events) -> bool:
        return any(
            total >> _width(counter) and self._masks[_INTERRUPTING] >> counter & 1
            for counter, total in self._totals(events)
        )

    def count(self, events: Events) -> None:
        """Add the events of a stretch in which the NPU neither starts nor stops."""
        for counter, total in list(self._totals(events)):
            laps, self._counts[counter] = divmod(total, 1 << _width(counter))
            self._masks[_OVERFLOWED] |= bool(laps) << counter
        self._counts_cycles = self._cycles_count(events)

    def _totals(self, events: Events) -> Iterator[tuple[int, int]]:
        for counter in self._counting():
            if counter != CYCLE_COUNTER:
                yield counter, self._counts[counter] + self._occurrences(self._types[counter], events)
            elif self._cycles_count(events):
                yield counter, self._counts[counter] + events["CYCLE"]

    def _counting(self) -> list[int]:
        if Pmcr.ENABLE not in self._control or (Pmcr.MASK_ENABLE in self._control and not self.is_unmasked):
            return []
        return [counter for counter in self._counts if self._masks[_ENABLED] >> counter & 1]

    def _cycles_count(self, events: Events) -> bool:
        stop, start = divmod(self._cycle_events, 1 << 16)
        return bool(self._occurrences(start, events)) or (
            self._counts_cycles and not self._occurrences(stop, events)
        )

    def _occurrences(self, number: int, events: Events) -> int:
        return events.get(self._names.get(number, ""), 0)

    def _counter(self, offset: int, first: PmuRegister) -> int | None:
        counter = (offset - first) // 4
        return counter if 0 <= counter < len(self._types) else None


def _width(counter: int) -> int:
    return 48 if counter == CYCLE_COUNTER else 32
