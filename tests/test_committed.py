"""The committed studies: their notebooks re-execute under nbval, and give the committed tables."""

import html
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import pytest

from lockin_app.commands import cli
from lockin_app.planning import paper, phases
from lockin_app.report import write_latex
from lockin_kit.files import digest
from lockin_measure.identity import model_identity
from lockin_measure.jobs.measurements import FORBID
from lockin_measure.sources import read_source
from lockin_measure.stimuli.marks import read_marks
from lockin_measure.storage import store
from lockin_measure.storage.manifest import read_manifest
from lockin_measure.storage.tables import Tables, from_csv
from lockin_utils import Inspector, LockinError, open_run, plots
from lockin_utils.study import plan
from lockin_utils.study.interventions import edit_jobs

from .support import CLICKS, DRAWN, MARKS, MEASURED, PAGES, PARAPHRASES, ROOT, assert_same_tables, copy_of

EXECUTED = [*(notebook.name for notebook in paper.NOTEBOOKS), "06_controls", "07_guard", "08_route"]
EXECUTED += ["11_copying", "example_own_hypothesis"]
STORED = [f"{MEASURED}/notebooks/{name}.ipynb" for name in EXECUTED]
STORED += [f"{CLICKS}/notebooks/09_origin.ipynb", f"{MARKS[0]}/notebooks/10_agent.ipynb"]
STORED += [f"{MARKS[0]}/notebooks/tour_of_marks.ipynb", f"{PARAPHRASES[0]}/notebooks/12_other_words.ipynb"]
STORED += ["compare/notebooks/compare_models.ipynb"]


def tables_of(name):
    return Tables(ROOT / "outputs" / name / "tables")


def nbval(folder, pattern="*"):
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-q", "-p", "no:cacheprovider"]
    command += sorted(folder.glob(f"notebooks/{pattern}.ipynb"))
    return subprocess.run(command, cwd=folder, env=os.environ | {FORBID: "1"}, capture_output=True, text=True)


@pytest.mark.parametrize("name", [MEASURED, "compare"])
def test_nbval_recomputes_every_table(tmp_path, name):
    folder = copy_of(name, tmp_path)
    for other in PAGES + PARAPHRASES + MARKS if name == "compare" else ():
        copy_of(other, tmp_path)
    shutil.rmtree(folder / "tables")
    done = nbval(folder)
    assert done.returncode == 0, done.stdout[-6000:]
    if name != "compare":
        tables = open_run(folder).tables
        tables.save("claims", tables.claims())
        write_latex(folder)
        assert "\\toprule" in (folder / "tables/latex/claims.tex").read_text()
    assert_same_tables(folder, ROOT / "outputs" / name)


@pytest.mark.parametrize(
    ("name", "computed"),
    [
        (CLICKS, ("origin_shares*", "origin_geometry*", "origin_c*", "claims/09_*")),
        (MARKS[0], ("defence*", "episode_example*", "claims/10_*")),
        (PARAPHRASES[0], ("note_kinds*", "other_words*", "claims/12_*")),
    ],
)
def test_nbval_recomputes_the_side_studies(tmp_path, name, computed):
    folder = copy_of(name, tmp_path)
    for path in [path for pattern in computed for path in folder.glob(f"tables/{pattern}")]:
        path.unlink()
    kept = [path.rpartition("/")[2] for path in STORED if path.startswith(f"{name}/")]
    for notebook in folder.glob("notebooks/*.ipynb"):
        if notebook.name not in kept:  # of a local run
            notebook.unlink()
    done = nbval(folder)
    assert done.returncode == 0, done.stdout[-6000:]
    assert_same_tables(folder, ROOT / "outputs" / name)
    if "episodes" in tables_of(name):
        assert plots.figure_of(folder, "episode").axes  # git has its screenshots


def test_the_example_episode_can_be_audited(tmp_path, capsys):
    log = ROOT / "outputs" / MARKS[0] / "episodes/example.jsonl"
    assert cli.main(["audit", str(log), "--out", str(tmp_path / "page.html")]) == 0
    steps = tables_of(MARKS[0])["episode_example"].query("defence == 'nothing'")
    repeats = (steps.answer == steps.remembered).sum()
    assert repeats
    assert f"{repeats} of 5 clicks went to an old number" in capsys.readouterr().out


@pytest.mark.parametrize("name", MARKS)
def test_a_study_of_marks_has_the_numbers_that_were_captured(name):
    marks = read_marks(ROOT / "data/marks/items.csv")
    captured = from_csv(ROOT / "data/marks/items.csv")

    def numbers(screens):
        own = zip(screens, captured.target, strict=True)
        return [next(str(mark.number) for mark in marks[screen] if mark.label == label) for screen, label in own]

    cases = tables_of(name)["cases"]
    real = set(zip(captured.target, numbers(captured.image), numbers(captured.earlier), strict=True))
    assert set(zip(cases.target, cases.correct, cases.outdated, strict=True)) <= real
    assert (cases.cohort == "geometry").sum() >= 300


