"""The Thumb instructions that npusim executes in the CPU's place: loads, stores and a few that wait."""

from collections.abc import Sequence
from typing import NamedTuple

SP, LR, PC, XPSR = range(13, 17)  # among the registers
WORD_MASK = 0xFFFF_FFFF

WFE, WFI, SEMIHOSTING_CALL, BRANCH_TO_ITSELF = 0xBF20, 0xBF30, 0xBEAB, 0xE7FE

# The 16-bit forms with a register offset, in the order of their opcodes: size, loads, is signed.
_BY_REGISTER = (
    *((4, False, False), (2, False, False), (1, False, False), (1, True, True)),
    *((4, True, False), (2, True, False), (1, True, False), (2, True, True)),
)
_BY_IMMEDIATE = {0b0110: 4, 0b0111: 1, 0b1000: 2}  # sizes


class LoadStore(NamedTuple):
    """Registers that go to or come from consecutive addresses."""

    address: int
    registers: tuple[int, ...]
    size: int  # bytes for each
    loads: bool
    is_signed: bool = False
    writeback: tuple[int, int] | None = None  # the base register, and its new value

    def extended(self, value: int) -> int:
        """What a register gets of the bytes at the bottom of a value."""
        sign = 1 << 8 * self.size - 1
        value &= 2 * sign - 1
        return (value ^ sign) - sign & WORD_MASK if self.is_signed else value


def is_wide(halfword: int) -> bool:
    """Whether it begins a 32-bit instruction."""
    return halfword >= 0xE800


def load_store(first: int, second: int, r: Sequence[int]) -> LoadStore | None:
    """What an instruction's halfwords do with registers `r`. None if it moves no general register."""
    found = _wide(first, second, r) if is_wide(first) else _narrow(first, r)
    if not found or PC in found.registers:
        return None
    if found.writeback:
        found = found._replace(writeback=(found.writeback[0], found.writeback[1] & WORD_MASK))
    return found._replace(address=found.address & WORD_MASK)


def _narrow(code: int, r: Sequence[int]) -> LoadStore | None:
    group, loads, base, target = code >> 12, bool(code & 0x800), r[code >> 3 & 7], (code & 7,)
    if group == 0b0101:
        return LoadStore(base + r[code >> 6 & 7], target, *_BY_REGISTER[code >> 9 & 7])
    if size := _BY_IMMEDIATE.get(group):
        return LoadStore(base + size * (code >> 6 & 31), target, size, loads)
    if group == 0b1100:  # LDM and STM
        n, listed = code >> 8 & 7, _listed(code & 0xFF)
        writeback = None if loads and n in listed else (n, r[n] + 4 * len(listed))
        return LoadStore(r[n], listed, 4, loads, writeback=writeback)
    return None


def _wide(first: int, second: int, r: Sequence[int]) -> LoadStore | None:
    n, loads, target = first & 15, bool(first & 0x10), second >> 12
    if n == PC:
        return None
    if first >> 9 == 0b1111100:  # one register
        size, is_signed = 1 << (first >> 5 & 3), bool(first & 0x100)
        if first & 0x80:
            return LoadStore(r[n] + (second & 0xFFF), (target,), size, loads, is_signed)
        if not second & 0x800:
            return LoadStore(r[n] + (r[second & 15] << (second >> 4 & 3)), (target,), size, loads, is_signed)
        address, writeback = _indexed(n, r[n], second & 0xFF, *(second >> bit & 1 for bit in (10, 9, 8)))
        return LoadStore(address, (target,), size, loads, is_signed, writeback)
    if first >> 9 != 0b1110100:
        return None
    before, up, is_pair, back = (first >> bit & 1 for bit in (8, 7, 6, 5))
    if not is_pair:  # LDM and STM
        listed = _listed(second)
        end = r[n] + 4 * len(listed) * (1 if up else -1)
        return LoadStore(min(r[n], end), listed, 4, loads, writeback=(n, end) if back else None)
    if before or back:
        address, writeback = _indexed(n, r[n], 4 * (second & 0xFF), before, up, back)
        return LoadStore(address, (target, second >> 8 & 15), 4, loads, writeback=writeback)
    if up and second & 0xFCF == 0xF8F:  # LDA and STL, which C's atomics become
        return LoadStore(r[n], (target,), 1 << (second >> 4 & 3), loads)
    return None


def _indexed(
    n: int, base: int, offset: int, before: int, up: int, back: int
) -> tuple[int, tuple[int, int] | None]:
    moved = base + offset if up else base - offset
    return moved if before else base, (n, moved) if back else None


def _listed(mask: int) -> tuple[int, ...]:
    return tuple(number for number in range(16) if mask >> number & 1)


def _it_state(xpsr: int) -> int:
    """Its upper half is the next instruction's condition, and its lower half is 0 outside an IT block."""
    return xpsr >> 8 & 0xFC | xpsr >> 25 & 3


def after_instruction(xpsr: int) -> int:
    """With any IT block moved on by one."""
    state = _it_state(xpsr)
    state = state & 0xE0 | state << 1 & 0x1F if state & 7 else 0
    return xpsr & ~(0xFC << 8 | 3 << 25) | (state & 0xFC) << 8 | (state & 3) << 25


def condition_holds(xpsr: int) -> bool:
    """Whether an IT block lets the next instruction execute."""
    state = _it_state(xpsr)
    n, z, c, v = (bool(xpsr >> bit & 1) for bit in (31, 30, 29, 28))
    holds = (z, c, n, v, c and not z, n == v, n == v and not z, True)[state >> 5]
    return not state & 15 or holds != bool(state & 0x10)
