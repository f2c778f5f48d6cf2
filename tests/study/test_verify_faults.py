"""`verify` on builds that have a hazard, or that cannot run to their end."""

import numpy as np
import pytest

import npusim
from npusim.checks.hazards import hazards
from npusim.operations import Kernel
from npusim.performance import replace
from npusim.study.verify import BuildFault, verify
from tests.differential import graphs
from tests.study.test_verify import U55, U85, with_changed_bias, with_kernels, without_database
from tests.support.operators import Operators


def chain(path):
    model = Operators()
    x = model.conv(model.input((1, 8, 8, 16)), 16, name="first")
    x = model.conv(x, 32, kernel=3, name="second")
    return model.save(path, model.conv(x, 48, name="third"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return chain(tmp_path_factory.mktemp("faults") / "chain.tflite")


def unstaged(source, npu=U55):
    """With its weights read in place, a layer is one kernel."""
    return npusim.load(source, npu, memory_mode="Sram_Only")


def with_too_few_weights(program):
    def change(number, kernel):
        first, *_ = program.streams[0].operations
        return (
            replace(kernel, weights=replace(kernel.weights, streams=first.weights.streams))
            if number == 1
            else kernel
        )

    return with_kernels(program, change)


def with_blockdep(program, blockdep):
    return with_kernels(program, lambda _, kernel: replace(kernel, blockdep=blockdep))


def raced(path):
    """Vela's own reckoning would let the strided layer start one job too soon."""
    model = Operators()
    x = model.pool(model.input((1, 8, 8, 16)), "MAX", 2, padding="SAME")
    source = model.save(path, model.pool(x, "MAX", 1, 2, name="strided"))

    def change(number, kernel):
        return replace(kernel, block=kernel.block._replace(h=2, w=8, c=16), blockdep=2 * number)

    return source, with_kernels(unstaged(source), change)


@pytest.mark.parametrize("check", [True, False])
def test_weights_that_do_not_suit_their_operation(source, check):
    result = verify(source, with_too_few_weights(unstaged(source)), check=check)
    (fault,) = result.faults
    assert (fault.layer, fault.operator, fault.is_inferred, fault.stream) == ("second", "CONV_2D", True, 0)
    assert fault is result.first_mismatch and fault.cause.startswith("weight stream 0 holds")
    assert (result.compared, result.samples, result.passed) == (1, 1, False)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("npu", [U55, U85])
def test_an_access_out_of_bounds(source, npu, check):
    program = unstaged(source, npu)
    (stream,) = program.nodes
    *_, last = (op for op in stream.operations if isinstance(op, Kernel))
    end = max(access.ranges.hull[1] for access in last.parameters())
    short = replace(stream, regions=stream.regions | {0: stream.regions[0]._replace(size=end - 1)})
    program = replace(program, nodes=(short,))
    for build, is_inferred in ((program, False), (without_database(program), True)):
        fault = verify(source, build, check=check).first_mismatch
        assert (fault.layer, fault.is_inferred, fault.stream_offset) == ("third", is_inferred, last.offset)
        assert "spans bytes" in fault.cause and "damaged" not in fault.cause


def test_a_wrong_layer_comes_before_the_fault_that_stops_the_run(tmp_path):
    model = Operators()
    x = model.conv(model.input((1, 8, 8, 16)), 16, name="first")
    x = model.conv(model.pool(x, "MAX", 2), 32, kernel=3, name="second")
    source = model.save(tmp_path / "model.tflite", x)
    program = unstaged(with_changed_bias(source, "first", 3, 0))
    weights = program.streams[0].operations[0].weights
    result = verify(source, with_kernels(program, lambda n, k: replace(k, weights=weights) if n == 2 else k))
    assert (result.first_mismatch.layer, [fault.layer for fault in result.faults]) == ("first", ["second"])


def test_a_race_fails_a_build_whose_values_are_right(source):
    program = with_blockdep(unstaged(source), 3)
    assert not all(hazard.tolerated for hazard in hazards(program))
    result = verify(source, program)
    assert isinstance(result.first_mismatch, BuildFault) and result.compared == 3
    assert (result.first_mismatch.layer, result.first_mismatch.cause[:16]) == ("second", "read-after-write")
    assert verify(source, program, check=False).passed


def test_a_race_that_is_excused_is_a_warning(tmp_path):
    result = verify(*raced(tmp_path / "raced.tflite"))
    assert result.passed and [race.layer for race in result.warnings] == ["strided"]


def test_an_input_that_no_build_could_take_is_not_the_builds_fault(tmp_path):
    model = Operators()
    source = model.save(
        tmp_path / "divide.tflite", graphs.divide(model, model.integers((1, 4, 4, 4), -99, 99))
    )
    with pytest.raises(npusim.StreamError, match="a divisor is zero"):
        verify(source, npusim.load(source, U85), [np.zeros((1, 1, 4, 4, 4), np.int32)] * 2)
