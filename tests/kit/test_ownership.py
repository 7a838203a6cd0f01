import pytest

from lockin_kit.errors import LockinError
from lockin_kit.files import write_atomic
from lockin_kit.ownership import write_own


def test_a_command_replaces_its_own_file(tmp_path):
    write_own(tmp_path / "page.html", "first")
    write_own(tmp_path / "page.html", "second")
    assert (tmp_path / "page.html").read_text() == "second"


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_foreign_or_edited_file_is_refused(tmp_path, was_ours):
    path = tmp_path / "page.html"
    if was_ours:
        write_own(path, "first")
    path.write_text("mine")
    with pytest.raises(LockinError, match=r"page\.html exists"):
        write_own(path, "second")
    assert path.read_text() == "mine"


@pytest.mark.parametrize("writes_before_the_kill", [0, 1, 2])
def test_a_file_is_ours_at_whatever_moment_a_kill_comes(tmp_path, monkeypatch, writes_before_the_kill):
    path, left = tmp_path / "items.csv", iter(range(writes_before_the_kill))
    write_own(path, "first")

    def write_or_die(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write_atomic(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lockin_kit.ownership.write_atomic", write_or_die)
        write_own(path, "second")
    write_own(path, "third")
    assert path.read_text() == "third"
    path.write_text("second")  # by the user, this time
    with pytest.raises(LockinError, match="exists"):
        write_own(path, "fourth")
