"""Advice in rows of words, for the terminal and for pages alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from npusim.report.text import byte_size, duration, percent, short_name
from npusim.study.advice import Advice, Loss, Trial
from npusim.timing.result import Timing

MOST_LAYERS = 3  # that a row names


class Row(NamedTuple):
    saving: float  # as a share of the latency; 0 if it saves memory, or is not timed
    stake: str  # the headline figure
    amount: str  # the same in cycles or in time
    basis: str
    text: str
    options: tuple[str, ...] = ()


def advice_rows(timing: Timing, losses: Iterable[Loss], trials: Iterable[Trial] = ()) -> list[Row]:
    """What helps the model fit comes first, and then whatever has the most time at stake."""
    lacking = timing.program.overflow(timing.system)
    overflows = any(memory.is_sram and memory.name in lacking for memory in timing.system.memories)
    ranked = [
        (trial.is_needed or (overflows and trial.extra_sram < 0), _trial_row(trial, timing))
        for trial in trials
    ]
    ranked += ((loss.is_needed, _loss_row(loss, timing)) for loss in losses)
    return [row for _, row in sorted(ranked, key=lambda each: (not each[0], -each[1].saving))]


def board_rows(advice: Advice) -> list[Row]:
    builds = [trial for trial in advice.worthwhile if not trial.needs_hardware]
    return advice_rows(advice.timing, advice.losses, [*builds, *filter(None, [advice.leanest])])


def hardware_rows(advice: Advice) -> list[Row]:
    return advice_rows(advice.timing, (), (trial for trial in advice.worthwhile if trial.needs_hardware))


def footnote(advice: Advice) -> str:
    sentences = [] if board_rows(advice) else ["Nothing was found that would help on this board."]
    if not advice.timing.cycles:
        return " ".join([*sentences, "Nothing runs on the NPU, so its memories do not matter."])
    pointless = [trial for trial in advice.pointless if trial is not advice.leanest]
    if ties := [trial.change for trial in pointless if trial.saving > -advice.tie]:
        error = f"the cycle model's error of {percent(advice.tie)}"
        sentences.append(f"Each of these saves less than {error}: {'; '.join(ties)}.")
    if slower := [trial.change for trial in pointless if trial.saving <= -advice.tie]:
        sentences.append(f"Each of these takes longer: {'; '.join(slower)}.")
    sentences.append(f"Memories with no latency or limits at all would save {percent(advice.ideal.saving)}.")
    return " ".join(sentences)


def _loss_row(loss: Loss, timing: Timing) -> Row:
    text = f"{loss.what}{_tensors(loss.tensors)}{_layers(loss.layers, timing)}. {loss.change}."
    if loss.memory_bytes:
        return Row(0, byte_size(loss.memory_bytes), "of memory", "upper bound", text)
    if loss.saving is None or loss.ms is None:
        return Row(0, "unknown", "", "not timed", text)
    amount = duration(loss.ms) if loss.cycles is None else f"{loss.cycles:,} cycles"
    return Row(loss.saving, percent(loss.saving), amount, "upper bound", text)


def _tensors(tensors: Sequence[tuple[str, int]]) -> str:
    return ": " * bool(tensors) + ", ".join(f"{short_name(n, 32)} ({byte_size(s)})" for n, s in tensors)


def _layers(layers: Sequence[int], timing: Timing) -> str:
    if not layers:
        return ""
    named = [f"#{index}" for index in layers[:MOST_LAYERS]]
    named[0] += f" {short_name(timing.layers[layers[0]].name, 32)}"
    more = f" and {len(layers) - MOST_LAYERS} more" if len(layers) > MOST_LAYERS else ""
    return f" (layer{'s' * (len(layers) > 1)} {', '.join(named)}{more})"


def _trial_row(trial: Trial, timing: Timing) -> Row:
    text = f"{trial.change[0].upper()}{trial.change[1:]}: {trial.cycles:,} cycles"
    if trial.extra_sram < 0 and (trial.is_needed or trial.saving <= 0):
        text += f", for {percent(-trial.saving)} more time" if trial.saving < 0 else ""
        if timing.program.overflow(timing.system) and not trial.is_needed:
            text += ". It still does not fit"
        return Row(0, byte_size(-trial.extra_sram), "of SRAM", "simulated", f"{text}.", trial.options)
    text += f", for {byte_size(trial.extra_sram)} more SRAM" if trial.extra_sram > 0 else ""
    amount = duration(trial.saving * timing.latency_ms)
    return Row(trial.saving, percent(trial.saving), amount, "simulated", f"{text}.", trial.options)
