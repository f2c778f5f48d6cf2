"""Command streams: their encoding, and what they mean."""

from npusim.hardware.npu import Family, Npu
from npusim.isa.decoder import Decoder
from npusim.isa.encoding import CommandSet
from npusim.isa.limits import limited
from npusim.isa.u55_decoder import U55Decoder
from npusim.isa.u85_decoder import U85Decoder
from npusim.operations import Operation

__all__ = ["command_set", "decode"]

_DECODERS: dict[Family, type[Decoder]] = {
    Family.U55: U55Decoder,
    Family.U65: U55Decoder,
    Family.U85: U85Decoder,
}


def command_set(npu: Npu) -> CommandSet:
    return _DECODERS[npu.family].commands


def decode(commands: bytes, npu: Npu) -> tuple[Operation, ...]:
    """The operations of a stream, given without the driver's header. Raises StreamError."""
    return tuple(limited(_DECODERS[npu.family](npu).operations(commands)))
