"""The register file."""

from typing import Any

from npusim.isa.encoding import CommandSet


class Registers(dict[str, Any]):
    """Decoded values by register name. One that was never written reads as 0, and is noted."""

    def __init__(self, commands: CommandSet) -> None:
        self._commands = commands
        self._unset: list[str] = []

    def __missing__(self, name: str) -> Any:
        self._unset.append(name)
        return self._commands[name].decode(operand=0, offset=0)

    def take_unset(self) -> tuple[str, ...]:
        """The registers that were read without having been written, since the last call."""
        if not self._unset:
            return ()
        unset, self._unset = self._unset, []
        return tuple(dict.fromkeys(unset))
