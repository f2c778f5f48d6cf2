"""The paths that a run can take through jumps on the CPU and branches on the NPU.

Every combination of outcomes is a path, with each loop gone round twice, which shows what one iteration does
to the next. No values are looked at, so a path may be one that no input takes.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from npusim.program import Program, Route, Stream, jump_of

MOST_PATHS = 64  # through one stream, or through the jumps
_ROUNDS = 2

Exits = Sequence[tuple[int, ...]]  # for each vertex of a graph, those that may follow it. Paths start at 0


class Paths(NamedTuple):
    found: list[tuple[int, ...]]
    is_complete: bool = True  # otherwise they reach every part, but not in every combination


def routes(program: Program) -> tuple[list[Route], bool]:
    """And whether these are all. Streams do not affect each other, so their paths are not combined."""
    outer = _paths(_jumps(program), range(len(program.nodes) + 1))
    inner = [_stream_paths(node) if isinstance(node, Stream) else Paths([()]) for node in program.nodes]
    found: list[Route] = []
    for *numbers, _ in outer.found:
        for turn in range(max((len(inner[number].found) for number in numbers), default=1)):
            found.append([(n, inner[n].found[turn % len(inner[n].found)]) for n in numbers])
    return found, all(each.is_complete for each in (outer, *inner))


def longest(program: Program) -> Program:
    """All its nodes, each stream along the path that has the most of its operations."""

    def path(stream: Stream) -> tuple[int, ...]:
        blocks, offsets = stream.decoded.basic_blocks, stream.decoded.offsets
        return max(
            _stream_paths(stream).found, key=lambda p: len({offsets[r] for n in p for r in blocks[n].rows})
        )

    if not program.has_branches:
        return program
    return program.along(
        [(n, path(node) if isinstance(node, Stream) else ()) for n, node in enumerate(program.nodes)]
    )


def _jumps(program: Program) -> Exits:
    """The last vertex is the program's end."""
    exits = []
    for following, node in enumerate(program.nodes, 1):
        jump = jump_of(node)
        exits.append((following,) * (not jump or bool(node.inputs)) + ((jump.target,) if jump else ()))
    return [*exits, ()]


def _stream_paths(stream: Stream) -> Paths:
    blocks = stream.decoded.basic_blocks
    return _paths([b.exits for b in blocks], [b.span for b in blocks]) if blocks else Paths([()])


def _paths(exits: Exits, places: Sequence[Hashable]) -> Paths:
    """Vertices that have one place are the same code."""
    found = list(islice(_walks(exits, places), MOST_PATHS + 1))
    if len(found) <= MOST_PATHS:
        return Paths(found)
    reached = {places[vertex] for path in found for vertex in path}
    for vertex, start in _shortest(exits, 0).items():
        if places[vertex] not in reached:
            found.append(_to_the_end(exits, start))
            reached.update(places[each] for each in found[-1])
    return Paths(found, is_complete=False)


def _walks(exits: Exits, places: Sequence[Hashable]) -> Iterator[tuple[int, ...]]:
    stack = [([0], Counter[Hashable]())]
    while stack:
        path, used = stack.pop()
        while edges := [
            (edge, vertex)
            for choice, vertex in enumerate(exits[path[-1]])
            if used[edge := (places[path[-1]], choice)] < _ROUNDS
        ]:
            (edge, vertex), *others = edges
            stack += (([*path, other], used + Counter([taken])) for taken, other in others)
            path.append(vertex)
            used[edge] += 1
        yield _to_the_end(exits, tuple(path))


def _shortest(exits: Exits, start: int) -> dict[int, tuple[int, ...]]:
    """A path to each vertex that can be reached, the nearest first."""
    paths: dict[int, tuple[int, ...]] = {start: (start,)}
    queue = [start]
    for vertex in queue:
        for following in exits[vertex]:
            if following not in paths:
                paths[following] = (*paths[vertex], following)
                queue.append(following)
    return paths


def _to_the_end(exits: Exits, path: tuple[int, ...]) -> tuple[int, ...]:
    """As it is, if it is caught in a loop that has no way out."""
    ends = (rest for vertex, rest in _shortest(exits, path[-1]).items() if not exits[vertex])
    return path + next(ends, ())[1:]
