"""Timing models at every combination of some settings, and choosing among the results."""

from npusim.study.sweep.definition import Goal, Study, read_study
from npusim.study.sweep.results import Point, Sweep
from npusim.study.sweep.runner import run_study, sweep

__all__ = ["Goal", "Point", "Study", "Sweep", "read_study", "run_study", "sweep"]
