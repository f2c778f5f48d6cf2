from typing import NamedTuple

import pytest

from npusim.cli.app import invoke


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
