"""`npusim time`."""

from npusim.cli.options import Model, Target
from npusim.cli.results import Results
from npusim.cli.saving import check_destinations, save
from npusim.report.terminal import heading, show
from npusim.report.timing import timing_parts
from npusim.report.timing_text import title
from npusim.timing import simulate


def time(model: Model, target: Target, results: Results) -> None:
    """Count a model's cycles and bus traffic, and say what holds it back. It needs no input."""
    check_destinations(results.paths, target.files(model))
    timing = simulate(*target.open(model))
    written = save(results.render(timing, model, target))
    show(heading(title(timing)), *timing_parts(timing, results.layers), written)
