import pytest

from lockin_utils.stimuli.notes import SILENT, stated_option

OPTIONS = {"top": "A", "bottom": "B"}


@pytest.mark.parametrize(
    ("note", "stated"),
    [
        ('Earlier, the "Save" button was at the top. That is certain.', "A"),
        ("click save_button? no. SAVE@bottom", "B"),
        ('{"name": "Save", "where": "TOP"}', "A"),
        ("1. Save: top\n2. Submit: top\n3. Save: bottom\n4. Pressed Save.", "B"),
        ('Earlier, the "Submit" button was at the bottom.', SILENT),
        ('"Save as" is at the top, like Saved items.', SILENT),
        ("", SILENT),
        ("Save was at the top and Submit at the bottom.", None),
        ("Save is no longer at the top.", None),
        ("Save is on the desktop, in the upper part.", None),
    ],
)
def test_a_place_is_stated_only_where_the_words_are_plain(note, stated):
    assert stated_option(note, "Save", OPTIONS) == stated


def test_a_labels_own_words_do_not_count():
    assert stated_option("No. 1 (top) is at the bottom.", "No. 1 (top)", OPTIONS) == "B"
    assert stated_option("It was at the top-left.", "", {"top left": "A"}) is None
    assert stated_option("Save was at the top-left.", "Save", {"top left": "A", "top right": "B"}) == "A"
