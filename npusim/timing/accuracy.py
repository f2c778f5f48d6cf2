"""The blind score: the error on networks that were kept from whoever designed the cycle model.

Its runs are not ours to see, so it cannot be repeated here. It was measured on the model of commit a391559.
"""

from typing import NamedTuple

from npusim.hardware.npu import Family, Npu


class BlindScore(NamedTuple):
    """Against the active cycles of Arm's FVP. Errors are fractions."""

    runs: int
    median: float
    worst: float


OVERALL = BlindScore(26, 0.041, 0.124)  # of seven networks
BY_FAMILY = {
    Family.U55: BlindScore(12, 0.018, 0.081),
    Family.U65: BlindScore(4, 0.062, 0.075),
    Family.U85: BlindScore(10, 0.046, 0.124),
}


def tie_margin(*npus: Npu) -> float:
    """The share by which two times must differ to be told apart."""
    return max(OVERALL.median, *(BY_FAMILY[npu.family].median for npu in npus))


def accuracy_text(*npus: Npu) -> str:
    """For reports. A family's own score is added only where it is worse."""
    worse = (
        f" and {score.median:.1%} on the Ethos-{family.name}"
        for family, score in BY_FAMILY.items()
        if score.median > OVERALL.median and any(npu.family is family for npu in npus)
    )
    return (
        f"The blind score, on {OVERALL.runs} runs of Arm's FVP with networks that the cycle model had never "
        f"seen, is a median error of {OVERALL.median:.1%} overall{''.join(worse)}, and {OVERALL.worst:.1%} "
        "at worst. It was measured on the previous cycle model, and not on silicon."
    )
