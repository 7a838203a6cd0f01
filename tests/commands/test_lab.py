"""What a notebook's reader meets in JupyterLab."""

import shutil

import nbformat
from IPython.core.interactiveshell import InteractiveShell

from lockin_app.commands.lab import copy_notebooks
from lockin_utils import open_run

from ..support import CLICKS, MEASURED, ROOT, copy_of, run_notebook, snapshot, write_dataset


def test_the_copies_show_stored_results_and_keep_what_the_user_saved(tmp_path):
    for folder in ("notebooks", f"outputs/{MEASURED}/notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    lab = copy_notebooks(tmp_path)
    first = nbformat.read(lab / "01_behavior.ipynb", 4).cells
    assert f"../params/{MEASURED}.yaml" in first[1].source
    assert any("image/png" in output.get("data", {}) for cell in first for output in cell.get("outputs", ()))

    (lab / "01_behavior.ipynb").write_text("mine")
    changed = nbformat.read(tmp_path / "notebooks/03_geometry.ipynb", 4)
    changed.cells[2].source += "\nprint('new')"
    nbformat.write(changed, tmp_path / "notebooks/03_geometry.ipynb")
    copy_notebooks(tmp_path)
    assert (lab / "01_behavior.ipynb").read_text() == "mine"
    assert nbformat.read(lab / "03_geometry.ipynb", 4).cells == changed.cells  # with no outputs of other cells


def test_the_origin_takes_the_params_file_and_looking_at_it_writes_nothing(tmp_path, in_process):
    folder = copy_of(CLICKS, tmp_path)
    shutil.rmtree(folder / "figures")
    before = snapshot(folder)
    found = run_notebook(ROOT / "notebooks/09_origin.ipynb", tmp_path / "lab", PARAMS=f"../params/{CLICKS}.yaml")
    assert found["count"] == 15
    assert snapshot(folder) == before


def test_out_counts_for_a_folder_too(planted, tmp_path):
    run = planted()
    assert open_run(run.folder, tmp_path / "elsewhere").folder == tmp_path / "elsewhere"


def test_an_error_that_the_user_can_fix_is_shown_in_one_line(capsys):
    InteractiveShell().run_cell("from lockin_utils import Inspector\nInspector('no-such-folder')")
    [line] = capsys.readouterr().out.strip().splitlines()
    assert line.startswith("LockinError: No finished study is in no-such-folder.")


def test_a_dataset_named_in_another_script_leaves_the_latex_in_latin(finished, tmp_path):
    write_dataset(tmp_path, 12)
    (tmp_path / "set.csv").rename(tmp_path / "экраны.csv")
    folder, _ = finished(dataset="../экраны.csv", cohorts={"geometry": 0})
    assert (folder / "tables/latex/lock_in.tex").read_text(encoding="utf-8").isascii()
    assert "экраны" in (folder / "report.html").read_text(encoding="utf-8")