def _if_absent(source, target):
    if not os.path.lexists(target):
        shutil.copyfile(source, target)


def test_a_tampered_measurement_is_caught(tmp_path):
    """Even one whose checksum was made to fit, so that the store accepts it."""
    folder = copy_of(MEASURED, tmp_path)
    run = open_run(folder)
    trial = run.design.query("force == 3").head(1)
    [key], scene = run.measurements.keys(trial), trial.scene.item()
    for path in list(folder.glob(f"measurements/{scene}.*")):
        records = store.decode(path.read_bytes(), path)
        if "logits" in records.get(key, {}):
            records[key]["logits"] = records[key]["logits"] + [0.5, 0]
            path.unlink()
            (path.parent / f"{scene}.{digest(store.encode(records))}.safetensors").write_bytes(store.encode(records))
    shutil.rmtree(folder / "tables")
    assert "Cell outputs differ" in nbval(folder, "02*").stdout
    shutil.copytree(
        ROOT / "outputs" / MEASURED / "tables", folder / "tables", dirs_exist_ok=True, copy_function=_if_absent
    )
    with pytest.raises(AssertionError, match=r"sweep"):
        assert_same_tables(folder, ROOT / "outputs" / MEASURED)


def test_every_stored_notebook_is_one_that_nbval_executes():
    tracked = subprocess.check_output(["git", "ls-files", "*.ipynb"], cwd=ROOT / "outputs", text=True)
    assert set(tracked.split()) == set(STORED)


def test_every_shipped_notebook_has_an_executed_copy_unless_it_cannot():
    shipped = {path.name for path in ROOT.glob("notebooks/*.ipynb")}
    without = shipped - {path.rpartition("/")[2] for path in STORED}
    # No code; a widget, which a browser tests; and the engine's, which the slow tests run on the real model.
    assert without == {"00_start_here.ipynb", "inspect_cases.ipynb", "example_engine.ipynb"}


def test_the_comparison_has_the_papers_numbers_and_no_false_caution():
    tables = tables_of("compare")
    assert not any("caution" in tables[name] for name in tables.names())
    assert not tables["claims"].remark.fillna("").str.contains("fewer than two").any()
    assert set(tables["models_geometry"].screens) == {"pages", "pages, paraphrased", "marks"}
    paper = tables["paper_intervention"].groupby("arm").paper_restored.first()
    assert list(66 * paper[["prior_directions", "random", "orthogonal"]]) == pytest.approx([60, 7, 20], abs=0.01)
    assert "0.497--0.640" in (ROOT / "outputs/compare/tables/latex/paper_recurrence.tex").read_text()


@pytest.mark.parametrize("path", STORED)
def test_a_stored_notebook_is_the_source_fully_executed(path):
    files = (ROOT / "outputs" / path, ROOT / "notebooks" / path.rpartition("/")[2])
    stored, source = (nbformat.read(file, 4).cells for file in files)
    assert [cell.source for cell in stored[:1] + stored[2:]] == [cell.source for cell in source[:1] + source[2:]]
    assert [cell.metadata.get("tags") for cell in stored] == [cell.metadata.get("tags") or None for cell in source]
    assert all(cell.metadata.keys() <= {"tags"} for cell in stored)
    assert all(cell.execution_count for cell in stored if cell.cell_type == "code")
    assert not any(output.get("name") == "stderr" for cell in stored for output in cell.get("outputs", ()))


@pytest.mark.parametrize("name", PAGES)
def test_a_study_of_pages_keeps_each_page_on_one_side_of_every_split(name):
    cases = tables_of(name)["cases"]
    assert (cases.cohort == "geometry").sum() >= 300
    assert cases.groupby("scene")[["cohort", "fold"]].nunique().max(axis=None) == 1
    assert cases.groupby("target").correct.nunique().min() == 2


@pytest.mark.parametrize("name", (PAGES[0], *DRAWN))
def test_the_edits_made_by_hand_equal_the_stored_ones(name):
    for table in ("worked_edit", "worked_rival"):
        [row] = tables_of(name)[table].itertuples()
        assert row.by_hand == pytest.approx(row.stored, abs=2e-3)
        assert abs(row.by_hand - row.unedited) > 0.02  # ten times that tolerance


