import json
from pathlib import Path

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Model, Quantisation
from tests.support.operators import Operators

SHAPE = (1, 96, 96, 3)


@pytest.fixture(scope="module")
def infer(example_for):
    simulator = npusim.Simulator(example_for())
    return lambda x: simulator.run([x])[0]


def images(*shape):
    return np.random.default_rng(1).integers(-128, 128, shape, np.int8)


def test_random_inputs_are_seeded_and_it_says_so(cli, compiled, example_for, infer):
    status, out, _ = cli("run", compiled, "--seed", 7, "-o", "out.npz", "--json", "out.json")
    assert status == 0 and "random, from seed 7" in out
    assert max(map(len, out.splitlines())) <= 100
    expected = infer(*npusim.random_inputs(example_for(), 7))
    np.testing.assert_array_equal(np.load("out.npz")["output_0"], expected, strict=True)
    assert " ".join(map(str, expected[0])) in out
    assert json.loads(Path("out.json").read_text())["run"]["seed"] == 7


def test_every_spelling_of_an_input_gives_one_result(cli, compiled, infer):
    x = images(*SHAPE)
    np.save("plain.npy", x)
    np.save("Fortran é.npy", np.asfortranarray(x))
    np.save("unbatched.npy", x[0])
    x.tofile("RAW.BIN")
    runs = []
    for name in ("plain.npy", "Fortran é.npy", "unbatched.npy", "RAW.BIN"):
        assert cli("run", compiled, "-i", name, "-o", "out", "--json", "out.json").status == 0
        np.testing.assert_array_equal(np.load("out")["output_0"], infer(x), strict=True)
        runs.append(json.loads(Path("out.json").read_text())["run"])
    assert runs == [runs[0]] * 4 and runs[0]["seed"] is None


@pytest.mark.parametrize("shape", [(3, *SHAPE), (3, *SHAPE[1:]), (1, *SHAPE)])
def test_a_data_set(cli, compiled, infer, shape):
    np.save("set.npy", samples := images(*shape))
    status, out, _ = cli("run", compiled, "-i", "set.npy", "-o", "out.npz")
    assert status == 0 and f"a data set of {shape[0]} sample" in out
    np.testing.assert_array_equal(np.load("out.npz")["output_0"], [*map(infer, samples)], strict=True)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("x.npy", lambda p: np.save(p, np.zeros(SHAPE, np.float32)), "must be int8, not float32"),
        ("x.npy", lambda p: np.save(p, images(1, 3, 96, 96)), "must have shape"),
        ("x.npy", lambda p: np.save(p, np.array([{}]), allow_pickle=True), "not a whole .npy"),
        (
            "x.npy",
            lambda p: (np.save(p, images(*SHAPE)), p.write_bytes(p.read_bytes()[:-1])),
            "not a whole .npy",
        ),
        ("x.npy", lambda p: p.write_text("text"), "not a whole .npy"),
        ("x.npy", lambda p: None, "cannot read x.npy"),
        ("x.bin", np.zeros(SHAPE, np.float32).tofile, "has 110,592 bytes, but input 'image'"),
        ("x.txt", Path.touch, "a .npy file or a raw .bin"),
    ],
)
def test_a_bad_input_gives_one_message_and_no_file(cli, compiled, name, write, message):
    write(Path(name))
    status, out, err = cli("run", compiled, "-i", name, "-o", "out.npz", "--json", "out.json")
    assert (status, out) == (2, "") and message in err and err.count("\n") == 1
    assert {path.name for path in Path().iterdir()} <= {name}


def test_the_wrong_number_of_inputs(cli, compiled):
    status, _, err = cli("run", compiled, "-i", "a.npy", "-i", "b.npy")
    assert status == 2 and "-i gave 2 files" in err


def test_no_output_replaces_an_input(cli, compiled):
    np.save("x.npy", images(*SHAPE))
    Path("link").symlink_to("x.npy")
    before = Path("x.npy").read_bytes()
    for arguments in (("-o", "link"), ("--json", compiled)):
        status, _, err = cli("run", compiled, "-i", "x.npy", *arguments)
        assert status == 2 and "is an input" in err
    assert Path("x.npy").read_bytes() == before


