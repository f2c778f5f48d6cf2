"""`npusim boot` and the FVP shims, as people and scripts call them."""

import json
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

import npusim
from examples.build_firmware import SOURCES, build
from npusim.firmware.fvp import FVPS, parse
from npusim.firmware.image import read_image
from npusim.firmware.platform import choose_platform
from npusim.firmware.shims import write_shims
from npusim.hardware.board import BOARDS
from tests.cli.conftest import cli  # noqa: F401

NPUSIM = Path(sys.executable).with_name("npusim")
U55 = "FVP_Corstone_SSE-300_Ethos-U55"
DOUBLER = """int main(void) {
    WORD(0x93000000) = 2 * WORD(0x92000000); print("macs", 1 << (NPU(CONFIG) & 15)); return 3; }"""


def test_data_goes_in_and_dumps_come_out(cli, firmware):  # noqa: F811
    Path("in@1.bin").write_bytes(b"\x15\0\0\0")
    done = cli("boot", firmware(DOUBLER), "--data", "in@1.bin@0x92000000", "--dump", "out.bin@0x9300_0000,4")
    assert (done.status, done.out, Path("out.bin").read_bytes()) == (3, "macs 128\n", b"\x2a\0\0\0")
    assert "ethos-u55-128, the usual one" in done.err and "exited with status 3" in done.err


