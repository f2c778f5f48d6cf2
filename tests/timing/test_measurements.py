"""The cycle model against published measurements. Cycles are those of the fits that left each network out."""

import json

import pytest

from benchmarks.accuracy import beat_errors, counter_errors, left_out_error, spread, window_errors
from benchmarks.measurements import CYCLES, SHORTEST_RUN, all_records, measured_networks, timed_records
from npusim.hardware.npu import Family
from npusim.hardware.system import resolve_system
from npusim.timing import accuracy, simulate

pytestmark = [pytest.mark.corpus, pytest.mark.usefixtures("shared")]


def assert_within(errors, *bounds):
    """Of the median, of nine in ten and of the worst."""
    sizes = spread(errors)
    assert (sizes <= bounds).all(), sizes


def test_every_beat_counter():
    for record in all_records():
        assert record.is_stand_in or not any(beat_errors(record)), record


def test_a_u85_reads_the_ifm_of_a_wide_kernel_once():
    (record,) = (record for record in all_records() if record["id"] == "fvp-wav2letter_pruned_int8-u85-512")
    assert record.time().ports.sram.read_beats == record["measured"]["sram_read_beats"]


def test_burst_counters():
    """Where the arena lay is not known. That moves the boundaries, and so the bursts of a short run."""
    events = {"sram_read": "SRAM_RD", "sram_write": "SRAM_WR", "ext_read": "EXT_RD"}
    errors = [
        record.time().counters[f"{event}_TRANS_ACCEPTED"] / count - 1
        for record in all_records()
        for key, event in events.items()
        if (count := record["measured"].get(f"{key}_transactions"))
    ]
    assert_within(errors, 0.001, 0.1, 0.35)


def test_the_units_counters():
    assert_within(counter_errors("MAC_ACTIVE"), 0, 0.001, 0.02)
    assert_within(counter_errors("AO_ACTIVE"), 0.02, 0.15, 0.4)
    assert_within(counter_errors("WD_ACTIVE"), 0.15, 0.4, 0.7)


def test_mac_active_on_silicon():
    records = [record for record in all_records("silicon.json") if "mac_active_cycles" in record["measured"]]
    predicted = [simulate(record.program).counters["MAC_ACTIVE"] for record in records]
    assert predicted == [record["measured"]["mac_active_cycles"] for record in records] != []


def test_the_default_systems_are_those_that_were_measured():
    for record in all_records("measurements.json"):
        if record.kind == "network" and record["platform"] == "fvp":
            assert resolve_system(record.npu).settings() == pytest.approx(record.system.settings()), record


@pytest.mark.parametrize("family", Family, ids=lambda family: family.name)
def test_networks(family):
    records = [record for record in measured_networks() if record.npu.family is family]
    assert_within(map(left_out_error, records), 0.015, 0.04, 0.065)


def test_memory_sweeps():
    records = [record for record in timed_records("sweep") if record.cycles[1] >= SHORTEST_RUN]
    assert_within(map(left_out_error, records), 0.015, 0.04, 0.08)


def test_single_operators():
    """One of the shortest runs meets an adapter's pause of 1,000 cycles, or misses it."""
    *others, worst = sorted(timed_records("operator"), key=lambda record: abs(left_out_error(record)))
    assert_within(map(left_out_error, others), 0.03, 0.1, 0.15)
    assert abs(left_out_error(worst)) * worst.cycles[1] < 1100


def test_per_layer_windows():
    assert_within(window_errors(), 0.04, 0.15, 0.45)


def test_the_package_quotes_the_blind_score():
    published = json.loads((CYCLES / "blind_score.json").read_text())
    quoted = {"all": accuracy.OVERALL} | {family.name: score for family, score in accuracy.BY_FAMILY.items()}
    assert {name: score._asdict() for name, score in quoted.items()} == {
        name: published[name] for name in quoted
    }
