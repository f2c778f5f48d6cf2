"""A goal with nothing to vary asks for the smallest NPU, and then for the least SRAM on it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from npusim.errors import UsageError
from npusim.geometry import round_up
from npusim.hardware.system import MemoryMode
from npusim.study.sweep.definition import Study
from npusim.study.sweep.keys import DEFAULT, STRATEGIES
from npusim.study.sweep.plan import Case, plan
from npusim.study.sweep.results import Point, Sweep
from npusim.units import KIB

STEPS = 8  # between the least SRAM that an NPU's builds could need, and what the cheapest so far does


def every_npu(study: Study) -> list[Case]:
    """Each NPU, compiled for speed and for size, within any goal on SRAM."""
    if not study.goals:
        raise UsageError("a sweep needs a goal or something to vary, such as --vary ext.read_latency=32,64")
    room = [int(goal.limit) - goal.strict for goal in study.limits() if goal.attribute == "sram_bytes"]
    npus = [study.npu] if study.npu else "all"
    vary = {"npu": npus, "optimise": STRATEGIES, "arena_cache_size": max(min(room), 1) if room else DEFAULT}
    return plan(replace(study, vary=vary))


def less_sram(study: Study, first: Sweep) -> Iterator[Case]:
    """Builds for each model's smallest NPU that are given less SRAM than its cheapest one took."""
    for model in filter(first.met_for, first.models):
        best = first.choice(model)
        if best and (sizes := _smaller_sizes(best, first)):
            vary: dict[str, Any] = {
                "npu": best.npu.name,
                "optimise": "Performance",
                "arena_cache_size": sizes,
            }
            yield from (case for case in plan(replace(study, vary=vary)) if case.model == model)


def _smaller_sizes(best: Point, first: Sweep) -> list[int]:
    most = best.figures.sram_bytes
    match best.figures.settings["memory_mode"]:
        case MemoryMode.DEDICATED_SRAM:  # it is only a cache, so any size works
            sizes = [KIB, *(most * step // STEPS for step in range(1, STEPS))]
        case MemoryMode.SHARED_SRAM:
            builds = (point for point in first.working(best.model) if point.npu == best.npu)
            least = min(point.figures.sram_bytes for point in builds)
            sizes = [least + (most - least) * step // STEPS for step in range(1, STEPS)]
        case _:
            sizes = []
    return [size for size in (round_up(size, KIB) for size in sizes) if 0 < size < most]
