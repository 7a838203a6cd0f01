import pytest

from lockin_kit.errors import LockinError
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
