"""Do operations that differ only in their addresses share a template, and equal commands one stream?"""

import pickle

from npusim import isa
from npusim.operations import Dma, Ranges
from tests.checks.programs import U65


def test_a_cascade_has_few_templates_and_their_reach_is_that_of_its_operations(example_for):
    decoded = example_for(vela_flags=("--optimise", "Size")).streams[0].decoded
    assert 2 * len(decoded.templates) < len(decoded.operations)
    accesses = [access for operation in decoded.operations for access in operation.accesses()]
    for region, reach in decoded.reach.items():
        own = [access for access in accesses if access.ranges.region == region]
        lows, highs = zip(*(access.ranges.hull for access in own), strict=True)
        assert reach == (min(lows), max(highs), any(access.writes for access in own))


def test_only_addresses_are_left_out_of_a_template():
    copies = [
        Dma(0, Ranges(0, at, length), Ranges(1, 2 * at, length))
        for at, length in ((0, 16), (32, 16), (0, 48))
    ]
    decoded = isa.command_stream(isa.assemble(copies, U65), U65)
    assert list(decoded.template_of) == [0, 0, 1]
    assert [(dma.source, dma.destination) for dma in decoded.operations] == [
        (d.source, d.destination) for d in copies
    ]


def test_equal_commands_share_what_is_known_of_them(example_for):
    program = example_for()
    twin = pickle.loads(pickle.dumps(program))
    assert program.streams[0].decoded is twin.streams[0].decoded
