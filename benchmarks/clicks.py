"""The replies to 24 requests on one screenshot, by the engine, the rival and `generate`."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from lockin_measure.jobs.keys import query_of
from lockin_measure.model.prompt_runs import read
from lockin_measure.stimuli.images import open_image

from .race import Race, batch_inputs, rival_on, with_kernels

REPLIES = 24


def _with_engine(engine, image, queries):
    prompt_runs = engine.prompt_runs([replace(query, answers=()) for query in queries], {queries[0].image: image})
    return np.array([reading.reply for reading in read(prompt_runs)])


def _with_rival(engine, image, queries, batch_size):
    with rival_on(engine, image, queries) as rival:
        replies = rival.replies(queries[0].longest_reply, engine.head.stops, batch_size)
    return np.array([text.strip() for text in engine.prompter.tokenizer.batch_decode(replies)])


def _with_generate(engine, image, queries):
    inputs = batch_inputs(engine, image, queries)
    settings = {"max_new_tokens": queries[0].longest_reply, "do_sample": False, "eos_token_id": list(engine.head.stops)}
    with with_kernels(engine), torch.inference_mode():
        written = engine.model.generate(**inputs, **settings)[:, inputs["input_ids"].shape[1] :]
    return np.array(
        [text.strip() for text in engine.prompter.tokenizer.batch_decode(written, skip_special_tokens=True)]
    )


def races(run):
    trials = run.design[run.design.image == run.design.image.value_counts().idxmax()].head(REPLIES)
    assert len(trials) == REPLIES
    engine, image = run.measurements.local.model._engine, open_image(run.folder / trials.image.iloc[0])
    queries = [query_of(trial) for trial in trials.to_dict("records")]
    fast = partial(_with_engine, engine, image, queries)
    baselines = {"generate": partial(_with_generate, engine, image)}
    assert len({query.start for query in queries}) == 1, "or the rival could not share the screenshot"
    rival = partial(_with_rival, engine, image, queries)
    return {"clicks": Race(engine, queries, fast, rival, (6, 12, REPLIES), baselines, batch_sizes=(4, REPLIES))}
