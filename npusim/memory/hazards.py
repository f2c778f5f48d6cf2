"""Everything that makes a program's output unreliable on hardware, whatever its input and memory system."""

from npusim.memory.bounds import violations
from npusim.memory.finding import Finding, Kind, Site
from npusim.program import Program, Stream


def findings(program: Program) -> list[Finding]:
    return [
        Finding(Kind.OUT_OF_BOUNDS, fault, "check the regions", (Site(index, operation.offset, "operation"),))
        for index, node in enumerate(program.nodes)
        if isinstance(node, Stream)
        for operation, _, fault in violations(node)
    ]
