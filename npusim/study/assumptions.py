"""What a timing rests on that nobody chose."""

from npusim.program import MODE_GUESS
from npusim.timing import Timing, simulate


def assumptions(timing: Timing) -> tuple[str, ...]:
    """A guessed memory mode comes with the cycles of the others, each of which takes a simulation."""
    return tuple(
        f"{text} ({_alternatives(timing)}; choose with --memory-mode)"
        if text.startswith(MODE_GUESS) and timing.program.other_memory_modes
        else text
        for text in timing.system.assumed
    )


def _alternatives(timing: Timing) -> str:
    program = timing.program
    systems = {mode: timing.system.replace({"memory_mode": mode}) for mode in program.other_memory_modes}
    return ", ".join(f"{mode} gives {simulate(program, s).cycles:,} cycles" for mode, s in systems.items())
