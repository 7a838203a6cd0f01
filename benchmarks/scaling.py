"""The heaviest notebook, 04_recurrence, on synthetic states of an 8B model's width."""

import resource
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import nbformat
import numpy as np
import pandas as pd

from lockin_measure.params import ModelParams, Params
from lockin_measure.storage.tables import Tables
from lockin_utils.analysis.gate import GROUNDS, Gate
from tests.support import ROOT

WIDTH, LAYERS, SIZES = 4096, 4, (1500, 5000)


def synthetic_run(count, folder):
    rng, scenes = np.random.default_rng(0), np.arange(count) // 4
    pairs = pd.DataFrame({"item": range(count), "scene": scenes, "fold": scenes % 5, "wording": scenes % 4})
    pairs["outdated"] = np.arange(count) % 2
    directions = rng.standard_normal((8, LAYERS * WIDTH))

    def states(_trials):
        planted = rng.standard_normal((count, 8)) @ directions
        return (planted + rng.standard_normal(planted.shape)).reshape(count, LAYERS, WIDTH)

    return SimpleNamespace(
        params=Params(model=ModelParams(name="synthetic")),
        gate=Gate(GROUNDS),
        folder=folder,
        layers=range(LAYERS),
        tables=Tables(folder / "tables"),
        select=lambda *_: pairs,
        states=states,
    )


def measure():
    cells = nbformat.read(ROOT / "notebooks/04_recurrence.ipynb", 4).cells
    seconds = {}
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            with patch("lockin_utils.open_run", return_value=synthetic_run(count, Path(folder))):
                start = time.perf_counter()
                exec("\n".join(cell.source for cell in cells if cell.cell_type == "code"), {})
            seconds[count] = round(time.perf_counter() - start)
        print(f"04_recurrence on {count} synthetic pairs: {seconds[count]} s", flush=True)
    small, large = SIZES
    results = {
        "width": WIDTH,
        "seconds_by_pairs": seconds,
        "time_per_pair_large_over_small": round(seconds[large] / large / (seconds[small] / small), 2),
        "peak_memory_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 1),
    }
    return {"analysis_on_synthetic_states": results}