def test_the_committed_study_is_whole_and_grounds(tmp_path, monkeypatch):
    monkeypatch.setenv(FORBID, "1")
    folder = copy_of(MEASURED, tmp_path)
    run = open_run(tmp_path / f"params/{MEASURED}.yaml")
    assert run.folder == folder
    assert phases.next_phase(run)[1] == []
    assert run.gate.passed
    with pytest.raises(LockinError, match=FORBID):
        run.ask("A note that was never measured.")


@pytest.mark.parametrize("name", [PAGES[1], MARKS[1], DRAWN[1]])
def test_screenshots_that_git_does_not_keep_are_made_again(tmp_path, name):
    folder = copy_of(name, tmp_path)
    for path in folder.glob("scenes/*/*.png"):
        path.unlink()
    assert "Case " in Inspector(folder).view.value
    assert all((folder / image).exists() for image in tables_of(name)["trials"].image.unique())
    if name in PAGES:
        assert open_run(folder).folder == folder  # their digest is the one that was measured


def test_the_study_of_clicks_is_of_the_committed_adapter_and_its_outcomes_follow_from_its_replies():
    folder = ROOT / "outputs" / CLICKS
    params, _ = read_source(ROOT / f"params/{CLICKS}.yaml", None)
    assert read_manifest(folder)["identity"] == model_identity(params.model)
    boxes = pd.read_csv(folder / "scenes/items.csv")[["item", "x1", "y1", "x2", "y2"]]
    trials = tables_of(CLICKS)["trials"].merge(boxes)
    x, y = (trials.reply.str.extract(r"\((\d+),(\d+)\)").astype(float) * 512 / 100).T.to_numpy()
    is_inside = (trials.x1 <= x) & (x <= trials.x2) & (trials.y1 <= y) & (y <= trials.y2)
    assert is_inside.any()
    assert is_inside.equals(trials.outcome == "target")


def test_golden_keys():
    """If these change, every user's stored measurements are orphaned."""
    run = open_run(ROOT / "outputs" / MEASURED)
    assert run.measurements.keys(run.design.head(2)) == ["e557d3894dea39ca", "d143f3f3165cb1bd"]
    assert edit_jobs(run, plan.restoration(run))[0].keys[:3] == (
        "2cac16789e429953",
        "b0fd65235cf3c6f5",
        "a7351270b7400a0c",
    )


def test_figures_are_rebuilt_from_the_tables_without_torch(tmp_path):
    folder = copy_of(MEASURED, tmp_path)
    shutil.rmtree(folder / "figures")
    shutil.rmtree(folder / "measurements")
    code = "import sys, lockin_app.commands.cli as cli; sys.exit(cli.main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "figures", folder], check=True)
    names = {path.stem for path in folder.glob("figures/*.png")}
    assert names == set(plots.available(folder)) >= {"example", "layers", "route_attention"}
    assert len({digest(path.read_bytes()) for path in folder.glob("figures/*")}) == 2 * len(names)  # and a PDF each
    assert cli.main(["figures", str(tmp_path)]) == 1


@pytest.mark.parametrize("name", PAGES + PARAPHRASES + DRAWN)
def test_the_report_stands_alone_and_opens_with_the_findings(name):
    folder, tables = ROOT / "outputs" / name, tables_of(name)
    page = html.unescape((folder / "report.html").read_text())
    links = re.findall(r'(?:src|href)="([^"]*)', page)
    assert all(link.startswith("data:") or f'id="{link[1:]}"' in page for link in links)
    assert "<script" not in page
    assert 1 + page.count("<strong>Figure") == len(plots.available(folder))
    assert all(claim in page for claim in tables["claims"].claim)
    outcomes = tables["cases"].query("outcome != 'wrong from the start'").outcome
    opening = page.partition("<h2")[0]
    assert f"overturns {(outcomes == 'locked').mean():.0%} of the {len(outcomes)} right answers" in opening
    assert ("random directions of like variance, which is the harder test" in opening) == (name in PAGES[1:])
    assert ("may be copying" in opening) == (name not in PARAPHRASES)
    assert tables["example"].question[0] in opening
    assert "The answers are bottom, top." in opening
    assert opening.index("<img") < opening.index("<li>")
    assert 5 <= opening.count("<li>") <= 9


def test_the_report_of_marks_says_what_its_figures_rest_on():
    opening = html.unescape((ROOT / "outputs" / MARKS[0] / "report.html").read_text()).partition("<h2")[0]
    tables = tables_of(MARKS[0])
    lookup = tables["defences"].query("setting == 'after a move' and defence == 'recheck'").lookup.item()
    silenced = tables["route_remedies"].query("condition == 'stale' and arm == 'chosen heads'").right.item()
    assert f"with no model, hits {lookup:.0%}" in opening
    assert f"to {silenced:.0%} under an outdated history" in opening
    assert "the study wrote this history in the answer's own words" in opening
