"""`npusim info`."""

from npusim.cli.options import Loading, Model
from npusim.report.info import show_program


def info(model: Model, loading: Loading) -> None:
    """Describe a model: its NPU, inputs, outputs, memory and operations."""
    show_program(loading.load(model))
