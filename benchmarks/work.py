"""Prompts and edits on screenshots of the committed 500M study, by the engine, the rival and a hook loop."""

from functools import partial

import numpy as np
import torch

from lockin_measure.jobs.keys import query_of
from lockin_measure.model.prompt_runs import read
from lockin_measure.stimuli.images import open_image
from lockin_utils import Edit
from tests import plain

from .race import Race, batch_inputs, rival_on, with_kernels

EDITS_OF_A_KIND, RANK = 32, 16


def _with_engine(engine, image, queries, edits):
    prompt_runs = engine.prompt_runs(queries, {queries[0].image: image})
    if edits:
        prompt_runs = [prompt_run.edited((edit,)) for prompt_run in prompt_runs for edit in edits]
    return np.array([reading.logits for reading in read(prompt_runs)])


def _with_rival(engine, image, queries, edits, batch_size):
    with rival_on(engine, image, queries) as rival:
        logits = rival.edits(edits, batch_size) if edits else rival.prompts(batch_size)
    return logits[:, engine.prompt(queries[0]).axis_tokens].numpy()


def with_hooks(engine, image, units):
    """One batch of whole forwards. A unit is a query and its edit."""
    queries, edits = zip(*units, strict=True)

    def change(layer, states):
        return torch.stack([plain.applying(edit)(layer, state) for edit, state in zip(edits, states, strict=True)])

    with with_kernels(engine):
        logits, _ = plain.forward(engine.model, batch_inputs(engine, image, queries), change)
    return logits[:, engine.prompter.encode(queries[0]).axis_tokens]


def _some_edits(layers, width):
    """Their numbers are drawn at random, which does not bear on their time."""
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((len(layers), width, RANK)))[0].swapaxes(1, 2)
    vectors = rng.standard_normal((EDITS_OF_A_KIND, len(layers), width))
    return [*(Edit(layers, basis=basis, reference=z) for z in vectors), *(Edit(layers, e) for e in vectors)]


def races(run):
    engine = run.measurements.local.model._engine

    def race(trials, rival_batch_sizes, edits=None):
        image = open_image(run.folder / trials.image.iloc[0])
        queries = [query_of(trial) for trial in trials.to_dict("records")]
        units = [(query, edit) for query in queries for edit in edits or [Edit()]]
        fast = partial(_with_engine, engine, image, queries, edits)
        rival = partial(_with_rival, engine, image, queries, edits)
        return Race(engine, units, fast, rival, rival_batch_sizes, {"hooks": partial(with_hooks, engine, image)})

    locked = run.tables["cases"].query("outcome == 'locked' and cohort == 'geometry'")
    clean = locked.groupby("scene").filter(lambda rows: len(rows) >= 3).head(3)
    stale = run.design.query("condition == 'stale'").merge(clean[["item"]])
    return {
        "sweep": race(run.design.query("scene == 'b000'"), (5, 10, 20, 40)),
        "geometry": race(run.design.query("scene == 'g000'"), (4, 6, 12)),
        "edits": race(stale, (16, 32, 64), _some_edits(run.layers, engine.head.width)),
    }
