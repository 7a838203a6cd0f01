"""The committed studies: their notebooks re-execute under nbval, and give the committed tables."""

import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest

from lockin_utils import LockinError, open_run
from lockin_utils.commands import cli
from lockin_utils.commands.pipeline import FOLLOW_UPS, NOTEBOOKS
from lockin_utils.report import write_latex
from lockin_utils.storage import store
from lockin_utils.storage.files import digest
from lockin_utils.study import phases, plan
from lockin_utils.study.interventions import edit_jobs
from lockin_utils.study.measuring import FORBID

from .support import COMMITTED, ROOT, assert_same_tables, copy_of

STORED = [ROOT / f"outputs/{run}/notebooks/{name}.ipynb" for run in COMMITTED for name in NOTEBOOKS + FOLLOW_UPS]
STORED += [ROOT / "outputs/compare/notebooks/compare_models.ipynb"]


def nbval(folder, pattern="*"):
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-q", "-p", "no:cacheprovider"]
    command += sorted(folder.glob(f"notebooks/{pattern}.ipynb"))
    return subprocess.run(command, cwd=folder, env=os.environ | {FORBID: "1"}, capture_output=True, text=True)


@pytest.mark.parametrize("name", [*COMMITTED, "compare"])
def test_nbval_recomputes_every_table(tmp_path, name):
    folder = copy_of(name, tmp_path)
    for other in COMMITTED if name == "compare" else ():
        copy_of(other, tmp_path)
    shutil.rmtree(folder / "tables")
    done = nbval(folder)
    assert done.returncode == 0, done.stdout[-6000:]
    if name != "compare":
        tables = open_run(folder).tables
        tables.save("claims", tables.claims())
        write_latex(tables)
        assert "\\toprule" in (folder / "tables/latex/claims.tex").read_text()
    assert_same_tables(folder, ROOT / "outputs" / name)


def test_a_tampered_measurement_is_caught(tmp_path):
    """Even one whose checksum was made to fit, so that the store accepts it."""
    folder = copy_of(COMMITTED[0], tmp_path)
    run = open_run(folder)
    [key] = run.meter.keys(run.design.query("force == 3").head(1))
    for path in list(folder.glob("measurements/b000.*")):
        records = store.decode(path.read_bytes(), path)
        if "logits" in records.get(key, {}):
            records[key]["logits"] = records[key]["logits"] + [0.5, 0]
            path.unlink()
            (path.parent / f"b000.{digest(store.encode(records))}.safetensors").write_bytes(store.encode(records))
    assert "Cell outputs differ" in nbval(folder, "02*").stdout
    with pytest.raises(AssertionError, match=r"sweep"):
        assert_same_tables(folder, ROOT / "outputs" / COMMITTED[0])


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_stored_notebook_is_the_source_fully_executed(path):
    stored, source = nbformat.read(path, 4).cells, nbformat.read(ROOT / "notebooks" / path.name, 4).cells
    assert [cell.source for cell in stored if cell.id != "injected"] == [cell.source for cell in source]
    assert all(cell.metadata.keys() <= {"tags"} for cell in stored)
    assert all(cell.execution_count for cell in stored if cell.cell_type == "code")
    assert not any(output.get("name") == "stderr" for cell in stored for output in cell.get("outputs", ()))


@pytest.mark.parametrize("name", COMMITTED)
def test_a_committed_study_is_whole_and_grounds(tmp_path, monkeypatch, name):
    monkeypatch.setenv(FORBID, "1")
    copy_of(name, tmp_path)
    run = open_run(tmp_path / f"params/{name}.yaml")
    assert phases.next_phase(run)[1] == []
    assert run.items.groupby("cohort").size().to_dict() == {"behavior": 160, "geometry": 500}
    assert run.gate.passed
    assert run.tables["grounding"].query("rule == 'calibrated'").accuracy.min() >= 0.8
    with pytest.raises(LockinError, match=FORBID):
        run.ask("A note that was never measured.")


def test_golden_keys():
    """If these change, every user's stored measurements are orphaned."""
    run = open_run(ROOT / "outputs" / COMMITTED[0])
    assert run.meter.keys(run.design.head(2)) == ["a1d66a4f2e439da0", "cf853d392a692454"]
    assert edit_jobs(run, plan.restoration(run))[0].keys[:3] == (
        "db6d93ce176f2f97",
        "d76f82e5f1439d11",
        "4a1718b4c262e89d",
    )


def test_figures_are_rebuilt_from_the_tables_without_torch(tmp_path):
    folder = copy_of(COMMITTED[0], tmp_path)
    shutil.rmtree(folder / "figures")
    shutil.rmtree(folder / "measurements")
    code = "import sys; from lockin_utils import cli; sys.exit(cli.main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "figures", folder], check=True)
    names = [sorted(path.name for path in f.glob("figures/*")) for f in (folder, ROOT / "outputs" / COMMITTED[0])]
    assert names[0] == names[1]
    assert len({digest(path.read_bytes()) for path in folder.glob("figures/*")}) == len(names[0])
    assert cli.main(["figures", str(tmp_path)]) == 1


@pytest.mark.parametrize("name", COMMITTED)
def test_the_report_stands_alone(name):
    page, folder = (ROOT / "outputs" / name / "report.html").read_text(), ROOT / "outputs" / name
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "<script" not in page
    assert page.count("<strong>Figure") == len(list(folder.glob("figures/*.png")))
    assert all(claim in page for claim in open_run(folder).tables["claims"].claim)
