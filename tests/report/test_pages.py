"""The pages, in a real browser."""

import re

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

import npusim
from npusim.report.pages import sweep_page, timing_page
from npusim.report.text import byte_size, printable
from npusim.study.result import Result
from tests.corpus.manifest import CORPUS
from tests.report.browsing import column, drawn, filtered, find, find_all, over, press, sort_by, tip_at

at_each_width = pytest.mark.parametrize("width", [640, 1280])


@pytest.fixture(scope="module")
def report(timing):
    return timing_page(timing)


@pytest.fixture(scope="module")
def longest(timing):
    """The number of the costliest layer, and the layer."""
    return max(enumerate(timing.layers), key=lambda item: item[1].cycles)


def test_the_report(visit, timing, report):
    page = visit(report)
    opening = page.find_element(By.TAG_NAME, "main").text.partition("What would help")[0]
    for fact in (f"{timing.cycles:,} cycles", "KiB", "held back most by", "evaluation kit", "median error"):
        assert fact in opening
    assert [plot.size["height"] > 200 for plot in page.find_elements(By.CSS_SELECTOR, "figure > svg")] == [
        True
    ] * 6

    table = page.find_element(By.ID, "layer-table")
    rising = [f"{cycles:,}" for cycles in sorted(layer.cycles for layer in timing.layers)]
    assert sort_by(table, "Cycles") == rising[::-1]
    assert sort_by(table, "Cycles") == rising
    assert sort_by(table, "Layer") == sorted(layer.name for layer in timing.layers)


