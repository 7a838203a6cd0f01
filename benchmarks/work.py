"""Three kinds of work on screenshots of the committed 500M study, and three ways to do each."""

from dataclasses import dataclass

import numpy as np
import torch

from lockin_utils import Edit
from lockin_utils.stimuli.images import open_image
from lockin_utils.study.keys import query_of
from tests import plain


@dataclass
class Work:
    image: object
    queries: list
    edits: list  # for each query; the empty edit where it is only read

    @property
    def units(self):
        return [(query, edit) for query, edits in zip(self.queries, self.edits, strict=True) for edit in edits]


def workloads(run):
    def work(trials, edits=None):
        queries = [query_of(trial) for trial in trials.to_dict("records")]
        return Work(open_image(run.folder / trials.image.iloc[0]), queries, edits or [[Edit()]] * len(queries))

    locked = run.tables["cases"].query("outcome == 'locked' and cohort == 'geometry'")
    clean = locked.groupby("scene").filter(lambda rows: len(rows) >= 3).head(3)
    stale, reference = (run.select(name).merge(clean[["item"]]) for name in ("stale", "irrelevant"))
    basis, rng = run.basis(clean.fold.iloc[0]), np.random.default_rng(0)
    edits = [
        [Edit(run.layers, basis=basis, reference=z, strength=strength) for strength in np.linspace(0.1, 1.6, 32)]
        + [Edit(run.layers, rng.standard_normal(z.shape)) for _ in range(32)]
        for z in run.states(reference)
    ]
    by_scene = {"sweep": "b000", "geometry": "g000"}
    return {name: work(run.design[run.design.scene == s]) for name, s in by_scene.items()} | {
        "edits": work(stale, edits)
    }


def with_engine(engine, work):
    """Option logits [units, options]."""
    cases = engine.read(engine.see(work.image), work.queries)
    if len(work.units) == len(cases):
        return np.array([case.reading.logits for case in cases])
    replays = (engine.replay(case, edits) for case, edits in zip(cases, work.edits, strict=True))
    return np.array([reading.logits for readings in replays for reading in readings])


def _batches(engine, image, units, size):
    """The processor's output for each batch, the change that its edits make, and the option ids."""
    prompter = engine.prompter
    for start in range(0, len(units), size):
        queries, edits = zip(*units[start : start + size], strict=True)
        settings = {"padding": True, "padding_side": "left", "return_tensors": "pt", **prompter.params.processor}
        inputs = prompter.processor(
            text=list(map(prompter.render, queries)), images=[[image]] * len(queries), **settings
        )

        def change(layer, states, edits=edits):
            return torch.stack([plain.applying(edit)(layer, state) for edit, state in zip(edits, states, strict=True)])

        yield inputs, change, prompter.option_ids(queries[0])


def with_hooks(engine, image, units, size):
    batches = _batches(engine, image, units, size)
    return np.concatenate([plain.forward(engine.model, inputs, change)[0][:, ids] for inputs, change, ids in batches])


def with_nnsight(engine, wrapped, late_layers, image, units, size):
    results = []
    for inputs, change, ids in _batches(engine, image, units, size):
        with torch.no_grad(), wrapped.trace(**inputs, logits_to_keep=1, use_cache=False):
            for layer in late_layers:
                hidden = wrapped.model.text_model.layers[layer].output
                hidden[:, -1] = change(layer, hidden[:, -1].clone().save())
            logits = wrapped.lm_head.output.save()
        results.append(logits[:, -1, ids].numpy())
    return np.concatenate(results)
