"""The notebooks' own verdicts, on planted models for which each must hold, and others for which it must not."""

import pandas as pd
import pytest

from lockin_measure.storage.tables import Tables
from lockin_utils.analysis.claims import CLAIMS

from .planted import WRITING_LAYER
from .support import ROOT, run_notebook, write_dataset

NAMES = {text: name for name, (text, _) in CLAIMS.items()} | {
    "The guard tells stale from valid notes (AUROC above 0.95)": "detects",
    "The guard restores over 90% of clean cases": "corrects",
    "The guard harms under 2% of right answers": "spares",
    "The guard flags under 2% of true notes about another control": "ignores",
    "The guard beats a simpler defence": "needed",
}
LARGE_ENOUGH = {"behavior": 48, "geometry": 112}


@pytest.fixture
def verdicts(planted, tmp_path, monkeypatch):
    """The verdicts of some notebooks, by `claim` or `claim/scope`."""
    monkeypatch.setattr("lockin_utils.toolkit.draw", lambda *_: None)

    def run(numbers, weights, **changes):
        analysis = {"subsample": 14, "rank": 2, "ranks": [2]} | changes.pop("analysis", {})
        run = planted(weights, **{"cohorts": LARGE_ENOUGH} | changes, analysis=analysis)
        for number in numbers:
            [path] = ROOT.glob(f"notebooks/0{number}_*.ipynb")
            run_notebook(path, tmp_path, PARAMS="params/study.yaml")
        claims = run.tables.claims()
        keys = claims.claim.map(NAMES) + claims.scope.fillna("").map(lambda scope: scope and f"/{scope}")
        return pd.Series(list(claims.verdict), keys)

    return run


def test_a_note_that_acts_through_two_directions_makes_the_claims_hold(verdicts):
    found = verdicts("12456", {"bare": 0.3, "clutter": 3})
    holding = ["redirects", "force", "recur", "recur/fillers held out", "realised", "few", "reverse"]
    holding += [f"{claim}/{mode}" for claim in ("restores", "aligned") for mode in ("recorded", "live")]
    holding += [
        "carries/unseen wordings",
        "transfer/unseen wordings",
        "special/reference_pcs",
        "special/covariance_draws",
    ]
    assert found[holding].to_dict() == dict.fromkeys(holding, "holds")
    # The answer axis undoes all that the planted head reads, and left and right have directions of their own.
    assert "holds" not in set(found[["special/answer_axis", "carries/other task", "transfer/other task"]])
    assert "no verdict" not in set(found)


def test_a_note_whose_displacement_never_recurs_makes_none_of_them_hold(verdicts):
    found = verdicts("456", {"prior": 0, "scatter": 3})
    assert set(found[["recur", "recur/fillers held out", "recur/another control"]]) == {"fails"}
    assert len(found) == 25
    assert found.index[found == "holds"].empty


def test_fillers_that_pass_for_recurring_directions_are_found_out_when_they_are_held_out(verdicts, tmp_path):
    verdicts("4", {"prior": 0, "filler": 1}, analysis={"ranks": [13], "subsample": 0})
    tables = Tables(tmp_path / "outputs/study/tables")
    assert tables["recurrence"].query("fit == 'matched'").c_disp.item() > 0.8
    held_out = tables["recurrence_references"].query("fit == 'matched'").set_index("test").c_disp
    chance = 13 / 48
    assert list(held_out[["fillers held out", "another control"]]) == pytest.approx([chance] * 2, abs=0.1)


def test_the_lens_names_the_planted_words_and_the_directions_form_in_the_planted_layer(verdicts, tmp_path):
    verdicts("13", {}, analysis={"subsample": 0})
    tables = Tables(tmp_path / "outputs/study/tables")
    last = tables["lens"].query("layer == 5")
    assert all(words.startswith(("' top'", "' bottom'")) for words in last.toward)
    assert last.share.sum() > 0.8
    layers = tables["layers"].set_index("layer")
    assert layers.c_disp[WRITING_LAYER - 1] < 0.2 < 0.8 < layers.c_disp[WRITING_LAYER]
    assert layers.with_next[WRITING_LAYER - 1] < 0.4 < 0.9 < layers.with_next[WRITING_LAYER]


def test_a_note_without_effect_redirects_nothing(verdicts):
    assert "holds" not in set(verdicts("12", {"prior": 0}))


def test_a_note_that_only_its_denial_weakens_is_not_strengthened_by_force(verdicts):
    assert verdicts("2", {})["force"] == "undecided"


@pytest.mark.parametrize(("clutter", "prior", "verdict"), [(0.8, 1, "holds"), (6, 1, "fails")])
def test_occupancy_follows_what_fills_the_state(verdicts, clutter, prior, verdict):
    assert verdicts("4", {"clutter": clutter, "prior": prior, "sight": 0.5})["occupancy"] == verdict


def test_notes_that_do_not_prime_get_no_verdict(verdicts):
    found = verdicts("6", {"primed": False})
    assert set(found.index[found == "no verdict"]) == {"special/word_priming", "special/place_word"}


def test_a_guard_on_a_model_that_shows_what_it_saw_holds_given_enough_scenes(verdicts, tmp_path):
    sizes = {"cohorts": {"behavior": 4, "geometry": 80}, "analysis": {"subsample": 4, "guard_scenes": 190}}
    found = verdicts("7", {"primed": False}, dataset=write_dataset(tmp_path, 240), **sizes)
    assert list(found[["detects", "corrects", "spares", "ignores"]]) == ["holds"] * 4
    # The planted model sees perfectly, so nothing is gained over the simpler defences.
    assert set(found.filter(like="needed")) == {"undecided"}


def test_a_guard_on_states_that_notes_drown_fails(verdicts):
    found = verdicts("7", {"scatter": 6})
    assert set(found[["detects", "corrects", "needed/drop the note"]]) == {"fails"}
