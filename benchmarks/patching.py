"""One case's layer-by-span map, by the engine, the rival and nnsight."""

import copy
from functools import partial

import nnsight
import numpy as np
import torch

from lockin_measure.jobs.keys import query_of
from lockin_measure.model.kernels import faster_linears
from lockin_measure.model.prompt_runs import read
from lockin_measure.stimuli.images import open_image
from lockin_measure.stimuli.spans import name_spans, pieces_of, traced
from lockin_measure.tasks import SPANS
from lockin_utils.study import route

from .race import Race, batch_inputs, rival_on


def _prompt_runs(engine, image, queries):
    prompt_runs = engine.prompt_runs(queries, {queries[0].image: image})
    for prompt_run in prompt_runs:
        name_spans(prompt_run, prompt_run.prompt.query)
    return prompt_runs


def _with_rival(engine, image, queries, places, batch_size):
    """Each patch's layer and tokens are given, and so are not timed."""
    with rival_on(engine, image, queries) as rival:
        return rival.patches(places, batch_size)[:, engine.prompt(queries[0]).axis_tokens].numpy()


def _with_engine(engine, image, queries, patches):
    stale, valid = _prompt_runs(engine, image, queries)
    return np.array([reading.logits for reading in read([stale.edited((patch,), valid) for patch in patches])])


def _wrapped(model):
    """nnsight hooks every module for good, so it gets modules of its own, with the same weights and kernels."""
    own = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    for layer, forward in faster_linears(own).items():
        layer.forward = forward
    return own, nnsight.NNsight(own)


def _with_nnsight(engine, model, wrapped, image, query, valid, outputs, patches):
    """A row for each patch. The run with the true note is given, and so is not timed."""
    inputs = batch_inputs(engine, image, [query] * len(patches))
    in_order = sorted(enumerate(patches), key=lambda pair: pair[1].layers)
    changes = [(row, patch.layers[0], valid.tokens(patch.span).tolist()) for row, patch in in_order]
    with torch.no_grad():  # noqa: SIM117
        with wrapped.trace(**inputs, logits_to_keep=1, use_cache=False):
            for row, layer, tokens in changes:
                wrapped.model.text_model.layers[layer].output[row, tokens] = outputs[layer][tokens]
            logits = wrapped.lm_head.output.save()
    return np.array(logits[:, -1, valid.prompt.axis_tokens])


def races(run):
    engine = run.measurements.local.model._engine
    trials = [trials.iloc[0].to_dict() for trials in route.for_maps(run)[:2]]
    image = open_image(run.folder / trials[0]["image"])
    queries = [traced(query_of(trial), pieces_of(run.params, trial)) for trial in trials]
    [valid] = _prompt_runs(engine, image, queries[1:])
    outputs = torch.tensor(np.array(valid.states(range(len(engine.decoder.layers)), SPANS)))
    outputs = torch.nn.functional.pad(outputs, (0, 0, valid.tokens(SPANS)[0], 0))  # tokens before the first span
    usual = partial(_with_nnsight, engine, *_wrapped(engine.model), image, queries[0], valid, outputs)
    baselines = {"nnsight": usual}
    patches = list(route.patches(run).values())
    places = [(patch.layers[0], torch.tensor(valid.tokens(patch.span))) for patch in patches]
    fast, rival = (
        partial(_with_engine, engine, image, queries, patches),
        partial(_with_rival, engine, image, queries, places),
    )
    return {"patching": Race(engine, patches, fast, rival, (10, 30, 60), baselines)}
