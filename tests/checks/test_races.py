"""Planted races and overruns, each beside its nearest safe neighbour."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import npusim
from npusim.analysis.block_order import block_order_matters, first_overrun, headroom
from npusim.analysis.footprint import footprints
from npusim.analysis.ordering import synchronise
from npusim.checks.finding import ByteSpan, Kind
from npusim.checks.hazards import findings, hazards
from npusim.cli.app import invoke
from npusim.geometry import Box, Slide
from npusim.isa import assemble
from npusim.operations import (
    ChainBuffer,
    Dma,
    Function,
    Indices,
    Kernel,
    Operand,
    Queue,
    Ranges,
    Tile,
    Wait,
)
from npusim.performance import replace
from npusim.program import DriverHeader
from tests.checks.programs import INT8, U55, U55_SMALL, U65, U85, copy, kinds, load_table, nhwc, pool, program
from tests.support.streams import with_operations

A, B, C, D = (nhwc(address) for address in (0, 2048, 4096, 6144))
RAW, WAR, WAW = Kind.READ_AFTER_WRITE, Kind.WRITE_AFTER_READ, Kind.WRITE_AFTER_WRITE


def dma_wait(count):
    return Wait(0, Queue.DMA, count)


def kernel_wait(count):
    return Wait(0, Queue.KERNEL, count)


@pytest.mark.parametrize(
    ("first", "second", "wait", "kind"),
    [
        (copy(0, 2048), pool(B, C), dma_wait, RAW),
        (copy(0, 2048), pool(nhwc(1024), A), dma_wait, WAR),
        (copy(0, 2048), pool(A, B), dma_wait, WAW),
        (pool(A, B), copy(2048, 4096), kernel_wait, RAW),
        (pool(A, B), copy(1024, 0), kernel_wait, WAR),
        (pool(A, B), copy(0, 2048), kernel_wait, WAW),
    ],
)
def test_the_two_queues_race_without_a_wait(first, second, wait, kind):
    assert kinds(first, second) == kinds(first, wait(1), second) == [kind]
    assert kinds(first, wait(0), second) == []


def test_a_finding_names_both_operations_the_box_the_bytes_and_the_fix():
    (finding,) = findings(program(pool(A, B), copy(2048 + 256, 4096, 256)))
    assert [(site.offset, site.operation, site.role) for site in finding.sites] == [
        (0, "MAX_POOL", "OFM"),
        (4, "DMA", "source"),
    ]
    assert finding.sites[0].box == Box.spanning((2, 4), (0, 8), (0, 16))
    assert finding.bytes == ByteSpan(1, 2304, 2560, 256)
    assert finding.fix == "put KERNEL_WAIT 0 before 0x4"


def test_interleaved_slices_are_no_conflict():
    left, right = nhwc(2048, pitch=32), Ranges(1, 2064, 16, ((64, 32),))
    scatter = Dma(0, Ranges(1, 0, 16, ((64, 16),)), right)
    assert kinds(pool(A, left), scatter, npu=U65) == []
    assert kinds(pool(A, left), replace(scatter, destination=right._replace(address=2063)), npu=U65) == [WAW]


def test_only_two_kernels_are_ever_outstanding():
    reuse = copy(2048, 8192)
    assert kinds(pool(A, B), pool(A, C), reuse) == [RAW]
    assert kinds(pool(A, B), pool(A, C), pool(A, D), reuse) == []


@pytest.mark.parametrize(("npu", "depth"), [(U55, 1), (U65, 2), (U85, 4)])
def test_the_dma_queue_is_as_deep_as_the_family_has_it(npu, depth):
    others = [copy(0, 8192 + 1024 * n) for n in range(depth)]
    assert kinds(copy(0, 2048), *others[1:], pool(B, C), npu=npu) == [RAW]
    assert kinds(copy(0, 2048), *others, pool(B, C), npu=npu) == []
    assert kinds(copy(0, 2048), copy(2048, 4096), npu=npu) == [RAW] * (depth > 1)


def test_one_dma_overtaking_another_is_a_warning_where_the_legacy_core_emits_it():
    relay = copy(0, 2048), copy(2048, 4096)
    assert [bool(findings(program(*relay, npu=npu))) for npu in (U65, U85)] == [False, True]


def test_the_default_core_has_no_such_excuse(example_for):
    relay = program(copy(0, 2048), copy(2048, 4096), npu=U65)
    for flags, excused in (((), False), (("--debug-force-legacy-core",), True)):
        header = example_for(U65.name, vela_flags=flags).streams[0].header
        stream = with_operations(replace(relay.streams[0], header=header), relay.streams[0].operations)
        assert bool(findings(replace(relay, nodes=(stream,)))) is not excused


def relay(by_vela, identity):
    """Two DMAs, of which the second may overtake the first, in real commands."""
    raced = program(copy(0, 2048), copy(2048, 4096), npu=U65, by_vela=by_vela)
    (stream,) = raced.streams
    header = DriverHeader(identity=identity)
    return replace(raced, nodes=(replace(stream, commands=assemble(stream.operations, U65), header=header),))


@pytest.mark.parametrize(
    ("by_vela", "identity", "excused"),
    [(True, 0x10060000, True), (True, 0x10066001, False), (False, None, False)],
)
def test_saving_does_not_change_what_is_excused(tmp_path, by_vela, identity, excused):
    raced = relay(by_vela, identity)
    raced.save(tmp_path / "raced.npz")
    for each in (raced, npusim.load(tmp_path / "raced.npz")):
        assert [hazard.tolerated for hazard in hazards(each)] == [excused]


def test_a_run_shows_the_races_that_it_excuses(tmp_path, capsys):
    relay(True, 0x10060000).save(tmp_path / "raced.npz")
    with pytest.raises(SystemExit, match="0"):
        invoke(["run", str(tmp_path / "raced.npz"), "--json", "-"])
    out, err = capsys.readouterr()
    assert "Vela left 1 race" in err
    assert json.loads(out)["run"]["warnings"][0].startswith("read-after-write")


def chain(ifm, ofm):
    link = ChainBuffer(0, ifm.shape, INT8)
    return pool(ifm, link), pool(link, ofm, function=Function.ABS)


def test_a_chain_is_one_outstanding_operation():
    assert kinds(pool(A, B), *chain(A, C), copy(2048, 8192), npu=U85) == [RAW]
    assert kinds(*chain(A, C), copy(1024, 0), npu=U85) == [WAR]


def test_a_gather_may_read_any_row_up_to_its_limit():
    def gather(limit):
        indices = Indices(Ranges(1, 0, 4, ((2, 4),)), limit, scatter=False)
        return Dma(0, Ranges(1, 1024, 128, ((2, 128),)), Ranges(1, 8192, 128, ((2, 128),)), indices)

    assert kinds(pool(A, B), gather(7), npu=U85) == []
    assert kinds(pool(A, B), gather(8), npu=U85) == [RAW]


@pytest.mark.parametrize(
    ("rows", "safe"), [(Slide(), 3), (Slide(3, 1, 1, 1, 1), 2), (Slide(5, 1, 1, 0, 4), 1)]
)
def test_blockdep_is_judged_block_by_block(rows, safe):
    """The producer has four blocks of two rows, and a taller window reaches into more of them."""
    for blockdep in range(4):
        assert kinds(pool(A, B), pool(B, C, rows=rows, blockdep=blockdep)) == [RAW] * (blockdep > safe)
    assert synchronise([pool(A, B), pool(B, C, rows=rows)], U55)[1].blockdep == safe


def test_a_kernel_wait_stands_in_for_blockdep():
    first, second = pool(A, B, block=(8, 8, 16)), pool(B, C, blockdep=3)
    (finding,) = findings(program(first, second))
    assert finding.fix == "lower BLOCKDEP from 3 to 0 at 0x4"
    assert kinds(first, kernel_wait(0), second) == []


def test_a_small_npu_lends_its_table_memory_to_the_next_kernel():
    def operations(npu):
        table = npu.table_address
        return load_table(table), dma_wait(0), pool(A, B, table=table), pool(A, C, blockdep=1)

    assert kinds(*operations(U55_SMALL), npu=U55_SMALL) == [WAR]
    assert kinds(*operations(U55)) == []


def test_a_race_that_vela_overlooks_is_a_warning():
    """Rows 0, 2, 4 and 6 reach into the producer's last block; Vela's abutting jobs do so one job later."""
    consumer = pool(nhwc(2048, h=7), nhwc(4096, h=4), rows=Slide(stride=2), block=(2, 8, 16), blockdep=2)
    raced = program(pool(A, B), consumer)
    assert [(hazard.kind, hazard.tolerated) for hazard in hazards(raced)] == [(RAW, True)]
    assert findings(raced) == []


def test_a_built_stream_has_no_such_excuse():
    consumer = pool(nhwc(2048, h=7), nhwc(4096, h=4), rows=Slide(stride=2), block=(2, 8, 16), blockdep=2)
    assert findings(program(pool(A, B), consumer, by_vela=False))


@pytest.mark.parametrize(("clamp", "excused"), [((-128, 127), False), ((0, 127), True)])
def test_vela_overlooks_a_transposition_only_under_an_activation(clamp, excused):
    first = pool(A, B)
    first = replace(first, output=replace(first.output, axes=(1, 0, 2), clamp=clamp))
    (hazard,) = hazards(program(first, pool(B, C, blockdep=1), npu=U85))
    assert (hazard.kind, hazard.tolerated) == (RAW, excused)


steps = st.tuples(st.booleans(), st.integers(0, 6), st.integers(0, 6)).filter(lambda s: abs(s[1] - s[2]) > 1)


@given(st.lists(steps, max_size=8), st.sampled_from([U55, U65, U85]))
def test_synchronising_is_safe_and_as_weak_as_can_be(plan, npu):
    operations = [copy(512 * a, 512 * b) if dma else pool(nhwc(512 * a), nhwc(512 * b)) for dma, a, b in plan]
    ordered = synchronise(operations, npu)

    def races(*operations):
        return {RAW, WAR, WAW}.intersection(kinds(*operations, npu=npu, given=4096))

    assert not races(*ordered)
    for index, operation in enumerate(ordered):
        if isinstance(operation, Wait):
            weaker = replace(operation, outstanding=operation.outstanding + 1)
        elif isinstance(operation, Kernel) and operation.blockdep < npu.max_blockdep:
            weaker = replace(operation, blockdep=operation.blockdep + 1)
        else:
            continue
        assert races(*ordered[:index], weaker, *ordered[index + 1 :])


def test_in_place_is_safe_while_the_ofm_trails_the_ifm():
    window = Slide(3, 1, 1, 1, 1)
    assert kinds(pool(A, A)) == []
    assert kinds(pool(nhwc(128), A, rows=window)) == []
    assert kinds(pool(A, A, rows=window)) == kinds(pool(A, nhwc(16))) == [Kind.OVERRUN]


@given(st.integers(1, 4), st.integers(0, 2), st.sampled_from([(1, 8, 16), (2, 4, 16), (4, 2, 8)]))
def test_headroom_is_safe_and_tight_for_whole_rows(taps, padding, block):
    rows = Slide(taps + padding, pad_before=padding, pad_after=taps - 1)
    room = headroom(pool(C, C, rows=rows, block=block))
    for shift in (0, 1, 200):
        assert first_overrun([pool(C, nhwc(4096 + room - shift), rows=rows, block=block)]) is None
    if block[1:] == (8, 16):
        (stream,) = program(pool(C, nhwc(4096 + room + 1), rows=rows, block=block)).streams
        assert block_order_matters(stream.operations[0], footprints(stream.decoded, stream.origins)[0])


def test_a_chain_overruns_as_one():
    assert kinds(*chain(A, A), npu=U85) == []
    assert kinds(*chain(A, nhwc(128)), npu=U85) == [Kind.OVERRUN]


def test_an_ofm_may_not_fold_onto_itself():
    folded = replace(B, tiles=(Tile((0, 4), (0, 8), 2048), Tile((4, 8), (0, 8), 2048)))
    assert kinds(pool(A, folded)) == [Kind.OVERRUN]


def test_a_dma_may_copy_over_itself_only_downwards():
    assert kinds(copy(512, 0)) == []
    assert kinds(copy(0, 512)) == [Kind.OVERRUN]


def test_an_ifm2_races_too():
    adder = pool(A, C, function=Function.ADD, ifm2=Operand(B), blockdep=1)
    assert kinds(pool(A, B, block=(8, 8, 16)), adder) == [RAW]
