"""One study, one set of settings: nothing that is tried on a finished study changes it, or mixes with it."""

import json
import os
import shutil
from pathlib import Path

import nbformat
import pytest
from PIL import Image

from lockin_app.commands import cli
from lockin_app.pipeline import batch
from lockin_kit import files
from lockin_measure.jobs.measurements import FORBID
from lockin_measure.storage.manifest import stored_settings
from lockin_measure.storage.tables import Tables
from lockin_utils import LockinError, open_run
from lockin_utils.analysis import geometry
from lockin_utils.study import comparing

from ..support import ROOT, run_notebook, snapshot, write_dataset, write_params

pytestmark = pytest.mark.usefixtures("no_figures")

RELEASED = ROOT / "tests/released/9905d33"
BEHAVIOR_ALONE = {"cohorts": {"geometry": 0}}


def test_another_rank_goes_to_a_variant_by_every_route(finished, tmp_path, capsys, monkeypatch):
    folder, _ = finished()
    before = snapshot(folder)
    stored = run_notebook(folder / "notebooks/05_intervention.ipynb", CHANGES={"analysis": {"rank": 2}})["run"]
    [variant] = folder.glob("variants/rank-2-*")
    assert f"results go to ../variants/{variant.name}" in capsys.readouterr().err
    assert len(Tables(variant / "tables")["angles"]) == stored.params.analysis.rank == 2
    assert not (variant / "measurements").exists()

    monkeypatch.setenv(FORBID, "1")
    params = write_params(tmp_path, analysis={"rank": 2})
    assert run_notebook(ROOT / "notebooks/03_geometry.ipynb", tmp_path, PARAMS=str(params))["run"].folder == variant
    assert cli.main(["run", str(variant)]) == 0
    assert snapshot(folder) == before
    assert "analysis.rank (4 in study, 2 in rank-2" in comparing.unlike_settings(
        comparing.name_studies([folder, variant])
    )
    assert cli.main(["compare", str(folder), str(variant), "--out", str(tmp_path / "both")]) == 0
    assert "unlike settings" in capsys.readouterr().err
    assert set(Tables(tmp_path / "both/tables")["claims"].query("run == 'all'").verdict) == {"no verdict"}

    with pytest.raises(LockinError, match=r"change analysis\.rank"):
        geometry.overlap(open_run(folder).basis(), stored.basis())
    assert snapshot(folder) == before


@pytest.mark.slow
def test_run_all_with_nothing_changed_changes_no_byte(finished, monkeypatch):
    folder, _ = finished(analysis={"subsample": 2})
    before = snapshot(folder)
    monkeypatch.setattr("lockin_app.extras.guard.readouts.scipy.linalg.solve", _rounding_otherwise())
    for path in sorted(folder.glob("notebooks/0[157]*.ipynb")):
        run_notebook(path)
    assert snapshot(folder) == before
    assert not (folder / "variants").exists()


def _rounding_otherwise():
    from scipy.linalg import solve

    return lambda *args, **settings: solve(*args, **settings) * (1 + 1e-14)


def test_an_edited_cell_cannot_change_a_finished_table(finished, capsys):
    folder, _ = finished(**BEHAVIOR_ALONE)
    before, run = snapshot(folder), open_run(folder)
    run.tables.save("grounding", run.tables["grounding"])
    assert run.folder == folder
    run.tables.save("lock_in", run.tables["lock_in"].assign(locked=0.123))
    assert "results go to" in capsys.readouterr().err
    assert (run.folder.parent, run.tables.names()) == (folder / "variants", ["grounding", "lock_in"])
    assert snapshot(folder) == before


def test_a_stored_notebook_has_one_params_cell_and_it_counts(finished, tmp_path):
    folder, _ = finished(**BEHAVIOR_ALONE)
    before, path = snapshot(folder), folder / "notebooks/02_prior_force_sweep.ipynb"
    [cell] = [cell for cell in nbformat.read(path, 4).cells if "PARAMS =" in cell.source]
    assert 'PARAMS = ".."' in cell.source
    other = write_params(tmp_path, "other", model={"name": "planted/other"}, **BEHAVIOR_ALONE)
    assert run_notebook(path, PARAMS=str(other))["run"].folder == tmp_path / "outputs/other"
    assert run_notebook(path, PARAMS=str(other), OUT="..")["run"].folder.parent.name == "variants"
    assert snapshot(folder) == before


def test_a_run_keeps_the_settings_that_it_started_with(finished, tmp_path, monkeypatch):
    execute = batch.execute

    def execute_while_editing(*arguments):
        write_params(tmp_path, cohorts={"behavior": 8, "geometry": 0})
        return execute(*arguments)

    monkeypatch.setattr(batch, "execute", execute_while_editing)
    folder, _ = finished(**BEHAVIOR_ALONE)
    assert stored_settings(folder).params.cohorts.behavior == Tables(folder / "tables")["sweep"].n.max() == 16


