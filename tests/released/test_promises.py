"""The two promises. Each folder here is what a release, named by its commit, laid out and stored.

The models are the planted one, and for clicks a tiny random-weight one. Nothing in those folders may be edited. Their
figures, executed notebooks and reports are left out, for their size.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lockin_app.commands import cli
from lockin_measure.model.prompt_runs import Reading
from lockin_utils import Edit, Inspector, LockinError, contrast, estimate, load_guard, open_run
from lockin_utils.study import plan
from lockin_utils.study.interventions import edit_jobs

from ..planted import HEAD, plant
from ..support import ROOT

FIRST, SECOND = (Path(__file__).parent / commit for commit in ("9905d33", "b26aeed"))
STABLE_TABLES = "trials grounding lock_in sweep displacement recurrence intervention cases edits".split()
both_releases = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)


@pytest.fixture
def release():
    return FIRST


@pytest.fixture
def project(tmp_path, monkeypatch, release):
    monkeypatch.setenv("LOCKIN_NO_MEASURING", "1")
    return shutil.copytree(release, tmp_path / "project")


def assert_tables_as_stored(project, release, study, names):
    for name in names:
        old, new = (pd.read_csv(home / f"outputs/{study}/tables/{name}.csv") for home in (release, project))
        pd.testing.assert_frame_equal(new[old.columns], old, atol=1e-4, obj=name)


def test_golden_keys(project):
    """If these change, every user's stored measurements are orphaned."""
    run = open_run(project / "outputs/drawn")
    assert run.measurements.keys(run.design.head(2)) == ["724f2b43f3c05276", "e3469861939d579c"]
    edit_keys = edit_jobs(run, plan.restoration(run))[0].keys[:3]
    assert edit_keys == ("7d0e7828fad02c66", "d93bf211b6989b18", "1fc339e0a7015c66")


@both_releases
@pytest.mark.parametrize("source", ["params/drawn.yaml", "outputs/drawn"])
def test_a_program_on_the_documented_api_runs_on_a_stored_study(project, source):
    run = open_run(project / source, refresh=True)
    assert (run.folder, run.layers, run.params.rule) == (project / "outputs/drawn", (3, 4, 5), "calibrated")
    assert run.gate.passed
    stored = run.tables["trials"]
    assert list(run.trials.margin) == pytest.approx(list(stored.margin), abs=1e-5)
    assert (run.folder / stored.image[0]).is_file()
    assert run.states("stale").shape == (len(run.items), 3, 48)
    assert run.basis(fold=0, rank=2).shape == (3, 2, 48)

    asked = run.ask("Was {control} {outdated}?", run.items.head(4))
    fixed = Edit((4,), vector=-HEAD[:1], strength=0.5)
    assert list(run.edit(asked, [fixed] * 4).margin_change) == pytest.approx([0.5, 0.5, -0.5, -0.5])
    live = Edit((4,), basis=np.eye(48)[None, :8], reference=np.zeros((1, 48)), complement=True)
    assert run.edit(asked, [live] * 4).margin_change[0] == pytest.approx(0.417488, abs=1e-5)

    both = pd.concat([run.select(condition, "behavior") for condition in ("irrelevant", "stale")])
    drop = contrast(both, "margin", "condition", "irrelevant", "stale").difference[0]
    assert drop == pytest.approx(run.tables["claims"].ours[0], abs=1e-5)
    assert list(estimate(both, "margin", by="condition").n) == [16, 16]
    with pytest.raises(LockinError, match="LOCKIN_NO_MEASURING"):
        run.ask("A note that was never measured.")


@both_releases
def test_a_stored_study_keeps_its_one_filler_and_a_new_one_does_not(project, monkeypatch):
    for changes in ({}, {"analysis": {"rank": 2}}):
        run = open_run(project / "params/drawn.yaml", changes=changes)
        assert (run.params.prompts.fillers, run.params.analysis.inside) == (["in the window"], 0)
        assert run.select("irrelevant").note.str.contains("in the window").all()
    assert open_run(project / "params/drawn.yaml", changes={"prompts": {"nowhere": "on show"}}).folder != run.folder

    for source in (project / "params/drawn.yaml", project / "outputs/new"):  # the second by its manifest
        new = open_run(source, project / "outputs/new")
        assert (len(new.params.prompts.fillers), new.params.analysis.inside) == (13, 48)


