"""Command streams: their encoding, and what they mean."""

from collections.abc import Iterator

from npusim.garbage import collector_paused
from npusim.hardware.npu import Family, Npu
from npusim.isa.assembler import assemble
from npusim.isa.buffers import block_fault
from npusim.isa.decoder import Decoder
from npusim.isa.disassembly import Line, lines
from npusim.isa.encoding import CommandSet
from npusim.isa.limits import limited
from npusim.isa.u55_decoder import U55Decoder, ifm_block_depth
from npusim.isa.u85_decoder import U85Decoder
from npusim.operations import Operation

__all__ = ["assemble", "block_fault", "command_set", "decode", "disassemble", "ifm_block_depth", "operations"]

_DECODERS: dict[Family, type[Decoder]] = {
    Family.U55: U55Decoder,
    Family.U65: U55Decoder,
    Family.U85: U85Decoder,
}


def command_set(npu: Npu) -> CommandSet:
    return _DECODERS[npu.family].commands


def operations(commands: bytes, npu: Npu) -> Iterator[Operation]:
    """The operations of a stream, given without the driver's header, up to the first StreamError."""
    return limited(_DECODERS[npu.family](npu).operations(commands))


def decode(commands: bytes, npu: Npu) -> tuple[Operation, ...]:
    """All of a stream's operations, or a StreamError."""
    with collector_paused():
        return tuple(operations(commands, npu))


def disassemble(commands: bytes, npu: Npu) -> Iterator[Line]:
    """A line for each command, up to the stop."""
    return lines(commands, command_set(npu))
