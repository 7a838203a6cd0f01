import pytest

from lockin_app.extras.guard.notes import SILENT, stated_option
from lockin_utils.study import plan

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


def test_the_references_filler_varies_by_scene_and_meets_every_wording_and_answer(planted):
    run = planted(cohorts={"geometry": 4 * 52})
    reference = run.design.query("cohort == 'geometry' and condition == 'irrelevant'").reset_index(drop=True)
    reference = reference.assign(filler=plan.fillers(run))
    assert all(f" {filler}." in note for filler, note in zip(reference.filler, reference.note, strict=True))
    assert reference.groupby("scene").filler.nunique().max() == 1
    counts = reference.groupby(["filler", "wording", "correct"]).size()
    assert (len(counts), counts.nunique()) == (13 * 4 * 2, 1)
    assert {len(filler.split()) for filler in reference.filler} == {len("at the top".split())}


def test_ones_own_fillers_stay_text_and_keep_out_of_step_with_the_wordings(planted):
    run = planted(prompts={"nowhere": ["in {a} view", "on show"]})
    reference = run.design.query("cohort == 'geometry' and condition == 'irrelevant'")
    assert reference.groupby("wording").note.agg(lambda notes: notes.str.contains("in {a} view").mean()).eq(0.5).all()
