"""Whether a change to a model saved what the advice said."""

import pytest

from npusim.study.advice import losses
from npusim.timing.accuracy import tie_margin


def assert_follows(loss, before, after):
    """To within the cycle model's error. The same advice must not be given again."""
    assert loss.saving == pytest.approx(1 - after.latency_ms / before.latency_ms, abs=tie_margin(before.npu))
    assert loss.change not in [each.change for each in losses(after)]
