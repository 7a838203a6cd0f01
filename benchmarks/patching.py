"""One case's layer-by-span map, by the engine and by nnsight."""

import copy
from contextlib import nullcontext
from functools import partial

import nnsight
import numpy as np
import torch

from lockin_utils.model.features import already_encoded
from lockin_utils.model.kernels import faster_linears
from lockin_utils.model.tracing import Traceable
from lockin_utils.stimuli.images import open_image
from lockin_utils.stimuli.spans import marks_of
from lockin_utils.study import route
from lockin_utils.study.keys import query_of

from .race import Race, batch_inputs


def _with_engine(engine, image, sides, patches):
    view = engine.view_of(image)
    (stale, marks), (valid, valid_marks) = ((Traceable(engine, view, query), marks) for query, marks in sides)
    return stale.logits(marks, [(patch,) for patch in patches], valid.recording(valid_marks))


def _wrapped(model):
    """nnsight hooks every module for good, so it gets modules of its own, with the same weights and kernels."""
    own = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    for layer, forward in faster_linears(own).items():
        layer.forward = forward
    return own, nnsight.NNsight(own)


def _with_nnsight(engine, model, wrapped, image, query, valid, features, patches):
    """A row for each patch. The run with the true note is given, and so is not timed."""
    inputs = batch_inputs(engine, image, [query] * len(patches))
    in_order = sorted(enumerate(patches), key=lambda pair: pair[1].layers)
    changes = [(row, patch.layers[0], valid.tokens(patch.span).tolist()) for row, patch in in_order]
    with torch.no_grad(), already_encoded(model, features * len(patches)) if features else nullcontext():  # noqa: SIM117
        with wrapped.trace(**inputs, logits_to_keep=1, use_cache=False):
            for row, layer, tokens in changes:
                wrapped.model.text_model.layers[layer].output[row, tokens] = valid.outputs[layer][tokens]
            logits = wrapped.lm_head.output.save()
    return np.array(logits[:, -1, valid.options])


def races(run):
    engine = run.meter.engine
    stale, valid = (trials.iloc[0].to_dict() for trials in route.for_maps(run)[:2])
    image = open_image(run.folder / stale["image"])
    sides = [(query_of(trial), marks_of(run.params, trial)) for trial in (stale, valid)]
    view = engine.view_of(image)
    recorded = Traceable(engine, view, sides[1][0]).recording(sides[1][1])
    usual = partial(_with_nnsight, engine, *_wrapped(engine.model), image, sides[0][0], recorded)
    baselines = {
        "nnsight": partial(usual, []),
        "nnsight_given_features": partial(usual, *engine.eyes.features_for([view])),
    }
    patches = list(route.patches(run).values())
    return {"patching": Race(engine, patches, partial(_with_engine, engine, image, sides, patches), baselines)}
