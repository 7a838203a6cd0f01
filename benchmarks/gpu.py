"""`make bench-gpu`: bfloat16 on the tiny families, and the paper's study on random weights of Qwen3-VL-8B's shape.

Nothing is downloaded. The processor is the tests' stand-in, whose tokens are words, with full-HD patches.
"""

import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import transformers

from lockin_measure.chat import CURRENT, Message
from lockin_measure.jobs.keys import query_of
from lockin_measure.model.engine import Engine
from lockin_measure.model.prompts import Prompter
from lockin_measure.model.self_check import check_tracing, self_check
from lockin_measure.params import ModelParams
from lockin_measure.stimuli.images import open_image
from lockin_utils import open_run
from lockin_utils.study import plan
from lockin_utils.study.arms import MODES
from lockin_utils.study.interventions import Experiment, edit_jobs
from tests import plain, tiny
from tests.support import write_params

from .race import timed

FORWARDS = 8  # that the hook loop is timed on
ONE_EDITED_IN = 2  # items; in the committed studies of pages, just under half are clean cases


@dataclass(frozen=True)
class Shape:
    text: dict
    vision: dict
    patches: tuple  # of a screenshot: rows and columns
    study: dict  # changes to the params


QWEN3_VL_8B = Shape(
    {"vocab_size": 151_936, "hidden_size": 4096, "intermediate_size": 12_288, "num_hidden_layers": 36}
    | {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20]}},
    {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "out_hidden_size": 4096}
    | {"patch_size": 16, "deepstack_visual_indexes": [8, 16, 24]},
    (68, 120),
    {
        "cohorts": {"behavior": 160, "geometry": 500},
        "analysis": {"ranks": [2, 4, 8, 16, 32], "rank": 16, "draws": 20, "folds": 5},
    },
)


class Processor(tiny.StandInProcessor):
    def __init__(self, patches, side):
        super().__init__("qwen3_vl")
        self.patches, self.side = patches, side

    def _pixels(self, image):
        rows, columns = self.patches
        pixels = torch.tensor(np.array(image.resize((self.side * columns, self.side * rows)))) / 128 - 1
        two_frames = pixels.reshape(rows * columns, -1).repeat(1, 2)
        return {"pixel_values": two_frames, "image_grid_thw": torch.tensor([[1, rows, columns]])}, rows * columns // 4


def agreement(device, image, queries):
    """For each family, the largest gap between the engine and a plain forward. Too large a one raises.

    A reply after a history and a traced prompt are checked too.
    """
    chat = (Message("user", ("Click Save",)), Message("assistant", ("1 2",)), Message("user", (CURRENT, "Click Save")))
    after_a_step = replace(queries[0], chat=chat)
    gaps = {}
    for family in (family for family in tiny.FAMILIES if family in transformers.CONFIG_MAPPING):
        params = ModelParams(name=family)
        model = tiny.build(family, dtype=torch.bfloat16).to(device)
        engine = Engine(model, Prompter(tiny.StandInProcessor(family), params), params)
        gaps[family] = self_check(engine, image, [after_a_step, *queries[1:]])
        check_tracing(engine, *engine.prompt_runs([replace(queries[0], traced=True)], {queries[0].image: image}))
    return gaps


def measure_the_study(run):
    """Its states, and the paper's edits. Random weights lock in only by accident, so the edited items are given."""
    run.measurements.measure(run.state_jobs() + run.blank_jobs(), "States")
    stale, reference = (run.select(condition)[::ONE_EDITED_IN] for condition in ("stale", "irrelevant"))
    edits = Experiment(stale, reference, plan.arms(run, plan.PAPER_ARMS, MODES))
    run.measurements.measure(edit_jobs(run, edits), "Edits")
    return len(stale)


def hook_loop_seconds(engine, image, queries):
    """For one prompt or edit. Reading its logits waits for the device."""

    def forward(query):
        inputs = engine.prompter.inputs(image, engine.prompter.render(query)).to(
            engine.decoder.device, engine.model.dtype
        )
        plain.forward(engine.model, inputs)

    forward(queries[0])
    return np.mean([timed(lambda query=query: forward(query))[0] for query in queries[:FORWARDS]])


def measure(shape, device):
    with torch.device(device):
        model = tiny.build("qwen3_vl", shape.vision, shape.text, dtype=torch.bfloat16)
    processor = Processor(shape.patches, model.config.vision_config.patch_size)
    with tempfile.TemporaryDirectory() as home:
        settings = {"name": "random/qwen3-vl", "dtype": "bfloat16", "token_budget": 32_768}
        run = open_run(write_params(Path(home), model=settings, **shape.study), model=model, processor=processor)
        trials = run.design[run.design.image == run.design.image[0]].query("condition == 'stale'").to_dict("records")
        image, queries = open_image(run.folder / trials[0]["image"]), list(map(query_of, trials))
        gaps = agreement(device, image, queries)
        seconds, edited = timed(lambda: measure_the_study(run))
    logits = [record["logits"] for record in run.measurements.store.records.values() if "logits" in record]
    forwards = sum(len(np.atleast_2d(own)) for own in logits)
    hook_loop = forwards * hook_loop_seconds(run.measurements.local.model._engine, image, queries)
    return {
        "device": torch.cuda.get_device_name() if device == "cuda" else device,
        "weights": "random",
        "screenshots": run.items.image.nunique(),
        "items": {"all": len(run.items), "edited": edited},
        "prompts_and_edits": forwards,
        "seconds": {"engine": round(seconds, 1), "hooks": round(hook_loop, 1)},
        "speedup": round(hook_loop / seconds, 1),
        "peak_device_memory_gb": round(torch.cuda.max_memory_allocated() / 1e9, 1) if device == "cuda" else None,
        "bfloat16_gaps": gaps,
    }


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU with 40 GB or more, and a build of torch that can use it.")
    results = measure(QWEN3_VL_8B, "cuda")
    Path(sys.argv[1]).write_text(json.dumps(results, indent=2) + "\n")
    print(f"The study took {results['seconds']['engine']} s, {results['speedup']} times less than a hook loop.")