@pytest.mark.parametrize("change", [{"rule": "calibrated"}, {"model": {"dtype": "bfloat16"}}])
def test_measuring_leaves_the_study_and_running_replaces_it_whole(finished, tmp_path, change):
    folder, _ = finished(**BEHAVIOR_ALONE)
    run = open_run(folder)
    run.tables.save("mine", run.trials.head(1))
    finished(**BEHAVIOR_ALONE)
    before = snapshot(folder)
    assert folder / "tables/mine.csv" in before
    assert cli.main(["measure", str(write_params(tmp_path, **BEHAVIOR_ALONE, **change))]) == 0
    assert snapshot(folder) == before

    _, said = finished(**BEHAVIOR_ALONE, **change)
    assert stored_settings(folder).params == open_run(tmp_path / "params/study.yaml").settings.params
    assert not list(folder.glob("variants/*"))
    assert [path.name for path in folder.glob("leftovers/*/*/*")] == ["mine.csv"]
    assert "leftovers" in said
    replaced = snapshot(folder)
    run.tables.save("sweep", run.trials.head(1))  # the run that was opened before
    assert snapshot(folder) == replaced


def test_a_failed_run_leaves_the_old_study_and_a_cut_publication_is_completed(finished, tmp_path, monkeypatch):
    folder, _ = finished(**BEHAVIOR_ALONE)
    before, params = (
        snapshot(folder),
        write_params(tmp_path, rule="calibrated", cohorts={"behavior": 20, "geometry": 0}),
    )
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("lockin_app.pipeline.studies.write_report", lambda _folder: 1 / 0)
        cli.main(["run", str(params)])
    assert snapshot(folder) == before

    replace = Path.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Path, "replace", lambda path, to: 1 / 0 if to.match("study/tables/cases.csv") else replace(path, to)
        )
        cli.main(["run", str(params)])
    run = open_run(folder)
    assert (run.folder, run.params.rule, len(run.items), len(run.tables["cases"])) == (folder, "calibrated", 20, 20)
    assert "calibrated rule" in (folder / "report.html").read_text()


def test_an_overwritten_screenshot_is_noticed_and_its_copy_goes(finished, tmp_path):
    settings = {"dataset": write_dataset(tmp_path, 6), **BEHAVIOR_ALONE}
    folder, _ = finished(**settings)
    old, before = (tmp_path / "0.png").read_bytes(), snapshot(folder)
    Image.new("RGB", (60, 40), "red").save(tmp_path / "0.png")
    run = open_run(tmp_path / "params/study.yaml")
    assert run.folder.name.startswith("screenshots-")
    assert len(run.measurements.pending(run.state_jobs())) == 2 * 10
    assert open_run(folder).folder == folder
    assert snapshot(folder) == before
    finished(**settings)
    assert old not in [path.read_bytes() for path in folder.rglob("*.png")]


def test_a_released_study_notices_an_overwritten_screenshot_and_a_changed_checkpoint(tmp_path):
    project = shutil.copytree(RELEASED, tmp_path / "project")
    params = project / "params/own.yaml"
    assert open_run(params).measurements.known
    (project / "checkpoint/templates").mkdir()
    (project / "checkpoint/templates/chat.jinja").write_text("new")
    assert not open_run(params).measurements.known
    shutil.rmtree(project / "checkpoint/templates")
    assert open_run(params).folder == project / "outputs/own"
    Image.new("RGB", (300, 200), "red").save(project / "shots/0.png")
    assert open_run(params).folder.name.startswith("screenshots-")
    shutil.rmtree(project / "checkpoint")
    assert len(open_run(project / "outputs/own").trials) == 6 * 10 + 18 * 3


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("items.csv", lambda data: b"".join(data.splitlines(keepends=True)[:-4])),
        ("items.csv", lambda data: data[:-2]),
        ("items.csv", lambda data: b""),
        ("request.json", lambda data: data[:20]),
        ("easy-0/g001.png", lambda data: data[:-200]),
        ("easy-0/b000-earlier3.png", lambda data: data[:10]),
    ],
)
def test_a_cut_file_among_the_scenes_is_named(planted, tmp_path, released, name, cut):
    folder = shutil.copytree(RELEASED / "outputs/drawn", tmp_path / "drawn") if released else planted().folder
    path = folder / "scenes" / name
    path.write_bytes(cut(path.read_bytes()))
    with pytest.raises(LockinError, match=f"{name}.*delete it"):
        open_run(folder)
    path.unlink()
    assert len(open_run(folder).items) == 48


def test_a_screenshot_that_was_swapped_inside_a_finished_study_is_another_setting(finished):
    folder, _ = finished(**BEHAVIOR_ALONE)
    shutil.copy(folder / "scenes/easy-0/b001.png", folder / "scenes/easy-0/b000.png")
    assert open_run(folder).folder.name.startswith("screenshots-")


def test_paths_on_two_drives_stay_absolute(planted, tmp_path, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.setattr(files.os.path, "relpath", across_drives)
    run = planted(dataset=write_dataset(tmp_path, 8))
    stored = json.loads((run.folder / "manifest.json").read_text())["params"]["dataset"]["path"]
    assert stored == os.fspath(tmp_path / "set.csv")
