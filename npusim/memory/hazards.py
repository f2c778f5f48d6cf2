"""Everything that makes a program's output unreliable on hardware, whatever its input and memory system."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from npusim.errors import HazardError
from npusim.memory import bounds, rules
from npusim.memory.dataflow import Touch, all_touches, link
from npusim.memory.evidence import site
from npusim.memory.finding import Bytes, Finding, Kind
from npusim.memory.footprint import Use
from npusim.memory.overwrites import overwrites
from npusim.memory.races import overruns, races
from npusim.program import Program, Stream

MOST_FINDINGS = 100  # a damaged stream has one for every operation, and each takes time to describe


def findings(program: Program) -> list[Finding]:
    """The hazards in the order of the operations that meet them; the search stops at MOST_FINDINGS."""
    found = islice(_search(program), MOST_FINDINGS)
    return sorted(found, key=lambda finding: (finding.sites[-1].node, finding.sites[-1].offset or 0))


def require_safe(program: Program) -> None:
    """Raise StreamError for an access that cannot be executed, and HazardError for any other finding."""
    for node in (*program.setup, *program.nodes):
        if isinstance(node, Stream):
            bounds.require_in_bounds(node)
    if found := findings(program):
        others = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
        raise HazardError(
            f"hardware would not reliably give one output for {program.name}. {found[0]}{others}. "
            "`npusim check` gives the details"
        )


def _search(program: Program) -> Iterator[Finding]:
    touches = list(all_touches(program))
    # The other analyses follow addresses, so they make sense only if all of these are real.
    if not (illegal := list(islice(_illegal(touches), MOST_FINDINGS))):
        link(program, touches)
    yield from illegal
    yield from _broken_rules(touches)
    if illegal:
        return
    by_subject = {touch.subject: touch for touch in touches}
    for node in (*program.setup, *program.nodes):
        if isinstance(node, Stream):
            yield from races(node, by_subject)
            yield from overruns(node, by_subject)
    yield from overwrites(touches)


def _illegal(touches: list[Touch]) -> Iterator[Finding]:
    for touch in touches:
        use, stream = touch.subject, touch.node
        if isinstance(use, Use) and isinstance(stream, Stream) and (fault := bounds.violation(stream, use)):
            size = sum(ranges.size for ranges in use.parts)
            extent = Bytes(use.region, use.low - use.origin, use.high - use.origin, size)
            yield Finding(fault[0], f"{site(touch)} {fault[1]}", bounds.FIX, (site(touch),), extent)


def _broken_rules(touches: list[Touch]) -> Iterator[Finding]:
    reported: set[str] = set()  # a register that is unset for one operation is so for all that follow
    for touch in touches:
        use, stream = touch.subject, touch.node
        if not (isinstance(use, Use) and isinstance(stream, Stream)):
            continue
        if fault := rules.misalignment(use, stream.npu):
            name, value, unit = fault
            message = f"the {name} of {site(touch)} is {value:#x}"
            yield Finding(Kind.MISALIGNED, message, f"make it a multiple of {unit}", (site(touch),))
        if touch is touch.siblings[0] and not reported.issuperset(use.operation.unset or ("",)):
            reported.update(use.operation.unset)
            for kind, message, fix in rules.faults(use.operation, stream.npu):
                where = replace(site(touch), role=None)
                yield Finding(kind, f"{where}: {message}", fix, (where,))
