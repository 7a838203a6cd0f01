"""A user's notebook is a step of a study like any of ours."""

import html
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from lockin_app.commands import cli
from lockin_measure.storage.tables import Tables
from lockin_utils import LockinError, figure_of, load_guard, open_run

from ..planted import plant
from ..support import ROOT, write_params

BEHAVIOR_ALONE = {"cohorts": {"geometry": 0}}
CLAIM = "A true note raises the margin & 100% of it"
STEPS = f"""
from lockin_utils import contrast, estimate, open_run
from lockin_utils.toolkit import draw

run = open_run(PARAMS, OUT, changes=CHANGES)
trials = run.trials.query("condition in ('valid', 'irrelevant')")
means = estimate(trials, "margin", "condition")
run.tables.save("mine", means, caption="Margins in 50% of_mine", headers={{"margin": "Mean_margin"}})
for name in ["named_at_run_time"]:
    run.tables.save(name, trials.groupby("condition").size().rename("raw"))
gain = contrast(trials, "margin", "condition", "valid", "irrelevant")
run.tables.save("claims/20_mine", run.gate.judge({CLAIM!r}, "valid − irrelevant", gain))
"""
FIGURE = '''
from matplotlib.figure import Figure


def plot_margins(mine):
    """My own caption."""
    figure = Figure((3, 2))
    figure.subplots().set(title="first title")
    figure.axes[0].bar(mine.condition, mine.margin)
    return figure


draw(run.folder, plot_margins)
'''


def write_mine(home, figure=FIGURE, tags=("figure",)):
    cells = [
        new_markdown_cell("# 11. My step\n\n**Does it help?**"),
        new_code_cell('PARAMS = "../params/study.yaml"\nOUT = None\nCHANGES = {}', metadata={"tags": ["parameters"]}),
        new_code_cell(STEPS),
        new_code_cell(figure, metadata={"tags": list(tags)}),
    ]
    (home / "notebooks").mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=cells), home / "notebooks/20_mine.ipynb")


@pytest.fixture
def with_mine(finished, tmp_path):
    write_mine(tmp_path)
    return finished(**BEHAVIOR_ALONE, notebooks=["20_mine.ipynb"])


def title_of(folder):
    return figure_of(folder, "margins").axes[0].get_title()


def test_its_tables_figure_and_verdict_reach_the_report_and_the_latex(with_mine):
    folder, printed = with_mine
    margins = Tables(folder / "tables")["mine"].margin
    page = html.unescape((folder / "report.html").read_text())
    section = page.partition("<h3>11. My step</h3>")[2].partition("<h3")[0]
    for expected in ("Does it help?", "My own caption.", "Margins in 50% of_mine", *(f"{own:.3f}" for own in margins)):
        assert expected in section
    assert "named_at_run_time" in page.partition("<h3>Other results")[2]
    assert CLAIM in page
    assert CLAIM in printed

    latex = {path.stem: path.read_text() for path in folder.glob("tables/latex/*.tex")}
    assert r"\caption{Margins in 50\% of\_mine: model on drawn scenes." in latex["mine"]
    assert r"Mean\_margin" in latex["mine"]
    assert all(f"{margin:.3f} [" in latex["mine"] for margin in margins)
    assert "Condition & Raw" in latex["named_at_run_time"]  # and not what `raw` means in a table of ours
    assert r"margin \& 100\% of it" in latex["claims"]


def test_the_example_of_the_docs_adds_an_arm(finished, tmp_path):
    page = (ROOT / "docs/notebooks.md").read_text(encoding="utf-8")
    [introduction], code = (re.findall(f"(?s)```{language}\n(.*?)```", page) for language in ("markdown", "python"))
    tagged = zip(code, (["parameters"], [], ["figure"]), strict=True)
    cells = [new_markdown_cell(introduction), *(new_code_cell(own, metadata={"tags": tags}) for own, tags in tagged)]
    (tmp_path / "notebooks").mkdir()
    nbformat.write(new_notebook(cells=cells), tmp_path / "notebooks/20_mine.ipynb")
    folder, printed = finished(notebooks=["20_mine"])
    restored = Tables(folder / "tables")["median_arm"].set_index("arm").right
    assert restored["prior_directions"] > restored["random"]
    assert "median" in restored
    assert "The median beats noise" in printed
    assert "The share of clean cases that each edit restores." in (folder / "report.html").read_text()


def test_a_numbered_notebook_that_was_not_run_is_mentioned(finished, tmp_path):
    write_mine(tmp_path)
    folder, printed = finished(**BEHAVIOR_ALONE)
    assert "20_mine: It is not among the `notebooks`" in printed
    assert "03_geometry: This is a study of behavior alone" in printed
    assert "mine" not in Tables(folder / "tables")


@pytest.mark.parametrize(
    ("name", "message"),
    [("12_absent", "no 12_absent.ipynb"), ("../mine/20_mine", "not the name"), ("20_mine", "tagged `parameters`")],
)
def test_a_notebook_that_cannot_run_is_refused_before_anything_is_measured(tmp_path, capsys, name, message):
    (tmp_path / "notebooks").mkdir()
    nbformat.write(new_notebook(cells=[new_code_cell("1")]), tmp_path / "notebooks/20_mine.ipynb")
    assert cli.main(["run", str(write_params(tmp_path, notebooks=[name]))]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("outputs/*/measurements"))


