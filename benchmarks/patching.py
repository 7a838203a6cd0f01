"""One case's layer-by-span map, by the engine and by nnsight."""

import copy
from dataclasses import replace
from functools import partial

import nnsight
import numpy as np
import torch

from lockin_utils.model.kernels import faster_linears
from lockin_utils.model.lanes import read
from lockin_utils.model.vision import already_encoded
from lockin_utils.stimuli.images import open_image
from lockin_utils.stimuli.spans import marks_of
from lockin_utils.study import route
from lockin_utils.study.keys import query_of
from lockin_utils.tasks import SPANS

from .race import Race, batch_inputs


def _with_engine(engine, image, queries, patches):
    stale, valid = engine.lanes(queries, {queries[0].image: image})
    return np.array([reading.logits for reading in read([stale.edited((patch,), valid) for patch in patches])])


def _wrapped(model):
    """nnsight hooks every module for good, so it gets modules of its own, with the same weights and kernels."""
    own = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    for layer, forward in faster_linears(own).items():
        layer.forward = forward
    return own, nnsight.NNsight(own)


def _with_nnsight(engine, model, wrapped, image, query, valid, outputs, features, patches):
    """A row for each patch. The run with the true note is given, and so is not timed."""
    inputs = batch_inputs(engine, image, [query] * len(patches))
    in_order = sorted(enumerate(patches), key=lambda pair: pair[1].layers)
    changes = [(row, patch.layers[0], valid.tokens(patch.span).tolist()) for row, patch in in_order]
    with torch.no_grad(), already_encoded(model, features * len(patches)):  # noqa: SIM117
        with wrapped.trace(**inputs, logits_to_keep=1, use_cache=False):
            for row, layer, tokens in changes:
                wrapped.model.text_model.layers[layer].output[row, tokens] = outputs[layer][tokens]
            logits = wrapped.lm_head.output.save()
    return np.array(logits[:, -1, valid.prompt.axis_tokens])


def races(run):
    engine = run.meter.local.engine
    trials = [trials.iloc[0].to_dict() for trials in route.for_maps(run)[:2]]
    image = open_image(run.folder / trials[0]["image"])
    queries = [replace(query_of(trial), marks=marks_of(run.params, trial)) for trial in trials]
    [valid] = engine.lanes(queries[1:], {queries[1].image: image})
    outputs = torch.tensor(np.array(valid.states(range(len(engine.decoder.layers)), SPANS)))
    outputs = torch.nn.functional.pad(outputs, (0, 0, valid.tokens(SPANS)[0], 0))  # tokens before the first span
    usual = partial(_with_nnsight, engine, *_wrapped(engine.model), image, queries[0], valid, outputs)
    baselines = {"nnsight": partial(usual, []), "nnsight_given_features": partial(usual, valid.opening.features)}
    patches = list(route.patches(run).values())
    return {"patching": Race(engine, patches, partial(_with_engine, engine, image, queries, patches), baselines)}
