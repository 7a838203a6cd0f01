"""Paths and helpers that several test files share."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import yaml
from PIL import Image

from lockin_app.pipeline import batch

ROOT = Path(__file__).parent.parent
LOCKIN = [sys.executable, "-m", "lockin_utils"]
DRAWN = ("smolvlm-256m", "smolvlm-500m")
PAGES = ("pages-smolvlm-256m", "pages-smolvlm-500m", "pages-smolvlm2-256m", "pages-smolvlm2-500m")
PARAPHRASES = tuple(name.replace("pages", "paraphrase") for name in PAGES)
MARKS = ("marks-smolvlm-500m", "marks-smolvlm2-500m")
CLICKS = "clicks-smolvlm-256m"
MEASURED = PAGES[0]  # the committed study that keeps its measurements
SMALL = {
    "model": {"name": "planted/model", "dtype": "float32"},
    "cohorts": {"behavior": 16, "geometry": 32},
    "analysis": {"ranks": [2, 4], "rank": 4, "draws": 2, "folds": 4, "subsample": 0},
}


def write_params(home, name="study", **changes):
    """`home/params/<name>.yaml`: a small study, with each section of `changes` merged in."""
    content = SMALL | {key: SMALL.get(key, {}) | new if isinstance(new, dict) else new for key, new in changes.items()}
    path = home / "params" / f"{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(content, allow_unicode=True), encoding="utf-8")
    return path


def assert_same_tables(folder, other, tolerance=1e-4):
    names, others = (sorted(path.relative_to(f) for path in f.glob("tables/**/*.csv")) for f in (folder, other))
    assert names and names == others
    for name in names:
        one, two = pd.read_csv(folder / name), pd.read_csv(other / name)
        pd.testing.assert_frame_equal(one, two, rtol=tolerance, atol=tolerance, obj=str(name))


def lockin(*arguments, **settings):
    """The command, in a process of its own."""
    return subprocess.run([*LOCKIN, *map(str, arguments)], capture_output=True, text=True, check=False, **settings)


def copy_of(name, home):
    """A committed study and its params, laid out under `home` as in the checkout."""
    shutil.copytree(ROOT / "params", home / "params", dirs_exist_ok=True)
    if not (home / "data").exists():
        for dataset in ("pages", "marks"):
            shutil.copytree(ROOT / "data" / dataset, home / "data" / dataset)
    local = shutil.ignore_patterns("scratch", "saved", "origin", "slurm", "variants")
    return shutil.copytree(ROOT / "outputs" / name, home / "outputs" / name, ignore=local)


def write_dataset(home, scenes, labels=("Save", "Open")):
    """`home/set.csv`: plain screenshots, each with the first label at the top and the second at the bottom."""
    rows = []
    for number in range(scenes):
        Image.new("RGB", (60, 40), (number % 256, 90 + number // 256, 90)).save(home / f"{number}.png")
        rows += [(f"{number}.png", labels[0], 2, 2, 28, 18), (f"{number}.png", labels[1], 32, 22, 58, 38)]
    pd.DataFrame(rows, columns=["image", "target", "x1", "y1", "x2", "y2"]).to_csv(home / "set.csv", index=False)
    return "../set.csv"


def run_cells(notebook, folder):
    """Run All in this process, which is quicker than a kernel and sees the planted model. Returns the variables."""
    variables = {}
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder):
        exec("\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code"), variables)
    return variables


def run_notebook(path, folder=None, **parameters):
    notebook = batch.with_parameters(nbformat.read(path, 4), parameters, path.name)
    return run_cells(notebook, folder or path.parent)


def snapshot(folder):
    """The bytes of a study's results and scenes."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    apart = ("variants", "measurements", "scratch", ".lock", ".lock-publishing")
    return {path: path.read_bytes() for path in files if path.relative_to(folder).parts[0] not in apart}
