"""Streams made straight from operations, which spares the tests an assembler for every family."""

from itertools import count

import numpy as np

from npusim import isa
from npusim.operations import CommandStream
from npusim.performance import replace

_numbers = count()


def with_operations(stream, operations, one_template=False):
    """The stream with commands that are taken to decode to these operations."""
    operations, commands = tuple(operations), stream.commands + next(_numbers).to_bytes(4, "little")
    template_of = [0] * len(operations) if one_template else range(len(operations))
    offsets, bases = [operation.offset for operation in operations], np.zeros((len(operations), 1), np.int64)
    decoded = CommandStream(stream.npu, commands, operations, template_of, offsets, bases)
    vars(decoded)["operations"] = operations
    isa._STREAMS[commands, stream.npu] = decoded
    changed = replace(stream, commands=commands)
    assert changed.decoded is decoded  # and now holds on to it
    return changed
