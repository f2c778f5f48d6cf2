"""`npusim time`."""

from npusim.cli.files import check_destinations, save
from npusim.cli.options import InputFiles, ModelPath, Target
from npusim.cli.results import Results
from npusim.errors import UsageError
from npusim.report.terminal import heading, show
from npusim.report.timing_text import title
from npusim.simulator import Simulator


def time(model: ModelPath, target: Target, results: Results, input_files: InputFiles = None) -> None:
    """Count a model's cycles and bus traffic, and say what holds it back.

    It needs no input, unless you want to choose the path through a model's branches.
    """
    check_destinations(results.paths, [*target.files(model), *(input_files or ())])
    simulator = Simulator(*target.open(model), check=False)
    if input_files and not simulator.program.has_branches:
        raise UsageError(f"{model} has no branches, so its cycles do not depend on the input; leave out -i")
    if input_files:
        from npusim.cli.data import Data
        from npusim.cli.run import run_on

        run_on(simulator, Data(input_files).read(simulator.program))
    timing = simulator.time()
    texts, parts = results.render(timing, model, target)
    written = save(texts)
    show(heading(title(timing)), *parts, written)
