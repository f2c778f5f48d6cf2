"""The pages, in a real browser."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import npusim
from npusim.report.pages import sweep_page, timing_page
from npusim.report.text import printable

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"
)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.arguments.extend(FLAGS.split())
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # it will not start as root otherwise
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page. It must log nothing and ask for nothing, then or while it is used."""
    path = tmp_path / "page.html"

    def visit(html):
        path.write_text(html, "ascii")
        browser.get("about:blank")
        browser.get_log("performance")
        browser.get(path.as_uri())
        return browser

    yield visit
    assert browser.get_log("browser") == []
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}


def column(table, name):
    """What the rows that are showing have under a heading."""
    script = """const [table, name] = arguments;
        const index = [...table.tHead.rows[0].cells].findIndex(cell => cell.textContent === name);
        const rows = [...table.tBodies[0].rows].filter(row => !row.hidden);
        return rows.map(row => row.cells[index].textContent);"""
    return table.parent.execute_script(script, table, name)


def sort_by(table, name):
    table.find_element(By.XPATH, f".//button[.='{name}']").click()
    return column(table, name)


def test_the_report(visit, timing):
    page = visit(timing_page(timing))
    opening = page.find_element(By.TAG_NAME, "main").text.partition("What would help")[0]
    for fact in (f"{timing.cycles:,} cycles", "KiB", "held back most by", "evaluation kit", "median error"):
        assert fact in opening
    assert [plot.size["height"] > 200 for plot in page.find_elements(By.CSS_SELECTOR, "figure svg")] == [
        True
    ] * 6

    table = page.find_element(By.ID, "layer-table")
    rising = [f"{cycles:,}" for cycles in sorted(layer.cycles for layer in timing.layers)]
    assert sort_by(table, "Cycles") == rising[::-1]
    assert sort_by(table, "Cycles") == rising
    assert sort_by(table, "Layer") == sorted(layer.name for layer in timing.layers)
    page.find_element(By.TAG_NAME, "input").send_keys("BLOCK1/")
    assert column(table, "Layer") == ["block1/depthwise", "block1/project"]


def test_names_stay_text(visit, hostile, hostile_names):
    page = visit(timing_page(hostile))
    assert column(page.find_element(By.ID, "layer-table"), "Layer") == [*map(printable, hostile_names)]
    assert page.title == page.find_element(By.TAG_NAME, "h1").text == "<i> on ethos-u55-128"
    assert len(page.find_elements(By.CSS_SELECTOR, "script, img")) == 1
    assert hostile_names[0] in page.find_elements(By.TAG_NAME, "figure")[2].text


@pytest.fixture(scope="module")
def sweep(hostile):
    vary = {"clock_mhz": [400, 50, 1000], "ext.pulse_on": [0, 320]}
    return npusim.sweep(hostile.program, vary, goals=[f"latency<{2 * hostile.latency_ms}ms"], jobs=1)


def test_the_sweep_report(visit, sweep):
    page = visit(sweep_page(sweep))
    assert "for <i> is ethos-u55-128 (clock_mhz=400" in page.find_element(By.CLASS_NAME, "answer").text
    assert len(page.find_elements(By.CSS_SELECTOR, "figure svg")) == 1
    front, everything = page.find_elements(By.CLASS_NAME, "points")
    assert column(front, "clock_mhz") == ["400", "1000"]
    assert sort_by(everything, "clock_mhz") == ["1000", "1000", "400", "400", "50", "50"]
    assert sum("never answer" in cell for cell in sort_by(everything, "Latency")[3:]) == 3


def test_results_show_themselves_in_a_notebook(visit, hostile, sweep):
    text = visit(hostile._repr_html_() + sweep._repr_html_()).find_element(By.TAG_NAME, "body").text
    assert f"{hostile.cycles:,} cycles" in text and "<script>" in text and "The cheapest that meets" in text
