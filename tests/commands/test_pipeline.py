"""Whole studies of the planted model, from a params file to the report."""

import html
import json
import re
import shutil
import signal
import subprocess
import time
from functools import partial

import nbformat
import pytest
import yaml

from lockin_app.commands import cli
from lockin_app.pipeline import batch
from lockin_measure.jobs.measurements import FORBID
from lockin_measure.storage.tables import Tables
from lockin_utils import Inspector, LockinError, open_run, plots

from ..planted import plant
from ..support import LOCKIN, ROOT, lockin, write_dataset, write_params

LABEL = r'=<b>{x}</b> "q", $\frac$ <image>'


@pytest.fixture
def run_all(planted, tmp_path, monkeypatch, capsys):
    """The notebooks may not measure, so they can use only what the plan foresaw."""

    def run(weights=None, **changes):
        study, params = planted(weights, **changes), str(tmp_path / "params/study.yaml")
        assert cli.main(["measure", params]) == 0
        monkeypatch.setenv(FORBID, "1")
        assert cli.main(["run", params]) == 0, capsys.readouterr().err
        return study.folder, capsys.readouterr().out

    return run


def test_quadrant_runs_with_its_controls_and_finds_what_was_planted(run_all, in_process):
    folder, printed = run_all(
        task="quadrant",
        cohorts={"behavior": 40, "geometry": 96},
        analysis={"subsample": 4, "rank": 8},
        notebooks=["06_controls", "07_guard"],
    )
    tables = Tables(folder / "tables")
    verdicts = tables["claims"].groupby("claim").verdict.agg(set)
    for claim in ("An outdated note lowers the margin", "The directions recur", "Removing them restores grounding"):
        assert verdicts[claim] == {"holds"}
    closed = tables["controls"].set_index("arm").gap_closed
    assert closed.whole_state == pytest.approx(1, abs=0.01)
    assert closed.complement < 0.1 < 0.9 < closed.prior_directions
    depth = tables["depth"].query("arm == 'whole_state'").gap_closed
    assert list(depth > 0.5) == [False, False, True, True, True, True]
    assert tables["guard_detection"].auroc.min() > 0.95
    assert str(folder / "report.html") in printed
    for worked in (tables["worked_edit"], tables["worked_rival"]):
        assert worked.by_hand[0] == pytest.approx(worked.stored[0], abs=0.01) != worked.unedited[0]
    inspector = Inspector(folder)
    assert len(re.findall(r"[A-D]: \d+% ·", inspector.view.value)) == 2 * 4
    inspector.load.click()
    assert "forbids loading" in inspector.result.value


@pytest.mark.slow
def test_a_model_with_one_answer_gets_no_verdict_anywhere(run_all):
    folder, printed = run_all({"sight": 0, "lean": 9}, analysis={"subsample": 3, "inside": 0})
    assert printed.splitlines()[1].startswith("The model does not ground")
    assert sorted(path.stem[:2] for path in folder.glob("notebooks/*")) == ["01", "02", "03", "04"]
    assert not any(
        "readouts" in record or "kl" in record for record in open_run(folder).measurements.store.records.values()
    )
    for path in [*folder.glob("tables/**/*.csv"), *folder.glob("tables/latex/*.tex")]:
        assert "does not ground" in path.read_text(), path
    for name in plots.available(folder):
        assert "does not ground" in plots.figure_of(folder, name).get_supxlabel()
    assert set(Tables(folder / "tables")["claims"].verdict) == {"no verdict"}
    assert "does not ground" in (folder / "report.html").read_text().partition("<h2")[0]
    for path in folder.glob("notebooks/*.ipynb"):
        first = next(output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", ()))
        assert re.search("Model: `model`.*does not ground", json.dumps(first))


def test_horizontal_runs_and_says_when_no_case_is_clean(finished):
    folder, printed = finished({"prior": 0.1}, task="horizontal", analysis={"subsample": 3})
    assert "No clean case" in printed
    assert "No clean case" in (folder / "report.html").read_text()
    assert "No arm ran" in Inspector(folder).view.value


def test_a_users_screens_and_labels_stay_theirs(finished, tmp_path):
    folder, _ = finished(dataset=write_dataset(tmp_path, 12, (LABEL, "007")))
    assert not any(re.search(r'(^|,)"?=', path.read_text(), re.MULTILINE) for path in folder.rglob("*.csv"))
    trials = Tables(folder / "tables")["trials"]
    assert set(trials.target) == {LABEL, "007"}
    assert all(row.target in row.prompt for row in trials.itertuples())
    inspector = Inspector(shutil.move(folder, tmp_path / "moved"))
    inspector.label.value = LABEL
    inspector.save.click()
    assert "Saved" in inspector.message.value
    for page in ((tmp_path / "moved/report.html").read_text(), inspector.view.value):
        assert LABEL in html.unescape(page)
        assert "<b>{x}" not in page


@pytest.mark.parametrize("code", ["1 / 0", "import sys; sys.exit(0)", "import os; os._exit(0)"])
def test_a_notebook_that_stops_early_is_an_error(tmp_path, code):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in (code, "1")])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    with pytest.raises(LockinError, match=r"early\.ipynb"):
        batch.execute(notebook, "early.ipynb", tmp_path)