def test_a_failed_write_leaves_none_of_the_files(cli, compiled, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    status, _, err = cli("run", compiled, "-o", "out.npz", "--json", "out.json")
    assert status == 2 and "cannot write out.json: No space left" in err
    assert not list(Path().iterdir())


def test_cpu_operators_with_no_cost_are_marked_untimed(cli):
    model = Model()
    x = model.conv(model.input((1, 4, 4, 4)), 4)
    model.save("mixed.tflite", model.operator("DEQUANTIZE", [x], x.sample, to=Quantisation("float32")))
    status, out, _ = cli(
        "run", "mixed.tflite", "--npu", "ethos-u55-128", "--json", "out.json", "--set", "cpu.core=other"
    )
    assert status == 0 and "no cost for 1 CPU operator (DEQUANTIZE)" in out and "at least" in out
    assert json.loads(Path("out.json").read_text())["untimed"][0]["operator"] == "DEQUANTIZE"


def test_a_bare_payload_asks_for_what_it_lacks(cli, example_for):
    (stream,) = example_for().streams
    Path("commands.bin").write_bytes(stream.payload)
    Path("weights.bin").write_bytes(stream.regions[0].buffer.content)
    status, _, err = cli("run", "commands.bin")
    assert status == 2 and "--region" in err
    place = f"1:{stream.inputs[0].offset}:1x96x96x3"
    status, out, _ = cli("run", "commands.bin", "--region", "0=weights.bin", "--input-at", place)
    assert status == 0 and "Give --output-at" in out


def test_the_output_has_the_format_of_its_name(cli, compiled):
    for name in ("out.npz", "out.npy", "out.bin"):
        assert cli("run", compiled, "-o", name).status == 0
    expected = np.load("out.npz")["output_0"]
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)
    assert Path("out.bin").read_bytes() == expected.tobytes()


@pytest.mark.parametrize(
    "arguments", ["-o out.csv", "-o -", "--json out.csv", "--report out.pdf", "--csv out.xlsx"]
)
def test_a_name_that_promises_another_format_is_refused(cli, compiled, arguments):
    assert cli("run", compiled, *arguments.split()).status == 2
    assert not list(Path().iterdir())


def test_two_outputs_do_not_go_into_one_array(cli, tmp_path):
    model = Model()
    x = model.input((1, 4, 4, 8))
    path = model.save(tmp_path / "two.tflite", model.conv(x, 8), model.conv(x, 4))
    status, _, err = cli("run", path, "--npu", "U55-128", "-o", "out.npy")
    assert status == 2 and "has 2 outputs; use .npz" in err


def test_a_dash_is_standard_output_and_the_text_makes_way(cli, compiled):
    status, out, err = cli("time", compiled, "--json", "-")
    assert status == 0 and f"{json.loads(out)['cycles']:,}" in err
    assert not list(Path().iterdir())


def test_a_data_set_says_that_state_carries_over(cli, tmp_path):
    model = Operators()
    path = model.save(tmp_path / "lstm.tflite", model.lstm(model.input((1, 2, 8)), 8))
    np.save("samples.npy", images(3, 1, 2, 8))
    assert "state carried over" in " ".join(
        cli("run", path, "--npu", "u55-128", "-i", "samples.npy").out.split()
    )


def test_a_run_says_when_litert_stands_in_for_tflite_micro(cli, tmp_path):
    model = Model()
    path = model.save(tmp_path / "old.tflite", model.conv(model.input((1, 4, 4, 8), "uint8"), 8))
    cli("run", path, "--npu", "u55-128", "--vela=--ignore-ops CONV_2D", "--json", "out.json")
    assumed = json.loads(Path("out.json").read_text())["assumed"]
    assert "LiteRT's reference kernels for CONV_2D" in " ".join(assumed)
