"""What a notebook's reader meets in JupyterLab."""

import re
import shutil
import zlib

import matplotlib
import nbformat
import pytest
import seaborn as sns
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.colors import to_hex

from lockin_app.commands.lab import copy_notebooks
from lockin_utils import LockinError, figure_of, open_run, plots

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


def saved_by_jupyter(path, change=lambda source: source):
    """As an autosave does: the same cells in other bytes."""
    notebook = nbformat.read(path, 4)
    notebook.metadata["language_info"] = {"name": "python"}
    for cell in notebook.cells:
        cell.source = change(cell.source)
    notebook.cells.append(nbformat.v4.new_code_cell())
    nbformat.write(notebook, path)


def test_a_copy_that_was_only_opened_follows_its_source(tmp_path):
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    lab = copy_notebooks(tmp_path)
    saved_by_jupyter(lab / "01_behavior.ipynb")
    saved_by_jupyter(lab / "03_geometry.ipynb", lambda source: source.replace("Subtract", "Mine"))
    for name in ("01_behavior", "03_geometry"):
        saved_by_jupyter(tmp_path / f"notebooks/{name}.ipynb", lambda source: source.replace("PARAMS =", "NEW ="))
    copy_notebooks(tmp_path)
    assert "NEW =" in (lab / "01_behavior.ipynb").read_text()
    assert "## Mine" in (lab / "03_geometry.ipynb").read_text()


def test_a_figure_that_is_restyled_in_the_lab_reaches_its_pdf(tmp_path, monkeypatch, capsys):
    folder = copy_of(MEASURED, tmp_path)
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    lab = copy_notebooks(tmp_path)
    monkeypatch.chdir(tmp_path)

    def background():
        return to_hex(figure_of(folder, "lock_in").axes[0].get_facecolor())

    assert background() == "#ffffff"
    theme = 'sns.set_theme(style="darkgrid")\ndef plot_lock_in'
    saved_by_jupyter(lab / "01_behavior.ipynb", lambda source: source.replace("def plot_lock_in", theme))
    assert background() == "#eaeaf2"
    assert "as you changed it in lab/01_behavior.ipynb" in capsys.readouterr().err
    files = plots.files_of(folder, plots.available(folder)["lock_in"])  # what `make figures` writes
    assert "0.9176470588 0.9176470588 0.9490196078 rg" in "".join(pdf_streams(files["figures/lock_in.pdf"]))
    assert to_hex(figure_of(folder, "sweep").axes[0].get_facecolor()) == "#ffffff"


def pdf_streams(pdf):
    for stream in re.findall(rb"(?s)\nstream\n(.*?)\nendstream", pdf):
        yield " ".join(zlib.decompress(stream).decode("latin-1").split())


def test_a_theme_that_is_set_in_the_kernel_counts():
    with matplotlib.rc_context():
        sns.set_theme(style="darkgrid")
        assert to_hex(figure_of(ROOT / "outputs" / MEASURED, "sweep").axes[0].get_facecolor()) == "#eaeaf2"


def test_the_start_page_leads_to_no_file_that_an_autosave_would_change():
    [page] = nbformat.read(ROOT / "notebooks/00_start_here.ipynb", 4).cells
    linked = set(re.findall(r"\]\(([^)]*\.ipynb)\)", page.source))
    assert linked == {path.name for path in ROOT.glob("notebooks/*.ipynb")} - {"00_start_here.ipynb"}


@pytest.mark.parametrize(("name", "command"), [("09_origin", "origin"), ("10_agent", "episodes")])
def test_a_side_study_names_the_command_that_comes_first(name, command):
    with pytest.raises(LockinError, match=f"`lockin {command}`"):
        run_notebook(ROOT / f"notebooks/{name}.ipynb", PARAMS=f"../params/{MEASURED}.yaml")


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