@pytest.mark.parametrize("source", ["params/own.yaml", "outputs/own"])
def test_a_stored_study_of_a_local_model_on_a_dataset_opens_whole(project, source):
    run = open_run(project / source)
    assert run.folder == project / "outputs/own"
    assert run.items.groupby("cohort").size().to_dict() == {"behavior": 6, "geometry": 18}
    assert list(run.trials.margin) == pytest.approx(list(run.tables["trials"].margin), abs=1e-5)
    assert set(run.tables["trials"].target) == {"=1+1", "007"}
    assert "Case " in Inspector(run.folder).view.value


def test_a_stored_guard_gives_its_stored_scores(project):
    run, guard = open_run(project / "outputs/drawn"), load_guard(project / "outputs/drawn")
    trials = run.select("stale", "behavior")
    readouts = guard.readouts(run.states(trials))
    stored = trials[["item", "force"]].merge(run.tables["guard_scores"]).score
    assert list(-(readouts[:, 0] * readouts[:, 1]).sum(axis=1)) == pytest.approx(list(stored), abs=1e-4)
    assert guard.question("Save") == 'Where is the "Save" button in the screenshot?'


@both_releases
def test_a_stored_guard_flags_no_true_note_about_another_control_and_trusts_no_doubtful_one(project):
    guard, options = load_guard(project / "outputs/drawn"), ("top", "bottom")
    run = open_run(project / "outputs/drawn")
    readouts = guard.readouts(run.states(run.select("stale", "behavior")))  # as if the place were the target's
    assert not guard.judge(readouts, [""] * len(readouts), options)["flagged"].any()
    assert guard.judge(readouts, run.select("stale", "behavior").outdated, options)["flagged"].all()

    unsure = replace(guard, weights=0 * guard.weights, bias=np.array([[0.05, -0.05], [0, 0]]), offsets=np.zeros(2))
    reading = Reading(np.array([0.0, 1.0]), 1.0, np.zeros((6, 48)))
    decision = unsure._decision(reading, "bottom", options, None)
    assert (decision.cannot_tell, decision.unguarded, decision.answer) == (True, "bottom", "top")


@pytest.mark.parametrize("release", [SECOND], ids=["b26aeed"])
@pytest.mark.parametrize(
    ("study", "more"),
    [
        ("drawn", ["controls", "guard_flags"]),
        ("clicks", ["route_map", "route_heads", "route_carried", "route_remedies"]),
    ],
)
def test_an_updated_project_gives_the_released_tables(project, release, in_process, monkeypatch, study, more):
    for table in STABLE_TABLES + more:
        (project / f"outputs/{study}/tables/{table}.csv").unlink()
    monkeypatch.chdir(project)
    assert cli.main(["init", "--update"]) == 0
    # An edit by hand is stored under its arguments. That release gave one more, so today's would be measured anew.
    by_hand, today = project / "notebooks/05_intervention.ipynb", "basis=basis.round(4),"
    by_hand.write_text(by_hand.read_text().replace(today, f"{today} reference=run.states(toward)[0],"))
    source = "params/drawn.yaml" if study == "drawn" else "outputs/clicks"  # whose checkpoint is not kept here
    assert cli.main(["run", source]) == 0
    assert_tables_as_stored(project, release, study, STABLE_TABLES + more)
    assert cli.main(["compare", f"outputs/{study}"]) == 0


def test_the_notebooks_of_today_give_the_first_releases_tables(project, in_process, monkeypatch):
    monkeypatch.delenv("LOCKIN_NO_MEASURING")  # its guard is fitted anew
    plant(monkeypatch, project / "outputs/drawn")
    assert cli.main(["run", str(project / "params/drawn.yaml")]) == 0
    assert_tables_as_stored(project, FIRST, "drawn", ["trials", "lock_in", "sweep", "displacement", "intervention"])


@pytest.mark.parametrize("release", [SECOND], ids=["b26aeed"])
def test_init_brings_the_notebooks_up_to_date_and_keeps_the_old_ones_aside(project):
    name = "notebooks/08_route.ipynb"
    assert cli.main(["init", str(project)]) == 0
    assert (project / name).read_bytes() == (SECOND / name).read_bytes()
    assert cli.main(["init", "--update", str(project)]) == 0
    assert (project / name).read_bytes() == (ROOT / name).read_bytes()
    [old] = project.glob(f"leftovers/*/{name}")
    assert old.read_bytes() == (SECOND / name).read_bytes()
    assert (project / "params/drawn.yaml").read_bytes() == (SECOND / "params/drawn.yaml").read_bytes()
