"""The driver payload: a command stream behind a COP1 or COP2 header. Every container holds these."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from npusim import isa
from npusim.errors import FormatError, StreamError, UsageError
from npusim.formats.limits import MAX_STREAM_BYTES, parsing, require_within
from npusim.hardware.npu import ALIGNMENT, NPUS, Family, Npu
from npusim.operations import Operation
from npusim.program import DriverHeader, Stream
from npusim.units import KIB

STATE_IN_SEPARATE_IO = (
    "with --separate-io-regions, Vela's stream reads its state from one region and leaves it in another,"
    " and the file does not say how to bring it back; compile it without"
)

_CONFIG_PARAMETER = 0x10  # the release of the config action
_IDENTITY = 0x1006_0000  # architecture 1.0.6, that of U55 and U65 streams
_U65 = NPUS["ethos-u65-256"]
_ONE_OF_EACH_ENCODING = (_U65, NPUS["ethos-u85-256"])
_COP2_STREAM = 1
_COP2_LOCAL_ADDRESSING = 2


class _Action(IntEnum):
    CONFIG = 1
    STREAM = 2
    PADDING = 5


@dataclass(frozen=True)
class Payload:
    header: DriverHeader
    commands: bytes
    npu: Npu
    start: int = 0  # of the commands, in the payload

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """Empty if it cannot be decoded: the fault is reported when the stream is used."""
        try:
            return isa.decode(self.commands, self.npu)
        except StreamError:
            return ()

    @cached_property
    def reach(self) -> Mapping[int, int]:
        """How many bytes of each region the stream uses, for containers that do not say."""
        ends: dict[int, int] = {}
        for operation in self.operations:
            for _, ranges, _ in operation.accesses():
                ends[ranges.region] = max(ends.get(ranges.region, 0), ranges.hull[1])
        return ends


def read_payload(data: bytes, npu: Npu | None) -> Payload:
    """`npu` is used only if the payload does not name one."""
    if data[:4] not in (b"COP1", b"COP2"):
        raise FormatError(f"the driver payload starts with {data[:4]!r}, not with COP1 or COP2")
    with parsing("the driver payload"):
        streams = list(_cop1_streams(data) if data.startswith(b"COP1") else _cop2_streams(data))
    if len(streams) != 1:
        raise FormatError(f"the driver payload holds {len(streams)} command streams, and should hold one")
    header, commands = streams[0]
    if header.config is not None:
        npu = _configured_npu(header, commands)
    if npu is None:
        raise UsageError("the payload does not say which NPU it is for; name one with --npu")
    return Payload(header, commands, npu, data.index(commands, 4))


def looks_like_commands(data: bytes) -> bool:
    """Whether this is a whole command stream of some NPU, with no header before it."""
    return len(data) <= MAX_STREAM_BYTES and any(_parses(data, npu) for npu in _ONE_OF_EACH_ENCODING)


def _parses(data: bytes, npu: Npu) -> bool:
    try:
        return sum(command.is_action for _, command, _ in isa.command_set(npu).parse(data)) > 1
    except StreamError:
        return False


def write_payload(stream: Stream) -> bytes:
    """As COP1, which every driver takes."""
    npu, config = stream.npu, stream.header.config
    if config is None and not npu.is_u85:  # U85's word needs facts that only Vela has
        shram_kib = npu.cores * npu.internal_bytes // KIB
        config = npu.family.value << 28 | shram_kib << 8 | npu.macs.bit_length() - 1
    header = b"COP1"
    if config is not None:
        identity = stream.header.identity or _IDENTITY
        header += struct.pack("<BxHII", _Action.CONFIG, _CONFIG_PARAMETER, config, identity)
    while (len(header) + 4) % ALIGNMENT:
        header += struct.pack("<I", _Action.PADDING)
    words = len(stream.commands) // 4
    return header + struct.pack("<BBH", _Action.STREAM, words >> 16, words & 0xFFFF) + stream.commands


def _cop1_streams(data: bytes) -> Iterator[tuple[DriverHeader, bytes]]:
    header, at = DriverHeader(), 4
    while at < len(data):
        action, extra, parameter = struct.unpack_from("<BBH", data, at)
        at += 4
        if action == _Action.CONFIG:
            config, identity = struct.unpack_from("<II", data, at)
            header = DriverHeader("COP1", config, identity)
            at += 8
        elif action == _Action.STREAM:
            length = 4 * (extra << 16 | parameter)
            yield header, _commands(data, at, length)
            at += length
        elif action != _Action.PADDING:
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
    chooses_cores = int.from_bytes(commands[:2], "little") == isa.command_set(_U65)["PARALLEL_MODE"].code
    if product == Family.U55.value and macs >= _U65.macs and chooses_cores and not header.from_default_core:
        product = Family.U65.value
    for npu in NPUS.values():
        if (npu.family.value, npu.macs) == (product, macs):
            return npu
    raise FormatError(f"the config word {config:#010x} names no known NPU (product {product}, {macs} MACs)")
