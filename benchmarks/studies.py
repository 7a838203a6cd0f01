"""Whole studies from nothing: their time beside what `lockin check` said, and the quick one's beside its floor.

The floor is the arithmetic that the engine does, at the rate of one large product on this machine.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import yaml

from lockin_app.commands import check, cli
from lockin_measure.params import load_params, with_changes
from lockin_measure.storage.manifest import with_absolute_paths
from tests.support import CLICKS, MARKS, ROOT

from .race import flops_of, timed
from .speed import matmul_rate

FEW = {"cohorts": {"behavior": 8, "geometry": 28}}
ANALYSIS = {"folds": 3, "rank": 2, "ranks": [1, 2], "draws": 2, "inside": 8, "edit_anyway": True}
ROUTE = {"choosing": 1, "testing": 2, "maps": 1, "heads": 4, "draws": 1}
PLANNED = ["06_controls", "08_route"]  # the cost of any other notebook is not estimated
# Those of marks and clicks are cut down to some minutes each, and keep every phase.
STUDIES = {
    "notes": ("quick", {}),
    "marks": (MARKS[0], FEW | {"analysis": ANALYSIS | {"subsample": 1}, "route": ROUTE, "notebooks": PLANNED}),
    "clicks": (CLICKS, FEW | {"analysis": ANALYSIS, "route": ROUTE}),
}


def write_params(name, changes, home):
    params = with_changes(with_absolute_paths(load_params(ROOT / f"params/{name}.yaml"), ROOT / "params"), changes)
    (home / "study.yaml").write_text(yaml.safe_dump(params.model_dump(exclude_unset=True)))
    return home / "study.yaml"


def predicted_seconds(params):
    said, predict = [], check.predicted_cost
    with patch.object(check, "predicted_cost", lambda *given: said.append(predict(*given)) or said[-1]):
        cli.main(["check", str(params), "--out", str(params.parent / "checked")])
    [(seconds, _megabytes)] = said
    return seconds


def run(params):
    """The seconds of `lockin run`, in a process of its own, and the arithmetic of that process."""
    counted = params.with_name("flops.json")
    command = [sys.executable, "-m", __name__, params, counted]
    seconds, _ = timed(lambda: subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL))
    return seconds, json.loads(counted.read_text())


def measure(kinds=STUDIES):
    results = {}
    for kind in kinds:
        with tempfile.TemporaryDirectory() as home:
            params = write_params(*STUDIES[kind], Path(home))
            predicted, rate = predicted_seconds(params), matmul_rate()
            seconds, flops = run(params)
        own = {"seconds": round(seconds), "predicted": round(predicted)}
        own["predicted_over_measured"] = round(predicted / seconds, 2)
        if kind == "notes":  # the others' notebooks measure too, which is not counted
            floor = flops / max(rate, matmul_rate())
            own |= {"floor": round(floor), "measured_over_floor": round(seconds / floor, 2)}
        results[kind] = own
        print(kind, own, flush=True)
    return {"whole_studies": results}


if __name__ == "__main__":
    params, counted = sys.argv[1:]
    Path(counted).write_text(json.dumps(flops_of(lambda: cli.main(["run", params]) and sys.exit(1))))
