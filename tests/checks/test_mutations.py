"""Weaken each wait and raise each BLOCKDEP of real streams. What a legal order breaks must be flagged."""

from collections import Counter

import pytest

import npusim
from npusim.checks.hazards import findings
from npusim.operations import Kernel, Wait
from npusim.performance import replace
from tests.checks.adversary import Adversary
from tests.checks.programs import mutated
from tests.support.operators import Operators

NEVER = 99  # as good as no wait at all


def mutants(stream):
    operations = stream.operations
    for index, operation in enumerate(operations):
        if isinstance(operation, Wait):
            changes = [{"outstanding": count} for count in (operation.outstanding + 1, NEVER)]
        elif isinstance(operation, Kernel) and operation.output:
            higher = {operation.blockdep + 1, stream.npu.max_blockdep}
            changes = [
                {"blockdep": k} for k in sorted(higher) if operation.blockdep < k <= stream.npu.max_blockdep
            ]
        else:
            continue
        for change in changes:
            yield index, [*operations[:index], replace(operation, **change), *operations[index + 1 :]]


def verdicts(program):
    """How many mutants there are of each (what was changed, harmful, flagged)."""
    adversary, tally = Adversary(program), Counter()
    for index, operations in mutants(adversary.stream):
        is_wait = isinstance(operations[index], Wait)
        harmful = (adversary.breaks_waits if is_wait else adversary.breaks_blockdep)(operations, index)
        flagged = bool(findings(mutated(program, operations)))
        assert flagged or not harmful, f"missed: {operations[index]}"
        tally["wait" if is_wait else "BLOCKDEP", bool(harmful), flagged] += 1
    return tally


def assert_sound_and_sharp(program):
    assert not findings(program)
    tally = verdicts(program)
    print(program.name, program.npu, sorted(tally.items()))
    for change in ("wait", "BLOCKDEP"):  # flagging everything would be sound too
        assert tally[change, True, True] > 4 * tally[change, False, True]


@pytest.mark.parametrize("npu", ["ethos-u55-64", "ethos-u65-512", "ethos-u85-256"])
def test_a_small_network(compile_model, npu):
    m = Operators()
    x = m.conv(m.input((1, 20, 18, 8), "int8"), 40, kernel=3)
    x = m.add(m.conv(m.unary(m.depthwise(x), "TANH"), 40), x)
    x = m.unary(m.conv(m.pool(x, "MAX", 2, 2), 96, kernel=3), "LOGISTIC")
    assert_sound_and_sharp(compile_model(m, m.conv(x, 24, stride=2), npu=npu))


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("model", "npu", "flags"),
    [
        ("mlperf_resnet", "ethos-u55-128", ()),
        ("mlperf_resnet", "ethos-u85-512", ()),
        ("mlperf_resnet", "ethos-u55-256", ("--optimise", "Size")),
        ("mlperf_kws", "ethos-u55-32", ()),
        ("mlperf_kws", "ethos-u65-256", ("--debug-force-legacy-core",)),
        ("mlperf_vww", "ethos-u65-512", ()),
        ("mlperf_vww", "ethos-u85-128", ()),
        ("rnnoise", "ethos-u55-64", ()),
    ],
)
def test_real_networks(shared, model, npu, flags):
    assert_sound_and_sharp(
        npusim.load(shared / "corpus" / "source" / f"{model}.tflite", npu, vela_flags=flags)
    )