def test_reports_cover_the_whole_run(cli, firmware, network):  # noqa: F811
    net = network()
    image = firmware(
        r"""NOINLINE void between(void) __asm("\"<b>\"");
        NOINLINE void between(void) { ASM(".rept 300; nop; .endr"); }
        int main(void) {
            npu_reset();
            for (int run = 0; run < 2; run++) { start(); while (NPU(STATUS) & RUNNING) {} between(); }
            print("<script>", 0);
            return 0;
        }""",
        program=net.program,
    )
    done = cli("boot", image, "--json", "-", "--report", "r.html", "--trace", "t.json", "--mark", "<b>")
    result = json.loads(done.out)
    assert (done.status, result["cycles"], result["output"]) == (0, 2 * net.cycles, "<script> 0\n")
    assert [(job["cycles"], job["stream"]) for job in result["jobs"]] == [(net.cycles, 0)] * 2
    assert sum(layer["cycles"] for layer in result["streams"][0]["layers"]) == net.cycles
    phases = [{f["function"]: f["instructions"] for f in phase["functions"]} for phase in result["phases"]]
    assert [phase.get("<b>") for phase in phases] == [None, 301, 301]
    assert [call["instructions"] for call in result["calls"]] == [301, 301]

    page = Path("r.html").read_text()
    assert "&lt;b&gt;" in page and "&lt;script&gt; 0" in page and f"{net.cycles:,}" in page
    slices = [event for event in json.loads(Path("t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    first, _ = (event for event in slices if event["cat"] == "NPU jobs")
    layers = [event for event in slices if event["cat"] == "layers"]
    assert layers[0]["ts"] == pytest.approx(first["ts"], abs=0.002)
    assert layers[-1]["ts"] + layers[-1]["dur"] == pytest.approx(first["ts"] + first["dur"], abs=0.005)


@pytest.mark.parametrize(
    ("board", "npu"),
    [("corstone-300", "ethos-u65-256"), ("corstone-310", "ethos-u55-128"), ("corstone-320", "ethos-u85-256")],
)
@pytest.mark.usefixtures("firmware")
def test_the_image_tells_its_board_and_npu(network, tmp_path, board, npu):
    image = read_image(build(SOURCES / "infer.c", tmp_path / "a.elf", board, network(npu).program))
    platform = choose_platform(image, [], None, None)
    assert (platform.board.name, platform.npu.name, len(platform.assumed)) == (board, npu, 2)
    assert choose_platform(image, [], board, npu).assumed == ()


def test_an_image_without_symbols_or_sections_boots(firmware, network, tmp_path):
    code = """volatile int done; void npu_handler(void) { NPU(CMD) = CLEAR_IRQ; done = 1; }
    int main(void) { npu_reset(); npu_enable_interrupt(); start();
        while (!done) ASM("wfe"); return output(); }"""
    data = bytearray(firmware(code, program=network().program).read_bytes())
    data[32:36], data[48:52] = bytes(4), bytes(4)  # where its sections are, and how many
    (tmp_path / "bare").write_bytes(data)
    result = npusim.boot(tmp_path / "bare", profile=True)
    assert (result.status, result.npu_cycles) == (0, network().cycles) and result.instructions < 1000
    assert list(map(str, result.functions)) == ["(no symbol)"]


def patched(data, offset, form, value):
    return data[:offset] + struct.pack(form, value) + data[offset + struct.calcsize(form) :]


def test_bad_input_is_refused_before_qemu_starts(cli, firmware, example, monkeypatch):  # noqa: F811
    image = firmware(DOUBLER)
    good = image.read_bytes()
    files = {
        "x86": patched(good, 18, "<H", 3),
        "object": patched(good, 16, "<H", 1),
        "cut": good[:5000],
        "headless": patched(good, 52, "<I", 0),  # the segment with the vector table
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    big = firmware("char big[3 << 20]; int main(void) { return big[0]; }")
    monkeypatch.setenv("NPUSIM_QEMU", "absent-qemu")
    cases = {
        "not an ELF file": [example],
        "not for an Arm Cortex-M": ["x86"],
        "not a linked program": ["object"],
        "cut short or damaged": ["cut"],
        "no vector table": ["headless"],
        "cannot read absent": ["absent"],
        "past the end of corstone-300's sram": [big, "--board", "SSE_300"],
        "unknown board": [image, "--board", "corstone-1"],
        "corstone-300 cannot have ethos-u85-256": [image, "--board", "corstone-300", "--npu", "u85-256"],
        "--data takes FILE@ADDRESS": [image, "--data", "cut"],
        "where corstone-300 has no memory": [image, "--data", "cut@0xF000000"],
        "--dump takes FILE@ADDRESS,SIZE": [image, "--dump", "out@0x0"],
        "a dump of 1,048,576 bytes": [image, "--dump", "out@0,1M"],
        "is an input": [image, "--dump", f"{image}@0,4"],
        "no folder absent": [image, "--semihosting", "absent"],
        "above 0": [image, "--time-limit", "nan"],
        "apt-get install qemu-system-arm": [image],
    }
    for words, arguments in cases.items():
        done = cli("boot", *arguments)
        assert (done.status, done.out) == (2, "") and words in done.err


def test_a_qemu_that_does_not_fit_is_named(firmware, tmp_path, monkeypatch):
    script = tmp_path / "qemu"
    script.write_text("#!/bin/sh\necho no such machine >&2\n")
    script.chmod(0o755)
    images = {board: firmware(DOUBLER, board) for board in ("corstone-300", "corstone-320")}
    monkeypatch.setenv("NPUSIM_QEMU", str(script))
    with pytest.raises(npusim.HostError, match=r"QEMU did not start.*no such machine"):
        npusim.boot(images["corstone-300"])
    with pytest.raises(npusim.HostError, match="needs RAM where QEMU has none"):
        npusim.boot(images["corstone-320"], "corstone-320")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_qemu_opens_no_port_and_ends_with_npusim(firmware, how):
    image = firmware('int main(void) { print("spinning", 1); for (;;) ASM("nop"); }')
    with subprocess.Popen([NPUSIM, "boot", image], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"spinning 1\n"
            (child,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            files = {str(path.readlink()) for path in Path(f"/proc/{child}/fd").iterdir()}
            pairs = {
                f"socket:[{line.split()[6]}]" for line in Path("/proc/net/unix").read_text().splitlines()
            }
            sockets = {file for file in files if file.startswith("socket:")}
            assert len(sockets) == 3 and sockets <= pairs
        finally:
            process.send_signal(how)
        assert b"Traceback" not in process.stderr.read()
    deadline = time.monotonic() + 30
    while is_alive(child):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def fvp(tmp_path):
    write_shims(tmp_path / "shims")

    def fvp(name, *arguments):
        command = [tmp_path / "shims" / "bin" / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return fvp


def test_a_shim_boots_a_real_image(fvp, firmware, tmp_path):
    (tmp_path / "in.bin").write_bytes(b"\x15\0\0\0")
    settings = "# Parameters:\r\nmps4_board.uart0.out_file=uart.log  # (string)\r\n"
    settings += "vis_hdlcd.disable_visualisation=1\r\n"
    (tmp_path / "fvp.txt").write_text(settings, "utf-8-sig")
    done = fvp(
        "FVP_Corstone_SSE-320",
        *("-a", f"cpu0={firmware(DOUBLER, 'corstone-320')}", "-f", "fvp.txt", "--stat", "--timelimit", "50"),
        *("-C", "mps4_board.subsystem.ethosu.num_macs=1024", "-C", "mps4_board.uart0.shutdown_on_eot=1"),
        *("--data", "in.bin@0x92000000", "--dump", "mps4_board.subsystem.cpu0=out.bin@Memory:0x93000000,4"),
    )
    assert (done.returncode, done.stdout) == (3, "") and "instructions" in done.stderr
    assert (tmp_path / "uart.log").read_text() == "macs 1024\n"
    assert (tmp_path / "out.bin").read_bytes() == b"\x2a\0\0\0"


def test_a_shim_ends_as_the_fvp_does_unless_there_is_a_fault(fvp, firmware):
    spins = firmware('int main(void) { WORD(0x11100000) = 1; put(4); put(65); for (;;) ASM("nop"); }')
    done = fvp(U55, spins, "--simlimit", "0.01", "-C", "mps3_board.FPGA_SRAM_SIZE=2")
    assert (done.returncode, done.stdout) == (0, "\x04A")
    done = fvp(U55, spins, "--simlimit", "0.01")
    assert done.returncode == 1 and "accessed 0x11100000" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-C", "cpu0.CFGDTCMSZ=15"], "cpu0.CFGDTCMSZ"),
        (["-C", "ethosu.extra_args='--fast --other'"], "--other"),
        (["-C", "ethosu.num_macs=many"], "must be a number"),
        (["--plugin=GDBRemoteConnection.so"], "--plugin"),
        (["-I"], "-I"),
        (["-a", "second.elf"], "one image"),
    ],
)
def test_a_shim_refuses_by_name_what_it_does_not_have(arguments, words):
    with pytest.raises(npusim.UsageError, match=words):
        parse(U55, ["-a", "image.elf", *arguments], "")


def test_each_fvp_has_its_board():
    for name, fvp in FVPS.items():
        assert parse(name, ["image.elf"], "").npu in BOARDS[fvp.board].npus and fvp.board[-3:] in name
