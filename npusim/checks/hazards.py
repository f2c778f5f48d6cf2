"""Everything that makes a program's output unreliable on hardware, whatever its input and memory system."""

from collections.abc import Iterator
from itertools import chain

from npusim.analysis.dataflow import BEFORE, all_touches, trace
from npusim.analysis.paths import MOST_PATHS, routes
from npusim.checks.finding import Finding, Kind, Site
from npusim.checks.heuristics import overwrites, short_rolling_buffers
from npusim.checks.rules import (
    SET_REGISTERS,
    broken_rules,
    coinciding_outputs,
    illegal_accesses,
    lost_accumulators,
    overruns,
    races,
)
from npusim.checks.undefined import undefined
from npusim.errors import HazardError, StreamError, UnsetRegisterError
from npusim.operations import Kernel
from npusim.performance import collector_paused, replace
from npusim.program import Program, Route, Stream

MOST_FINDINGS = 100  # a damaged stream has one for every operation, and each takes time to describe


def findings(program: Program) -> list[Finding]:
    """The hazards for which a run is refused."""
    return [hazard for hazard in hazards(program) if not hazard.tolerated]


@collector_paused()
def hazards(program: Program) -> list[Finding]:
    """Findings and warnings, in the order that a run meets them. The search stops at MOST_FINDINGS."""
    found, serious = [], 0
    for hazard in _search(program):
        found.append(hazard)
        serious += not hazard.tolerated
        if serious == MOST_FINDINGS:
            break
    return sorted(found, key=lambda finding: (finding.sites[-1].node, finding.sites[-1].offset or 0))


def require_safe(program: Program) -> list[Finding]:
    """Raise StreamError for an access that cannot be executed, and HazardError for any other finding.

    Gives the races that are excused as Vela's.
    """
    program.require_accepted()
    everything = hazards(program)
    if found := [hazard for hazard in everything if not hazard.tolerated]:
        if found[0].kind in (Kind.OUT_OF_BOUNDS, Kind.READ_ONLY):
            for stream in program.all_streams:
                stream.require_in_bounds()
        others = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
        raise HazardError(
            f"hardware would not reliably give one output for {program.name}. {found[0]}{others}. "
            "`npusim check` gives the details"
        )
    return everything


def _search(program: Program) -> Iterator[Finding]:
    if undecodable := list(_undecodable(program)):
        yield from undecodable
    elif program.has_branches:
        yield from _on_every_path(program)
    else:
        yield from _on_one_path(program)


def _on_every_path(program: Program) -> Iterator[Finding]:
    (found, is_complete), seen = routes(program), set()
    for route in found:
        # A site's node is that of the program, which a loop passes more than once.
        numbers = dict(enumerate([*(number for number, _ in route), len(program.nodes)]))
        for finding in chain(_unset_flags(program, route), _on_one_path(program.along(route))):
            sites = tuple(replace(site, node=numbers.get(site.node, BEFORE)) for site in finding.sites)
            if (finding.kind, sites) not in seen:
                seen.add((finding.kind, sites))
                yield replace(finding, sites=sites)
    if not is_complete:
        message = f"it has over {MOST_PATHS} paths; every operation was checked, but not after every other"
        end = Site(len(program.nodes), None, "the end")
        yield Finding(
            Kind.MANY_PATHS, message, "check smaller parts of the model too", (end,), tolerated=True
        )


def _unset_flags(program: Program, route: Route) -> Iterator[Finding]:
    """A conditional branch that comes before any operation has set the flag."""
    for place, (number, path) in enumerate(route):
        if not isinstance(node := program.nodes[number], Stream):
            continue
        for block in (node.decoded.basic_blocks[n] for n in path):
            if any(isinstance(op := node.operations[row], Kernel) and op.sets_flag for row in block.rows):
                break
            if len(block.exits) > 1:
                where = Site(place, block.branch_offset, "the branch")
                fix = "first compute its condition, in an operation whose OFM is 1x1x1"
                yield Finding(
                    Kind.REGISTER_UNSET, f"{where} takes the flag from whatever ran before", fix, (where,)
                )


def _on_one_path(program: Program) -> Iterator[Finding]:
    try:
        touches = trace(program)
    except StreamError:  # the other analyses follow addresses, so all of these must be real
        yield from illegal_accesses(all_touches(program))
        return
    yield from broken_rules(program, touches)
    yield from lost_accumulators(touches)
    yield from coinciding_outputs(touches)
    by_subject = {touch.subject: touch for touch in touches}
    for stream in program.all_streams:
        yield from races(program, stream, by_subject)
        yield from overruns(stream, by_subject)
    yield from overwrites(touches)
    yield from short_rolling_buffers(touches)
    yield from undefined(program, touches)


def _undecodable(program: Program) -> Iterator[Finding]:
    """Streams that make no sense for want of a register. Any other that cannot be decoded is an error."""
    for number, node in enumerate(program.all_nodes, -len(program.setup)):
        try:
            if isinstance(node, Stream):
                node.decoded_so_far.whole()
        except UnsetRegisterError as error:
            where = Site(max(number, BEFORE), error.offset, "the operation")
            yield Finding(Kind.REGISTER_UNSET, f"in {where}, {error.message}", SET_REGISTERS, (where,))
