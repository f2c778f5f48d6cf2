import json
import os
import shutil

import pytest
from selenium import webdriver

import npusim
from examples.tflite_builder import Model
from tests.report.browsing import resize
from tests.support.operators import Operators

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"
)


@pytest.fixture(scope="session")
def timing(example_for):
    return npusim.Simulator(example_for()).time()


@pytest.fixture(scope="session")
def hostile_names():
    return ["<script>throw 1</script>", "=cmd()", "[bold]$\\frac{$ \u202e层", "</td><img src=x>"]


@pytest.fixture(scope="session")
def hostile(hostile_names, tmp_path_factory):
    """The timing of a model whose names would be code in HTML, a spreadsheet, a plot or a terminal."""
    model = Model()
    x = model.input((1, 16, 16, 8))
    for depth, name in enumerate(hostile_names, 1):
        x = model.conv(x, 16 * depth, name=name)
    path = model.save(tmp_path_factory.mktemp("hostile") / "<i>.tflite", x)
    return npusim.Simulator(npusim.load(path, "ethos-u55-128")).time()


@pytest.fixture
def mixed(compile_model, monkeypatch):
    """The timing of two jobs around a GATHER that takes the CPU 50 us, with 20 us of driver before each."""
    monkeypatch.setattr("npusim.timing.latency.cpu_cycles", lambda *_: 10_000)
    model = Operators()
    x = model.conv(model.input((1, 32, 32, 8)), 16, name="before")
    program = compile_model(
        model, model.conv(model.gather(x, model.integers((1, 3), 0, 7), axis=1), 8, name="after")
    )
    changes = {"cpu.clock_mhz": 200, "cpu.driver_cycles": 4000, "energy.mac_pj": 1, "npu.mac_speed": 2}
    return npusim.Simulator(program, program.system(None, None, changes)).time()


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

    def visit(html, width=1280, **media):
        path.write_text(html, "ascii")
        browser.get("about:blank")
        resize(browser, width, **media)
        browser.get_log("performance")
        browser.get(path.as_uri())
        return browser

    yield visit
    assert browser.get_log("browser") == []
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}
