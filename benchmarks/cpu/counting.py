"""Counting each operator's instructions in Arm's optimised runners, under `npusim boot`."""

import hashlib
import json
from itertools import pairwise

import npusim
from npusim.storage import cache_dir
from tests.support.runners import INPUTS, MODEL, WHEEL, runner

TIME_LIMIT = 600  # seconds
_INVOKE = "tflite::MicroInterpreter::Invoke"
_EACH_INSTRUCTION = "executorch::runtime::Method::execute_instruction"
_AFTER_EACH = "tflite::MicroAllocator::ResetTempAllocations"


def tflite_counts(model, inputs=b""):
    """The instructions of each operator, with the interpreter's around it. None if the runner refuses it."""
    return _remembered(_count_tflite, model, inputs)


def executorch_counts(model):
    """Likewise, for a program that has no delegate."""
    return _remembered(_count_executorch, model, b"")


def _count_executorch(model, inputs):
    calls = _boot(runner("300", "executorch", "u55"), "u55-128", model, inputs, [_EACH_INSTRUCTION])
    return [call.instructions for call in calls] or None


def _count_tflite(model, inputs):
    """The Corstone-300 runner for a U55 is a debug build. That for a U65 is not."""
    calls = _boot(runner("300", "tflm", "u65"), "u65-256", model, inputs, [_INVOKE, _AFTER_EACH])
    for invoke in (call for call in calls if call.symbol.name == _INVOKE):
        ends = [call.end for call in calls if call.start > invoke.start and call.depth]
        return [end - start for start, end in pairwise([invoke.start, *ends])]  # a cycle is an instruction
    return None


def _boot(image, npu, model, inputs, marks):
    """Gives the marked calls, or none if the inference failed."""
    data = {MODEL: model, INPUTS: inputs}
    result = npusim.boot(image, npu=npu, data=data, marks=marks, time_limit=TIME_LIMIT)
    text = result.output.decode(errors="replace")
    return result.calls if "Inference completed" in text and "supported" not in text else ()


def _remembered(count, model, inputs):
    """A run repeats exactly, so a change to the terms needs no new one."""
    path = cache_dir() / WHEEL / "counts" / hashlib.sha256(model + inputs).hexdigest()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(count(model, inputs)))
    return json.loads(path.read_text())
