"""Command streams: their encoding, and what they mean."""

from collections.abc import Iterator, Sequence
from weakref import WeakValueDictionary

from npusim.hardware.npu import Family, Npu
from npusim.isa.assembler import assemble
from npusim.isa.buffers import block_fault
from npusim.isa.decoder import Decoder
from npusim.isa.disassembly import Line, lines
from npusim.isa.encoding import CommandSet
from npusim.isa.limits import require_short_path, within_limits
from npusim.isa.u55_decoder import U55Decoder, ifm_block_depth
from npusim.isa.u85_decoder import U85Decoder
from npusim.operations import CommandStream, Operation
from npusim.performance import collector_paused

__all__ = [
    "along",
    "assemble",
    "block_fault",
    "command_set",
    "command_stream",
    "decode",
    "disassemble",
    "ifm_block_depth",
    "require_short_path",
]

_DECODERS: dict[Family, type[Decoder]] = {
    Family.U55: U55Decoder,
    Family.U65: U55Decoder,
    Family.U85: U85Decoder,
}
_STREAMS: WeakValueDictionary[tuple[bytes, Npu], CommandStream] = WeakValueDictionary()


def command_set(npu: Npu) -> CommandSet:
    return _DECODERS[npu.family].commands


def command_stream(commands: bytes, npu: Npu) -> CommandStream:
    """Decode commands, given without the driver's header, as far as they make sense.

    While anything holds the result, equal commands give that same one, with all that was worked out of it.
    """
    if (stream := _STREAMS.get((commands, npu))) is None:
        with collector_paused():
            stream = _STREAMS[commands, npu] = _DECODERS[npu.family](npu).read(commands)
    return stream


def along(stream: CommandStream, path: Sequence[int]) -> CommandStream:
    """A stream with branches as one without, which has the operations of a path through its basic blocks."""
    return within_limits(stream.along(path))


def decode(commands: bytes, npu: Npu) -> tuple[Operation, ...]:
    """All of a stream's operations, or a StreamError."""
    return command_stream(commands, npu).whole().operations


def disassemble(commands: bytes, npu: Npu) -> Iterator[Line]:
    """A line for each command, up to the stop."""
    return lines(commands, command_set(npu))