def test_the_results_of_a_notebook_that_is_no_longer_listed_are_set_aside(with_mine, finished):
    folder, _ = with_mine
    open_run(folder).tables.save("by_hand", Tables(folder / "tables")["mine"])
    finished(**BEHAVIOR_ALONE, notebooks=[])
    [aside] = folder.glob("leftovers/*")
    for name in ("tables/mine.csv", "tables/claims/20_mine.csv", "figures/margins.png", "notebooks/20_mine.ipynb"):
        assert (aside / name).exists()
        assert not (folder / name).exists()
    assert (folder / "tables/by_hand.csv").exists()
    assert CLAIM not in html.unescape((folder / "report.html").read_text())


def test_a_figure_follows_the_studys_project_wherever_one_stands(with_mine, tmp_path, monkeypatch):
    folder, _ = with_mine
    write_mine(tmp_path, FIGURE.replace("first title", "restyled"))
    (elsewhere := tmp_path / "another project").mkdir()
    write_mine(elsewhere, FIGURE.replace("first title", "of another project"))
    for here in (tmp_path, tmp_path / "notebooks", folder, elsewhere, ROOT):
        monkeypatch.chdir(here)
        assert title_of(folder) == "restyled"


def test_a_figure_travels_with_its_study_and_is_redrawn_only_with_consent(with_mine, tmp_path, monkeypatch, capsys):
    copy = shutil.copytree(with_mine[0], tmp_path / "sent/copy")
    picture = copy / "figures/margins.png"
    picture.unlink()
    assert cli.main(["figures", str(copy)]) == 0
    drawn = picture.read_bytes()

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    capsys.readouterr()
    assert cli.main(["figures", str(copy)]) == 0
    assert "`margins` was not redrawn" in capsys.readouterr().err
    assert picture.read_bytes() == drawn
    with pytest.raises(LockinError, match="--trust"):
        title_of(copy)
    assert cli.main(["figures", "--trust", str(copy)]) == 0
    assert picture.read_bytes() != drawn  # here each rendering is other bytes
    assert title_of(copy) == "first title"


@pytest.mark.parametrize(
    ("figure", "tags", "status", "said"),
    [
        (FIGURE, [], 0, "No cell tagged `figure` defines it"),
        (FIGURE.replace("mine.margin", "means.margin"), ["figure"], 1, "is run alone"),
    ],
)
def test_a_figure_that_cannot_be_redrawn_is_said(finished, tmp_path, capsys, figure, tags, status, said):
    write_mine(tmp_path, figure, tags)
    folder, _ = finished(**BEHAVIOR_ALONE, notebooks="20_mine")
    assert "<strong>Figure" in (folder / "report.html").read_text().partition("11. My step")[2]
    assert cli.main(["figures", str(folder)]) == status
    assert said in capsys.readouterr().err
    assert (folder / "figures/margins.png").exists()


def test_the_guard_is_fitted_on_request_and_a_study_that_has_one_keeps_it(finished, no_figures):
    small = {"analysis": {"subsample": 2, "inside": 0}}
    folder, printed = finished(**small, notebooks=[])
    assert not (folder / "guard.safetensors").exists()
    assert "07_guard: It is not among the `notebooks`" in printed
    finished(**small, notebooks=["07_guard"])
    assert "controls" not in Tables(folder / "tables")
    finished(**small)
    assert {"controls", "guard"} <= set(Tables(folder / "tables").names())
    assert load_guard(folder).layers == open_run(folder).layers


def test_a_claim_of_ones_own_is_a_sentence(planted):
    run = planted(**BEHAVIOR_ALONE)
    with pytest.raises(LockinError, match="as a sentence"):
        run.gate.judge("helps", "", run.trials.head(0))


@pytest.mark.slow
def test_make_test_checks_a_projects_studies_with_nbval(tmp_path, monkeypatch, capsys):
    shutil.copy(ROOT / "Makefile", tmp_path)
    monkeypatch.chdir(tmp_path)

    def make_test():
        command = ["make", "test", f"LOCKIN={sys.executable} -m lockin_utils"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "no executed notebook" in make_test().stderr
    write_mine(tmp_path)
    params = str(write_params(tmp_path, **BEHAVIOR_ALONE, notebooks=["20_mine"]))
    plant(monkeypatch, tmp_path / "outputs/study")
    assert cli.main(["measure", params]) == cli.main(["run", params]) == 0, capsys.readouterr().err
    done = make_test()
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout

    stored = tmp_path / "outputs/study/notebooks/20_mine.ipynb"
    notebook = nbformat.read(stored, 4)
    notebook.cells[2].outputs[0].data["text/plain"] = "a result that was never computed"
    nbformat.write(notebook, stored)
    assert "Cell outputs differ" in make_test().stdout
    notebook.cells[2].source += f"\nopen({str(tmp_path / 'ran')!r}, 'w')"
    nbformat.write(notebook, stored)
    assert "other code than this project has, in 20_mine" in make_test().stderr
    assert not (tmp_path / "ran").exists()
