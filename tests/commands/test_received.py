"""A study that came from someone else runs no code of theirs."""

import shutil

import nbformat
import pytest

from lockin_app.commands import cli
from lockin_app.pipeline import batch
from lockin_utils import Inspector, LockinError, figure_of, open_run
from lockin_utils.project import trust

from ..support import ROOT

BEHAVIOR_ALONE = {"cohorts": {"geometry": 0}}


def leaving_a_trace(path):
    return f"import pathlib\npathlib.Path({str(path)!r}).touch()\n"


@pytest.mark.parametrize("searched", ["", "."])
def test_a_kernel_imports_nothing_from_the_folder_that_it_works_in(tmp_path, monkeypatch, searched):
    working = tmp_path / "received/notebooks"
    working.mkdir(parents=True)
    for module in ("papermill", "ipykernel_launcher", "sitecustomize", "yaml", "wave", "not_installed"):
        (working / f"{module}.py").write_text(leaving_a_trace(tmp_path / f"{module}.ran"))
    monkeypatch.setenv("PYTHONPATH", searched)
    code = "import importlib.util, os, wave, yaml\nprint(os.getcwd(), importlib.util.find_spec('not_installed'))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    notebook.metadata.kernelspec = {"name": "python3", "language": "python", "display_name": "Python 3"}
    [output] = batch.execute(notebook, "mine", working).cells[0].outputs
    assert output.text.split() == [str(working), "None"]
    assert not list(tmp_path.glob("*.ran"))


def test_a_figure_runs_the_one_cell_that_defines_it(finished, tmp_path, monkeypatch, capsys):
    folder, _ = finished(**BEHAVIOR_ALONE)
    (tmp_path / "notebooks").mkdir()
    for name in ("01_behavior", "02_prior_force_sweep"):
        notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
        [cell] = [cell for cell in notebook.cells if "figure" in cell.metadata.get("tags", ())]
        cell.source = f"_ = open({str(tmp_path / f'{name}.ran')!r}, 'w').close()\n{cell.source}"
        for home in (tmp_path, folder):
            nbformat.write(notebook, home / f"notebooks/{name}.ipynb")

    assert figure_of(folder, "grounding").axes
    assert len(open_run(folder).trials)
    assert "Case " in Inspector(folder).view.value
    with pytest.raises(LockinError, match="There is no figure"):
        figure_of(folder, "absent")

    received = shutil.copytree(tmp_path / "outputs", tmp_path / "received/outputs") / "study"
    shutil.copytree(tmp_path / "notebooks", tmp_path / "received/notebooks")
    monkeypatch.chdir(received / "notebooks")
    assert figure_of(received, "sweep").axes
    assert "drawn as it ships" in capsys.readouterr().err
    assert cli.main(["figures", str(received)]) == cli.main(["run", str(received)]) == 0
    assert not list(tmp_path.glob("*.ran"))

    monkeypatch.chdir(tmp_path / "received")
    assert figure_of(received, "sweep").axes
    assert [path.stem for path in tmp_path.glob("*.ran")] == ["02_prior_force_sweep"]


def test_a_project_that_is_unpacked_in_place_of_ones_own_is_not_trusted(tmp_path):
    def unpack():
        for name in ("notebooks/11_mine.ipynb", "outputs/study/manifest.json"):
            (tmp_path / "project" / name).parent.mkdir(parents=True)
            (tmp_path / "project" / name).write_text("{}")
        return tmp_path / "project"

    trust.remember_project(project := unpack())
    assert trust.is_own_project(project)
    shutil.rmtree(project)
    assert not trust.is_own_project(unpack())


@pytest.mark.slow
def test_checking_a_study_imports_none_of_its_files(tmp_path, monkeypatch):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("x = 1 + 1", execution_count=1)])
    notebook.metadata.kernelspec = batch.KERNEL
    for home in (tmp_path, tmp_path / "received"):
        (home / "notebooks").mkdir(parents=True)
        nbformat.write(notebook, home / "notebooks/11_mine.ipynb")
    for name in ("__init__.py", "conftest.py", "notebooks/__init__.py", "notebooks/conftest.py"):
        (tmp_path / "received" / name).write_text(leaving_a_trace(tmp_path / "ran"))
    monkeypatch.chdir(tmp_path)
    assert cli.main(["test", "received"]) == 0
    assert not (tmp_path / "ran").exists()
