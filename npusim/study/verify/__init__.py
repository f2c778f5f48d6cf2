"""Does a compiled model compute what its source does? If not, which layer goes wrong first?"""

from npusim.study.verify.result import BuildFault, Difference, Disagreement, Unchecked, Verification
from npusim.study.verify.runner import SAMPLES, read_source, verify

__all__ = [
    "SAMPLES",
    "BuildFault",
    "Difference",
    "Disagreement",
    "Unchecked",
    "Verification",
    "read_source",
    "verify",
]
