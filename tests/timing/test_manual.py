"""The manual's tables against the code that they copy."""

from dataclasses import fields

import pytest

from npusim.hardware.npu import find_npu
from npusim.timing import accuracy, templates
from npusim.timing.constants import CHAIN_SLOTS, Fitted, core_name, fitted_for
from npusim.timing.engine import axi, channels, mac, traversal
from npusim.timing.result import Cause
from tests.support.paths import ROOT

NPUS = find_npu("ethos-u55-128"), find_npu("ethos-u85-128")


def table(page, heading):
    """The rows of the first table under a heading."""
    section = (ROOT / "docs" / page).read_text("utf-8").partition(f"# {heading}\n\n")[2]
    lines = next(part for part in section.split("\n\n") if part.startswith("|")).splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_the_causes():
    assert {name for row in table("timing.md", "Causes") for name in row[0].split(", ")} == {*Cause}


def test_the_blind_score():
    scores = {"All": accuracy.OVERALL} | {family.name: score for family, score in accuracy.BY_FAMILY.items()}
    rows = [
        [name, str(runs), f"{median:.1%}", f"{worst:.1%}"] for name, (runs, median, worst) in scores.items()
    ]
    assert table("timing.md", "The blind score") == rows


def is_fitted(constant, npu):
    return bool({"all", core_name(npu)} & {*constant.metadata["sets"]})


def test_the_fitted_constants():
    def row(constant):
        values = (str(getattr(fitted_for(npu), constant.name)) * is_fitted(constant, npu) for npu in NPUS)
        searched = "{} to {}".format(*constant.metadata["bounds"])
        return [f"`{constant.name}`", constant.metadata["unit"], searched, *values]

    listed = [[name, *rest] for name, _, *rest in table("cycle-model.md", "Fitted constants")]
    assert listed == [*map(row, fields(Fitted))]


@pytest.mark.parametrize("npu", NPUS, ids=core_name)
def test_no_core_has_more_than_twelve(npu):
    assert sum(is_fitted(constant, npu) for constant in fields(Fitted)) <= 12


@pytest.mark.parametrize(
    ("start", "value"),
    [
        ("Bytes in a burst", channels.SHORT_BURST_BYTES),
        ("Bytes after which", 1 << axi.STRIPE_BITS),
        ("Pixels that a U85's units", traversal.LEAST_PIXELS),
        ("Buffers of decoded", mac.WEIGHT_BUFFERS),
        ("Bits that a U55's", Fitted().decode),
        ("Products that", templates.DOT),
        ("The fewest cycles", mac.LEAST_CYCLES),
        ("Parts of a U85's chain", CHAIN_SLOTS),
    ],
)
def test_a_fixed_number(start, value):
    rows = table("cycle-model.md", "Fixed numbers")
    assert [listed for name, listed, _ in rows if name.startswith(start)] == [str(value)]
