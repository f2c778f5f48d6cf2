"""The driver payload: a command stream behind a COP1 or COP2 header. Every container holds these."""

import struct
from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from npusim import isa
from npusim.errors import FormatError, StreamError, UsageError
from npusim.formats.limits import MAX_STREAM_BYTES, parsing, require_within
from npusim.hardware.npu import NPUS, Npu
from npusim.isa import u55_commands, u85_commands
from npusim.isa.encoding import CommandSet
from npusim.operations import CommandStream
from npusim.program import DriverAction, DriverHeader

STATE_IN_SEPARATE_IO = (
    "with --separate-io-regions, Vela's stream reads its state from one region and leaves it in another,"
    " and the file does not say how to bring it back; compile it without"
)

_PRODUCTS = {0: "u55", 1: "u65", 2: "u85"}
_PARALLEL_MODE = u55_commands.COMMANDS["PARALLEL_MODE"].encode()[:2]
_COP2_STREAM = 1
_COP2_LOCAL_ADDRESSING = 2


class Payload(Struct, frozen=True, dict=True):
    header: DriverHeader
    commands: bytes
    npu: Npu
    start: int = 0  # of the commands, in the payload

    @cached_property
    def decoded(self) -> CommandStream:
        """As far as it goes: a fault is reported when the stream is used."""
        return isa.command_stream(self.commands, self.npu)

    @property
    def reach(self) -> Mapping[int, int]:
        """How many bytes of each region the stream uses, for containers that do not say."""
        return (
            {} if self.decoded.fault else {region: reach.high for region, reach in self.decoded.reach.items()}
        )


def read_payload(data: bytes, npu: Npu | None) -> Payload:
    """`npu` is used unless the payload names another."""
    if data[:4] not in (b"COP1", b"COP2"):
        raise FormatError(f"the driver payload starts with {data[:4]!r}, not with COP1 or COP2")
    with parsing("the driver payload"):
        streams = list(_cop1_streams(data) if data.startswith(b"COP1") else _cop2_streams(data))
    if len(streams) != 1:
        raise FormatError(f"the driver payload holds {len(streams)} command streams, and should hold one")
    header, commands = streams[0]
    if header.config is not None:
        configured = _configured_npu(header, commands)
        npu = npu if npu and npu.name == configured.name else configured
    if npu is None:
        raise UsageError("the payload does not say which NPU it is for; name one with --npu")
    return Payload(header, commands, npu, data.index(commands, 4))


def looks_like_commands(data: bytes) -> bool:
    """Whether this is a whole command stream of some NPU, with no header before it."""
    return len(data) <= MAX_STREAM_BYTES and any(
        _parses(data, module.COMMANDS) for module in (u55_commands, u85_commands)
    )


def _parses(data: bytes, commands: CommandSet) -> bool:
    try:
        return sum(command.is_action for _, command, _ in commands.parse(data)) > 1
    except StreamError:
        return False


def _cop1_streams(data: bytes) -> Iterator[tuple[DriverHeader, bytes]]:
    header, at = DriverHeader(), 4
    while at < len(data):
        action, extra, parameter = struct.unpack_from("<BBH", data, at)
        at += 4
        if action == DriverAction.CONFIG:
            config, identity = struct.unpack_from("<II", data, at)
            header = DriverHeader("COP1", config, identity)
            at += 8
        elif action == DriverAction.STREAM:
            length = 4 * (extra << 16 | parameter)
            yield header, _commands(data, at, length)
            at += length
        elif action != DriverAction.PADDING:
            raise FormatError(f"the driver payload has the unknown action {action} at byte {at - 4}")


def _cop2_streams(data: bytes) -> Iterator[tuple[DriverHeader, bytes]]:
    major, minor, length = struct.unpack_from("<HHQ", data, 4)
    if major != 1:
        raise FormatError(f"the driver payload is COP2 version {major}.{minor}; npusim reads version 1")
    at, end = 16, 16 + length
    while at < end:
        kind, size = struct.unpack_from("<II", data, at)
        if kind == _COP2_STREAM:  # the driver passes over any other entry
            metadata, config, identity, addressing = struct.unpack_from("<I12xIII", data, at + 8)
            header = DriverHeader("COP2", config, identity, addressing == _COP2_LOCAL_ADDRESSING)
            yield header, _commands(data, at + 12 + metadata, size - 4 - metadata)
        at += 8 + size


def _commands(data: bytes, start: int, length: int) -> bytes:
    require_within("the command stream's size", length, MAX_STREAM_BYTES)
    commands = data[start : start + length]
    if len(commands) < length:
        raise FormatError(f"the driver payload is cut short: {len(commands)} of {length} bytes of commands")
    return commands


def _configured_npu(header: DriverHeader, commands: bytes) -> Npu:
    config = header.config or 0
    product, macs = config >> 28, 1 << (config & 0xF)
    # Vela 3.2 and earlier leave the product at 0 for a U65, whose streams alone begin by choosing its cores.
    if product == 0 and macs >= 256 and commands.startswith(_PARALLEL_MODE) and not header.from_default_core:
        product = 1
    if npu := NPUS.get(f"ethos-{_PRODUCTS.get(product)}-{macs}"):
        return npu
    raise FormatError(f"the config word {config:#010x} names no known NPU (product {product}, {macs} MACs)")
