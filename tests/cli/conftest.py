from typing import NamedTuple

import pytest

from npusim.cli.app import invoke
from npusim.hardware.npu import find_npu
from npusim.host.vela import compile_model
from npusim.timing.pipeline import load_engine


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """`cli("time", model, ...)` runs a command in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def cli(*args) -> Finished:
        with pytest.raises(SystemExit) as end:
            invoke([str(arg) for arg in args])
        return Finished(end.value.code, *capsys.readouterr())

    return cli


@pytest.fixture(scope="session")
def compiled(example, tmp_path_factory):
    """The example network as Vela writes it for ethos-u55-128, beside its debug database."""
    build = compile_model(example.read_bytes(), find_npu("ethos-u55-128"))
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "example_debug.xml").write_bytes(build.database)
    (folder / "example_vela.tflite").write_bytes(build.model)
    return folder / "example_vela.tflite"


@pytest.fixture(scope="session", autouse=True)
def _engine():
    """So that no command says that it is compiling it."""
    load_engine()