@at_each_width
def test_pointing_tells_what_a_thing_is(visit, timing, report, longest, width):
    page, (number, layer) = visit(report, width), longest
    cause = next(iter(layer.causes))
    timeline, bars, costliest, bandwidth, roofline, _ = find_all(page, "figure")
    turn = drawn(timeline, str(number))
    for tip in (
        tip_at(turn),
        tip_at(drawn(roofline, f"#{number}"), -drawn(roofline, f"#{number}").size["width"] // 2 - 7),
    ):
        assert (
            f"#{number} {layer.name}" in tip
            and f"{layer.cycles:,} cycles" in tip
            and f"Cause: {cause}" in tip
        )
    assert layer.name in tip_at(drawn(costliest, f"{layer.name} #{number}"), width // 4)
    assert f"#10 {timing.layers[10].name}" in tip_at(drawn(bars, "10"), 0, -width // 8)

    def below(row):
        return tip_at(turn, 0, drawn(timeline, row).location["y"] - turn.location["y"])

    assert re.search(rf"^At [\d.]+ ms\n(.*%\n)*{cause} \d+%", below("cause"))
    assert re.search(r"^At [\d.]+ ms\nMAC array \d+% busy", below("MAC array"))
    assert re.search(r"\nIFM [\d.]+ bytes per cycle", tip_at(bandwidth, 0, -width // 16))
    assert tip_at(find(page, "h1")) == ""


@at_each_width
def test_the_peak_has_its_layer_and_its_tensors(visit, timing, report, width):
    page, result = visit(report, width), Result.of(timing)
    number, layer = max(enumerate(result.layers), key=lambda item: item[1].sram_bytes)
    peak = result.memory["sram"].peak
    assert f"The peak of {byte_size(peak)} is in layer #{number}, {layer.name}" in find(page, "#memory").text
    names, sizes = (column(find(page, ".peak"), name) for name in ("Live at the peak", "Bytes"))
    assert layer.name in names and sum(int(size.replace(",", "")) for size in sizes) == peak
    diamond = find(page, "#memory .pin use")
    assert f"{byte_size(peak)} live" in tip_at(diamond, 0, 10)
    label = find(page, "#memory .unzoomed:has(> text) text")
    assert re.search(
        rf"{re.escape(label.text.lstrip('.'))}\n[\w ]+: [\d.]+ KiB, [\d,]+ bytes at 0x", tip_at(label)
    )


@at_each_width
def test_selecting_a_layer_marks_it_everywhere(visit, report, longest, width):
    page, (number, layer) = visit(report, width), longest

    def marked():
        rows = [row.get_attribute("data-item") for row in find_all(page, "#layer-table .selected")]
        return rows, [bool(find_all(figure, "g.selected > *")) for figure in find_all(page, "figure")]

    over(drawn(find(page, "figure"), str(number))).click().perform()
    assert marked() == ([str(number)], [True] * 6)
    assert layer.name in find(page, "#selection").text
    find(page, "body").send_keys(Keys.ESCAPE)
    assert marked() == ([], [False] * 6) and not find(page, "#selection").is_displayed()
    find(page, f"[data-item='{number}'] button").send_keys(Keys.ENTER)
    assert marked() == ([str(number)], [True] * 6)


@at_each_width
def test_time_zooms_in_all_its_plots(visit, timing, report, width):
    page = visit(report, width)
    timeline = find(page, "figure")

    def window():
        (text,) = {output.text for output in find_all(page, ".zoom output")}
        return [float(number) for number in re.findall(r"[\d.]+", text)]

    start, end = (drawn(timeline, tick) for tick in ("0.2", "0.4"))
    over(start, 0, -60).click_and_hold().move_to_element_with_offset(end, 0, -60).release().perform()
    assert window() == pytest.approx([0.2, 0.4], abs=0.01)
    assert find(timeline, ".fine").is_displayed() and not find(timeline, ".coarse").is_displayed()
    press(page, "Later")
    press(page, "Zoom in")
    assert window() == pytest.approx([0.35, 0.45], abs=0.015)
    press(page, "Show all")
    assert window() == [] and start.is_displayed()

    number, layer = min(enumerate(timing.layers), key=lambda item: item[1].cycles)
    over(find(page, f"[data-item='{number}'] button")).click().perform()
    press(page, "Zoom to it")
    assert window()[0] < layer.start / timing.system.clock_mhz / 1000 < window()[1] < window()[0] + 0.05
    assert f"#{number} {layer.name}" in tip_at(drawn(timeline, str(number)))


@at_each_width
def test_layers_filter_by_what_the_page_calls_them(visit, timing, report, width):
    page, count = visit(report, width), len(timing.layers)
    assert find(page, "input + output").text == f"{count} rows"
    assert filtered(page, "BLOCK1/") == f"2 of {count} rows"
    assert column(find(page, "#layer-table"), "Layer") == ["block1/depthwise", "block1/project"]
    for text in ("#1", "block1/project #2", "...ck1/project", f"{timing.layers[3].cycles:,}"):
        assert filtered(page, text) == f"1 of {count} rows"
    assert filtered(page, "[*") == f"0 of {count} rows"


@at_each_width
def test_the_cpu_and_the_driver_are_stretches_of_their_own(visit, mixed, width):
    page, reason = visit(timing_page(mixed), width), mixed.cpu_operators[0].reason
    assert all(fact in find(page, ".cards").text for fact in ("hypothetical", "Energy"))
    assert all(fact in find(page, ".latency").text for fact in ("CPU 50.00 us", "driver 40.00 us"))
    timeline = find(page, "figure")
    tip = tip_at(drawn(timeline, "GATHER"))
    assert "On the CPU: GATHER" in tip and "10,000 CPU cycles" in tip and reason in tip
    assert "The driver, for job 0\n20.00 us" in tip_at(drawn(timeline, "driver"))
    assert column(find(page, ".cpu"), "Why it is not on the NPU") == [reason]


def brightness(page, element, style):
    colour = page.execute_script("return getComputedStyle(arguments[0])[arguments[1]]", element, style)
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765


@pytest.mark.parametrize(
    ("media", "is_dark"),
    [({}, False), ({"scheme": "dark"}, True), ({"scheme": "dark", "media": "print"}, False)],
)
def test_a_narrow_page_is_whole_in_the_dark_and_on_paper(visit, report, media, is_dark):
    page = visit(report, 640, **media)
    paper = [
        brightness(page, find(page, "main"), "backgroundColor"),
        brightness(page, find(page, "figure path"), "fill"),
    ]
    ink = [
        brightness(page, find(page, "h1"), "color"),
        brightness(page, drawn(find(page, "figure"), "cause"), "fill"),
    ]
    dark, light = (paper, ink) if is_dark else (ink, paper)
    assert max(dark) < 0.2 < 0.8 < min(light)
    whole = "html, figure, .scroll" if "media" in media else "html, figure"
    assert all(
        each.get_property("scrollWidth") <= each.get_property("clientWidth") for each in find_all(page, whole)
    )
    assert find(page, ".zoom button").is_displayed() == ("media" not in media)


@pytest.mark.corpus
def test_a_report_of_many_operations_stays_small(shared):
    timing = npusim.Simulator(
        npusim.load(CORPUS / "source/deeplabv3_mnv2_dm05_513_uint8.tflite", "ethos-u55-128")
    ).time()
    assert len(timing.layers) < 100 < 60_000 < sum(len(layer.operations) for layer in timing.layers)
    assert len(timing_page(timing)) < 3_000_000


def test_names_stay_text(visit, hostile, hostile_names):
    page = visit(timing_page(hostile))
    assert column(page.find_element(By.ID, "layer-table"), "Layer") == [*map(printable, hostile_names)]
    assert page.title == page.find_element(By.TAG_NAME, "h1").text == "<i> on ethos-u55-128"
    assert len(page.find_elements(By.CSS_SELECTOR, "script, img")) == 1
    assert hostile_names[0] in page.find_elements(By.TAG_NAME, "figure")[2].text
    for cell, name in zip(find_all(page, "#layer-table td:nth-child(2)"), hostile_names, strict=True):
        assert printable(name) in tip_at(cell)
        over(cell).click().perform()
        assert printable(name) in find(page, "#selection").text
    press(page, "Zoom to it")
    assert len(find_all(page, "script, img")) == 1


@pytest.fixture(scope="module")
def sweep(hostile):
    vary = {"clock_mhz": [400, 50, 1000], "ext.pulse_on": [0, 320]}
    return npusim.sweep(hostile.program, vary, goals=[f"latency<{2 * hostile.latency_ms}ms"], jobs=1)


def test_the_sweep_report(visit, sweep):
    page = visit(sweep_page(sweep))
    assert "for <i> is ethos-u55-128 (clock_mhz=400" in page.find_element(By.CLASS_NAME, "answer").text
    assert len(page.find_elements(By.CSS_SELECTOR, "figure > svg")) == 1
    front, everything = page.find_elements(By.CLASS_NAME, "points")
    assert column(front, "clock_mhz") == ["400", "1000"]
    assert sort_by(everything, "clock_mhz") == ["1000", "1000", "400", "400", "50", "50"]
    assert sum("never answer" in cell for cell in sort_by(everything, "Latency")[3:]) == 3


@pytest.fixture(scope="module")
def search(example, timing):
    vary = {"npu": ["u55-64", "u55-128", "u55-256"], "optimise": ["Performance", "Size"]}
    goals = [f"cycles<{int(timing.cycles * 1.05)}"]
    return npusim.sweep(
        example,
        vary,
        goals=goals,
        overrides={"clock_mhz": 250},
        vela_flags="--max-block-dependency 3",
        jobs=1,
    )


@at_each_width
def test_a_sweeps_points_tell_what_they_are(visit, search, width):
    page, chosen, miss = visit(sweep_page(search), width), search.choice(), search.cheaper_miss()
    number, facts = search.points.index(chosen) + 1, find(page, ".point").text
    assert "--vela=--max-block-dependency 3" in facts and "--set clock_mhz=250" in facts
    assert f"{1 - chosen.figures.cycles / search.goals[0].limit:.1%} under the limit" in facts
    cheaper = [
        p for p in search.points if (p.npu.macs, p.figures.sram_bytes) < (128, chosen.figures.sram_bytes)
    ]
    assert miss is min(cheaper, key=lambda point: point.figures.cycles)
    assert re.search(rf"nearest cheaper miss\s#{search.points.index(miss) + 1} .*% over the limit", facts)

    label = drawn(find_all(page, "figure")[-1], f"#{number}")
    dot = label, -label.size["width"] // 2 - 7
    assert f"#{number} {chosen.npu} (optimise=" in tip_at(
        *dot
    ) and f"{chosen.figures.cycles:,} cycles" in tip_at(*dot)
    over(*dot).click().perform()
    assert find(page, "#selection code").text == find(page, ".command").text
    assert all(find_all(figure, "g.selected > *") for figure in find_all(page, "figure"))
    assert {row.get_attribute("data-item") for row in find_all(page, "tr.selected")} == {str(number)}
    for text, count in (
        ("ethos-u55-128 (optimise=Size)", 1),
        ("u55-64", 2),
        ("optimise = Size", 3),
        ("#1", 1),
    ):
        assert filtered(page, text) == f"{count} of 6 rows"
    assert find(page, "html").get_property("scrollWidth") <= width


def test_results_show_themselves_in_a_notebook(visit, hostile, sweep):
    text = visit(hostile._repr_html_() + sweep._repr_html_()).find_element(By.TAG_NAME, "body").text
    assert f"{hostile.cycles:,} cycles" in text and "<script>" in text and "The cheapest that meets" in text
