"""How far the cycle model is from published measurements, for reports to quote."""

from typing import NamedTuple

from npusim.hardware.npu import Npu
from npusim.timing.constants import FIT_RESULTS


class MeasuredError(NamedTuple):
    """Over whole networks on Arm's FVP, each left out of the fit in turn. Errors are fractions."""

    family: str
    runs: int
    median: float
    worst: float

    @property
    def sentence(self) -> str:
        return (
            f"On {self.runs} published Ethos-{self.family} runs of Arm's FVP, each with its network left "
            f"out of the fit, the cycle count's median error is {self.median:.1%} and its "
            f"worst {self.worst:.1%}. "
            "It has not been compared with silicon."
        )

    def __str__(self) -> str:
        return self.sentence


def measured_error(npu: Npu) -> MeasuredError:
    return MeasuredError(npu.family.name, **FIT_RESULTS["error"][npu.family.name])
