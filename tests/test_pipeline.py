"""Whole studies of the planted model, from a params file to the report."""

import html
import json
import shutil

import nbformat
import pandas as pd
import pytest
from PIL import Image

from lockin_utils import Inspector, LockinError
from lockin_utils.commands import batch, cli
from lockin_utils.storage.tables import Tables
from lockin_utils.study.measuring import FORBID

LABEL = r'<b>{x}</b> "q", $\frac$ <image>'


@pytest.fixture
def run_all(planted, tmp_path, monkeypatch, capsys):
    """The notebooks' kernels may not measure, so they can use only what the plan foresaw."""

    def run(weights=None, **changes):
        study, params = planted(weights, **changes), str(tmp_path / "params/study.yaml")
        assert cli.main(["measure", params]) == 0
        monkeypatch.setenv(FORBID, "1")
        assert cli.main(["run", params]) == 0, capsys.readouterr().err
        return study.folder, capsys.readouterr().out

    return run


def test_quadrant_runs_with_its_controls_and_finds_what_was_planted(run_all):
    folder, printed = run_all(
        task="quadrant", cohorts={"behavior": 40, "geometry": 96}, analysis={"subsample": 4, "rank": 8}
    )
    tables = Tables(folder / "tables")
    verdicts = tables["claims"].groupby("claim").verdict.agg(set)
    for claim in ("An outdated note redirects the answer", "The directions recur", "Removing them restores grounding"):
        assert verdicts[claim] == {"holds"}
    closed = tables["controls"].set_index("arm").gap_closed
    assert closed.whole_state == pytest.approx(1, abs=0.01)
    assert closed.complement < 0.1 < 0.9 < closed.prior_directions
    depth = tables["depth"].query("arm == 'whole_state'").gap_closed
    assert list(depth > 0.5) == [False, False, True, True, True, True]
    assert tables["guard_detection"].auroc.min() > 0.95
    assert str(folder / "report.html") in printed


def test_a_model_with_one_answer_gets_no_verdict_anywhere(run_all):
    folder, printed = run_all({"sight": 0, "lean": 9}, analysis={"subsample": 3})
    assert printed.splitlines()[1].startswith("The model does not ground")
    assert set(Tables(folder / "tables")["claims"].verdict) == {"no verdict"}
    assert "does not ground" in (folder / "report.html").read_text().partition("<h2>")[0]
    for path in folder.glob("notebooks/*.ipynb"):
        first = next(output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", ()))
        assert "does not ground" in json.dumps(first)


def test_horizontal_runs_and_says_when_no_case_is_clean(run_all):
    folder, printed = run_all({"prior": 0.1}, task="horizontal", analysis={"subsample": 3})
    assert "No clean case" in printed
    assert "No clean case" in (folder / "report.html").read_text()
    assert "No arm ran" in Inspector(folder).view.value


def test_a_users_screens_and_labels_stay_theirs(run_all, tmp_path):
    rows = []
    for number in range(12):
        Image.new("RGB", (300, 200), (number, 90, 90)).save(tmp_path / f"{number}.jpg.png")
        rows += [(f"{number}.jpg.png", LABEL, 10, 10, 60, 40), (f"{number}.jpg.png", "007", 10, 150, 60, 190)]
    pd.DataFrame(rows, columns=["image", "target", "x1", "y1", "x2", "y2"]).to_csv(tmp_path / "set.csv", index=False)
    folder, _ = run_all(dataset="../set.csv")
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
def test_a_notebook_that_stops_early_is_an_error_and_is_not_stored(tmp_path, code):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in (code, "1")])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(notebook, tmp_path / "early.ipynb")
    with pytest.raises(LockinError, match=r"early\.ipynb"):
        batch.execute(tmp_path / "early.ipynb", tmp_path / "stored", {})
    assert not list(tmp_path.glob("stored/*"))


def test_init_lays_out_a_project_and_keeps_what_is_there(tmp_path):
    assert cli.main(["init", str(tmp_path)]) == 0
    (tmp_path / "params/quick.yaml").write_text("mine")
    assert cli.main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "params/quick.yaml").read_text() == "mine"
    assert cli.main(["run", str(tmp_path / "params/smolvlm-256m.yaml"), "--out", str(tmp_path)]) == 1
    assert all((tmp_path / name).exists() for name in ("Makefile", "notebooks/inspect_cases.ipynb"))
