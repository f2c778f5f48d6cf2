"""Does a result land where the user pointed, whole or not at all?"""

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
