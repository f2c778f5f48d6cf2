"""Following the calls of marked functions, with a breakpoint at each entry and at each return address."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npusim.errors import UsageError
from npusim.firmware.cpu import Cpu
from npusim.firmware.image import Image, Symbol
from npusim.firmware.result import Interval, MarkedCall
from npusim.firmware.thumb import LR, SP

_EXCEPTION_RETURN = 0xFF00_0000  # and above, in LR


class Reading(NamedTuple):
    """The CPU's counts at one moment."""

    cycle: int
    instructions: int
    functions: Counter[Symbol]

    def until(self, later: "Reading") -> Interval:
        functions = dict((later.functions - self.functions).most_common())
        return Interval(self.cycle, later.cycle, later.instructions - self.instructions, functions)


class _Entered(NamedTuple):
    number: int
    symbol: Symbol
    depth: int
    reading: Reading


def marked(image: Image, patterns: Sequence[str]) -> dict[int, Symbol]:
    """The functions that match, by address."""
    found: dict[int, Symbol] = {}
    for pattern in patterns:
        if not (symbols := image.matching(pattern)):
            hint = "try a pattern such as '*Eval*'" if image.symbols else "it has no symbols"
            raise UsageError(f"no function of {image.name} matches {pattern!r}; {hint}")
        found |= {symbol.address: symbol for symbol in symbols}
    return found


class CallWatch:
    """A call that never returns is left out, and so is an exception's handler."""

    def __init__(self, marks: dict[int, Symbol], cpu: Cpu, read: Callable[[], Reading]) -> None:
        self._marks, self._cpu, self._read = marks, cpu, read
        self._open: dict[tuple[int, int], list[_Entered]] = {}  # by the PC and SP that they return with
        self._calls: list[MarkedCall | None] = []
        self._looping: set[Symbol] = set()  # back to their first instruction, which is no new call
        for address in marks:
            cpu.add_breakpoint(address)

    @property
    def calls(self) -> tuple[MarkedCall, ...]:
        return tuple(filter(None, self._calls))

    def visit(self) -> None:
        """The CPU is about to execute the instruction at its PC."""
        cpu, r = self._cpu, self._cpu.registers
        for number, symbol, depth, began in self._open.pop((cpu.pc, r[SP]), ()):  # several, after tail calls
            self._calls[number] = MarkedCall(**vars(began.until(self._read())), symbol=symbol, depth=depth)
            cpu.remove_breakpoint(cpu.pc)
            if symbol in self._looping:
                self._looping.remove(symbol)
                cpu.add_breakpoint(symbol.address)
        if (mark := self._marks.get(cpu.pc)) and mark not in self._looping and r[LR] < _EXCEPTION_RETURN:
            depth, alike = sum(map(len, self._open.values())), self._open.setdefault((r[LR] & ~1, r[SP]), [])
            if any(entered.symbol == mark for entered in alike):
                self._looping.add(mark)
                cpu.remove_breakpoint(mark.address)
            else:
                alike.append(_Entered(len(self._calls), mark, depth, self._read()))
                self._calls.append(None)
                cpu.add_breakpoint(r[LR] & ~1)
