"""Paths and helpers that several test files share."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import yaml

ROOT = Path(__file__).parent.parent
LOCKIN = [sys.executable, "-m", "lockin_utils"]
COMMITTED = ("smolvlm-256m", "smolvlm-500m")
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
    local = shutil.ignore_patterns("scratch", "saved", "slurm")
    return shutil.copytree(ROOT / "outputs" / name, home / "outputs" / name, ignore=local)
