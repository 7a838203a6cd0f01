"""The two promises. `project/` is what release 0.1.0 (commit 9905d33) laid out and stored, for the planted model.

Nothing in that folder may be edited. Its figures, executed notebooks and reports are left out, for their size.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lockin_utils import Edit, Inspector, LockinError, contrast, estimate, load_guard, open_run
from lockin_utils.commands import cli

from ..planted import HEAD

RELEASED = Path(__file__).parent / "project"
STABLE_TABLES = "trials grounding lock_in sweep displacement recurrence intervention cases edits controls guard".split()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCKIN_NO_MEASURING", "1")
    return shutil.copytree(RELEASED, tmp_path / "project")


def test_golden_keys(project):
    """If these change, every user's stored measurements are orphaned."""
    from lockin_utils.interventions import edit_jobs

    from lockin_utils import plan

    run = open_run(project / "outputs/drawn")
    assert run.meter.keys(run.design.head(2)) == ["724f2b43f3c05276", "e3469861939d579c"]
    edit_keys = edit_jobs(run, plan.restoration(run))[0].keys[:3]
    assert edit_keys == ("7d0e7828fad02c66", "d93bf211b6989b18", "1fc339e0a7015c66")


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


def test_the_released_notebooks_give_the_released_tables(project, in_process, monkeypatch):
    folder = project / "outputs/drawn"
    shutil.rmtree(folder / "tables")
    assert cli.main(["run", str(project / "params/drawn.yaml")]) == 0
    for name in STABLE_TABLES:
        old, new = (pd.read_csv(home / f"outputs/drawn/tables/{name}.csv") for home in (RELEASED, project))
        pd.testing.assert_frame_equal(new[old.columns], old, atol=1e-4, obj=name)
    monkeypatch.chdir(project)
    assert cli.main(["compare", str(folder)]) == 0
