"""The peak of memory for a model of Qwen3-VL-8B's shape in bfloat16, computed with no GPU and no real weights."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from PIL import Image

from lockin_measure.jobs.evaluator import one_edit_each
from lockin_measure.model import WeightSample, loading
from lockin_measure.params import load_params
from lockin_utils import Edit, open_run
from lockin_utils.study import plan, tracing
from tests import tiny
from tests.support import ROOT, write_params

from .gpu import QWEN3_VL_8B, Processor
from .tensor_bytes import TensorBytes, blank_like

FULL_HD, UHD = (1920, 1088), (3840, 2176)  # as the processor rounds them
PAPER_BUDGET = load_params(ROOT / "params/paper-qwen3-vl-8b.yaml").model.token_budget
# The screenshots in the order that they are met, and the token budget. A small one comes first where it may mislead.
CASES = {
    "make paper, 4K": ([*[FULL_HD] * 5, UHD, UHD], PAPER_BUDGET),
    "full HD, the default budget": ([FULL_HD] * 4, 4096),
    "4K, a budget of 65,536": ([FULL_HD, *[UHD] * 8], 65_536),
}
TRACED = {"a trace in full HD": FULL_HD, "a trace in 4K": UHD}
EDITS_OF_A_CASE, RANK = 2 * (len(plan.PAPER_ARMS) - 1 + 20), 32  # the paper's arms in two modes, with 20 random draws


class ProcessorOfAnySize(Processor):
    def _pixels(self, image):
        self.patches = image.height // self.side, image.width // self.side
        return super()._pixels(image)


def weightless_model():
    """Its weights are allocated and never written to."""
    with torch.device("meta"):
        model = tiny.build("qwen3_vl", QWEN3_VL_8B.vision, QWEN3_VL_8B.text, dtype=torch.bfloat16)
    model.to_empty(device="cpu")
    for tensor in [*model.buffers(), *model.parameters()]:
        tensor.data = blank_like(tensor)
    return model


def study_of(model, sizes, budget, home):
    rows = []
    for number, size in enumerate(sizes):
        Image.new("RGB", size, (number, 0, 0)).save(home / f"{number}.png")
        rows.append({"image": f"{number}.png", "target": "Save", "x1": 9, "y1": 9, "x2": 99, "y2": 49})
    pd.DataFrame(rows).to_csv(home / "set.csv", index=False)
    settings = {"name": "weightless/qwen3-vl", "dtype": "bfloat16", "token_budget": budget}
    dataset, cohorts = {"path": "../set.csv", "unit": "pixels"}, {"behavior": max(len(sizes), 4), "geometry": 0}
    processor = ProcessorOfAnySize(None, model.config.vision_config.patch_size)
    run = open_run(
        write_params(home, model=settings, dataset=dataset, cohorts=cohorts), model=model, processor=processor
    )
    run.measurements.local.model._engine.decoder.most_in_a_pass = budget  # as on a GPU
    return run


def states_and_edits(run):
    """Every condition on every screenshot, and then as many edits of each case as the paper's arms make."""
    by_size = run.design.merge(run.items[["item", "width"]]).sort_values("width", kind="stable").drop(columns="width")
    local, width = run.measurements.local, run.width
    local.perform(run.measurements.trial_jobs(by_size, run.layers))
    stale = by_size.query("force == 3")
    basis = np.broadcast_to(np.eye(RANK, width, dtype=np.float32), (len(run.layers), RANK, width))
    repeated = stale.loc[stale.index.repeat(EDITS_OF_A_CASE // 2)]  # each job has an unedited run too
    local.perform(
        one_edit_each(run.measurements, repeated, [Edit(run.layers, basis=basis, reference=0)] * len(repeated), None)
    )


def a_map(run):
    patches = {(span, layer): Edit([layer], span=span) for span in ("image", "note", "answer") for layer in (0, 18)}
    stale, valid = (run.design.query(rows).head(1) for rows in ("force == 3", "condition == 'valid'"))
    run.measurements.local.perform(tracing.trace_jobs(run, stale, patches, valid))


def peak_of(model, sizes, budget, work):
    with tempfile.TemporaryDirectory() as home:
        run = study_of(model, sizes, budget, Path(home))
        with TensorBytes() as counted:
            work(run)
    return counted.peak


def measure():
    model = weightless_model()
    weights = sum(weight.nbytes for weight in model.parameters())
    cases = {name: (*case, states_and_edits) for name, case in CASES.items()}
    cases |= {name: ([size], 4096, a_map) for name, size in TRACED.items()}
    peaks, no_sample = {}, WeightSample(np.zeros((1, 1)), "bfloat16", "")
    with (  # these would read the weights, or compare numbers that are not computed
        patch.object(loading, "self_check", return_value=0.0),
        patch.object(loading, "sample_weights", return_value=no_sample),
        patch("lockin_measure.model.weights.sample_weights", return_value=no_sample),
        patch("lockin_measure.model.self_check.check_tracing"),
        patch("lockin_measure.model.weights.weights_digest", return_value="weightless"),
    ):
        for name, case in cases.items():
            peaks[name] = round((weights + peak_of(model, *case)) / 1e9, 1)
            print(f"{name}: {peaks[name]} GB", flush=True)
    return {"computed_for_qwen3_vl_8b": {"weights_gb": round(weights / 1e9, 1), "peak_of_tensors_gb": peaks}}
