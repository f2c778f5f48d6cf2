"""The cycle model against published measurements."""

from statistics import median

import pytest

from benchmarks.accuracy import beat_errors
from benchmarks.measurements import all_records, timed_records
from npusim.hardware.npu import Family
from npusim.hardware.system import resolve_system
from npusim.timing.accuracy import measured_error

pytestmark = [pytest.mark.corpus, pytest.mark.usefixtures("shared")]


def errors(records):
    return [abs(record.error(record.time().cycles)) for record in records]


def test_every_beat_and_burst_counter():
    for record in all_records():
        timing = record.time()
        assert not any(beat_errors(record, timing).values()), record
        for key, event in (
            ("sram_read_transactions", "SRAM_RD_TRANS_ACCEPTED"),
            ("sram_write_transactions", "SRAM_WR_TRANS_ACCEPTED"),
            ("ext_read_transactions", "EXT_RD_TRANS_ACCEPTED"),
        ):
            if key in record["measured"]:
                assert timing.counters[event] == pytest.approx(record["measured"][key], rel=0.001), record
        if active := record["measured"].get("mac_active_cycles"):
            assert timing.counters["MAC_ACTIVE"] == pytest.approx(active, rel=0.025), record


def test_the_default_systems_are_those_that_were_measured():
    for record in timed_records("network"):
        assert resolve_system(record.npu).settings() == pytest.approx(record.system.settings()), record


@pytest.mark.parametrize("family", Family, ids=lambda family: family.name)
def test_networks_that_were_left_out_of_the_fit(family):
    records = [record for record in timed_records("network") if record.npu.family is family]
    sizes = [abs(record.error(record.time_left_out().cycles)) for record in records]
    assert median(sizes) <= 0.02
    assert max(sizes) <= 0.08
    quoted = measured_error(records[0].npu)
    assert (len(sizes), median(sizes), max(sizes)) == pytest.approx(quoted[1:], abs=1e-4), (
        "run benchmarks.fit"
    )


def test_memory_sweeps():
    sizes = errors(timed_records("memory_sweep"))
    assert median(sizes) <= 0.03
    assert max(sizes) <= 0.10


def test_single_operators():
    sizes = sorted(errors(timed_records("operator")))
    assert median(sizes) <= 0.05
    assert sizes[len(sizes) * 9 // 10] <= 0.2
    assert sizes[-1] <= 0.4
