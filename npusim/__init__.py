"""npusim runs Arm Ethos-U command streams: outputs, cycles and hazards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npusim.errors import FormatError, HazardError, HostError, NpusimError, StreamError, UsageError
from npusim.notebook import Displayable

if TYPE_CHECKING:
    from npusim.checks.result import check
    from npusim.firmware.boot import boot
    from npusim.hardware.system import System
    from npusim.litert import Interpreter
    from npusim.loading import load
    from npusim.program import Program
    from npusim.runtime.inputs import random_inputs
    from npusim.simulator import Simulator
    from npusim.study.sweep import sweep
    from npusim.study.verify import verify

# Imported on first use, so that each command pays only for what it needs.
_HOMES = {
    "Interpreter": "litert",
    "Program": "program",
    "Simulator": "simulator",
    "System": "hardware.system",
    "boot": "firmware.boot",
    "check": "checks.result",
    "load": "loading",
    "random_inputs": "runtime.inputs",
    "sweep": "study.sweep",
    "verify": "study.verify",
}

__all__ = [
    "FormatError",
    "HazardError",
    "HostError",
    "Interpreter",
    "NpusimError",
    "Program",
    "Simulator",
    "StreamError",
    "System",
    "UsageError",
    "boot",
    "check",
    "load",
    "random_inputs",
    "sweep",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'npusim' has no attribute {name!r}")
    return getattr(import_module(f"npusim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _summary(result: object) -> str:
    from npusim.report.pages import summary

    return summary(result)


Displayable.render = _summary
