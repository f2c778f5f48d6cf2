import csv
import json
from collections import defaultdict
from itertools import pairwise

import pytest

from npusim.report.chrome_trace import chrome_trace
from npusim.report.spreadsheets import layers_csv
from npusim.timing.result import Cause


def test_layers_as_csv(timing):
    rows = list(csv.DictReader(layers_csv(timing).splitlines()))
    assert [(row["name"], int(row["cycles"])) for row in rows] == [(x.name, x.cycles) for x in timing.layers]
    assert sum(int(row[f"{cause.name.lower()}_cycles"]) for row in rows for cause in Cause) == timing.cycles


def test_a_formula_stays_text(hostile):
    names = [row["name"] for row in csv.DictReader(layers_csv(hostile).splitlines())]
    assert names[:2] == ["<script>throw 1</script>", "'=cmd()"]


@pytest.fixture(scope="module")
def events(timing):
    return json.loads(chrome_trace(timing))["traceEvents"]


def test_the_trace_has_every_block_on_named_threads_without_overlap(timing, events):
    threads = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        threads[event["tid"]].append((round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)))
    assert threads.keys() == {event["tid"] for event in events if event["name"] == "thread_name"}
    for spans in threads.values():
        assert all(before[1] <= after[0] for before, after in pairwise(spans))
    blocks = [event["args"]["block"] for event in events if "block" in event["args"]]
    assert sorted(blocks) == sorted(str(job.box) for job in timing.trace.activities if job.box)
    assert sum(e["args"]["cycles"] for e in events if e.get("cat") == "layers") == timing.cycles


def test_the_traces_counters_add_up_to_the_traffic(timing, events):
    samples = [event for event in events if event["name"] == "external reads (bytes/cycle)"]
    area = sum(sum(now["args"].values()) * (then["ts"] - now["ts"]) for now, then in pairwise(samples))
    assert area * timing.system.clock_mhz == pytest.approx(timing.ports.ext.read_bytes, rel=0.005)


def test_the_trace_has_the_whole_inference_in_order(mixed):
    events = json.loads(chrome_trace(mixed))["traceEvents"]
    turns = sorted((e for e in events if e.get("cat") in ("CPU", "layers")), key=lambda event: event["ts"])
    assert [event["name"] for event in turns] == ["driver", "before", "GATHER", "driver", "after"]
    edges = [0, *(event["ts"] + event["dur"] for event in turns)]
    assert [event["ts"] for event in turns] == pytest.approx(edges[:-1])
    assert edges[-1] == pytest.approx(mixed.latency_ms * 1000)
    assert (turns[2]["args"]["cpu_cycles"], turns[2]["args"]["reason"]) == (
        10_000,
        mixed.cpu_operators[0].reason,
    )
    for event in (event for event in events if event.get("cat") == "MAC array"):
        (turn,) = (turn for turn in turns if turn["name"] == event["name"])
        assert turn["ts"] <= event["ts"] < turn["ts"] + turn["dur"]
