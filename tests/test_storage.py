"""Does a result land where the user pointed, whole or not at all?"""

import sys

import pytest

from npusim.storage import replacing


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "result.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"result.json": "old"}


def test_a_link_is_written_through(tmp_path):
    (link := tmp_path / "latest.json").symlink_to(tmp_path / "result")
    with replacing(link) as draft:
        assert draft.suffix == ".json"
        draft.write_text("new")
    assert link.is_symlink()
    assert (tmp_path / "result").read_text() == "new"


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX modes")
def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "private.json").touch(0o600)
    with replacing(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