def test_init_lays_out_a_project_and_keeps_what_is_there(tmp_path):
    assert cli.main(["init", str(tmp_path)]) == 0
    (tmp_path / "params/quick.yaml").write_text("mine")
    assert cli.main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "params/quick.yaml").read_text() == "mine"
    assert cli.main(["run", str(tmp_path / "params/smolvlm-256m.yaml"), "--out", str(tmp_path)]) == 1
    assert all((tmp_path / name).exists() for name in ("Makefile", "notebooks/inspect_cases.ipynb"))
    assert len(open_run(tmp_path / "params/pages-smolvlm-256m.yaml").items) > 400


def test_a_dozen_screenshots_give_a_study_of_behavior_with_no_setting_at_all(finished, tmp_path, capsys):
    finished(dataset=write_dataset(tmp_path, 12), cohorts={"geometry": 0})
    (tmp_path / "params/study.yaml").write_text("model: {name: planted/model}\ndataset: ../set.csv\n")
    assert cli.main(["run", str(tmp_path / "params/study.yaml")]) == 0
    printed, folder = capsys.readouterr(), tmp_path / "outputs/study"
    assert "too few for geometry" in printed.err
    assert "holds      An outdated note lowers the margin" in printed.out
    assert "behavior alone" in (folder / "report.html").read_text()
    inspector = Inspector(folder)
    inspector.load.click()
    assert "The stored note, force +3" in inspector.result.value
    assert cli.main(["compare", str(folder), "--out", str(tmp_path / "compare")]) == 0


def test_labels_that_give_their_place_away_show_on_the_blank_image(finished, tmp_path):
    folder, printed = finished(dataset=write_dataset(tmp_path, 12, ("Header", "Footer")), cohorts={"geometry": 0})
    assert set(Tables(folder / "tables")["grounding"].blank) == {1}
    assert "the labels give the place away" in printed


def test_edits_are_measured_despite_the_gate_if_asked_for(finished):
    folder, _ = finished({"sight": 0, "lean": 9}, analysis={"edit_anyway": True})
    assert set(Tables(folder / "tables")["claims/05_intervention"].verdict) == {"no verdict"}


@pytest.mark.slow
def test_a_missing_font_is_said_once_in_a_folder_with_braces(tmp_path, monkeypatch):
    home = tmp_path / "a {b} c"
    home.mkdir()
    dataset = write_dataset(home, 4, ("\U00020000", "\U00020001"))
    params = write_params(home, dataset=dataset, cohorts={"geometry": 0})
    plant(monkeypatch, home / "outputs/study")
    assert cli.main(["measure", str(params)]) == 0
    done = lockin("run", params)
    assert (done.returncode, done.stderr.count("No installed font")) == (0, 1), done.stderr
    assert "No installed font" not in (home / "outputs/study/notebooks/01_behavior.ipynb").read_text()


@pytest.mark.parametrize("delay", [0.1, 1.5])
def test_ctrl_c_while_a_kernel_starts_stops_cleanly(planted, tmp_path, delay):
    folder, params = planted(cohorts={"geometry": 0}).folder, tmp_path / "params/study.yaml"
    assert cli.main(["measure", str(params)]) == 0
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores Ctrl-C
    with subprocess.Popen([*LOCKIN, "run", params], stderr=subprocess.PIPE, text=True, preexec_fn=listen) as process:
        assert process.stderr.readline() == "Running 01_behavior.ipynb\n"
        time.sleep(delay)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip().startswith("lockin: stopped")
    assert process.returncode == 130
    assert not list(folder.glob("**/tables"))


def test_a_study_that_does_not_exist_is_named_at_once(tmp_path, capsys):
    assert cli.main(["compare", str(ROOT / "outputs/smolvlm-256m"), "absent", "--out", str(tmp_path)]) == 1
    assert "absent holds no study" in capsys.readouterr().err


def test_the_version_is_the_citations():
    cited = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert lockin("--version").stdout == f"lockin {cited['version']}\n"


def test_the_papers_five_notebooks_load_no_model_of_their_own(planted, tmp_path, in_process, no_figures):
    planted()
    assert cli.main(["run", str(tmp_path / "params/study.yaml")]) == 0
    assert {"lens", "worked_edit"} <= set(Tables(tmp_path / "outputs/study/tables").names())
    assert len(planted.engines) == 1
