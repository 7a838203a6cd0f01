"""Trials taken apart: their spans, the states there, and many interventions on each."""

import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest
from lockin_measure.arrays import Array
from lockin_measure.jobs.evaluator import Evaluate, evaluate
from lockin_measure.jobs.job import Job, OnePrompt, Replay, Rows, Work
from lockin_measure.model import Block, Edit, Intervention, PromptRun, Span, check_layers
from lockin_measure.stimuli.spans import pieces_of, span_names, traced
from lockin_measure.storage.store import Record, from_16_bits, to_16_bits
from lockin_measure.tasks import IMAGE, SPANS
from lockin_utils.analysis.scoring import logit_columns, score
from lockin_utils.study.run import Run

Interventions = Mapping[Any, Edit | Block | Sequence[Edit | Block]]
# The step between neighbouring numbers, as a share of their size. It moves a margin by about so much of the logits.
ROUNDING = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


class DescribeSpans(OnePrompt):
    def record(self, rows: Rows, prompts: Sequence[PromptRun]) -> Record:
        [prompt_run] = prompts
        ids, spans = prompt_run.ids, []
        for name in SPANS:
            tokens = prompt_run.spans[name].tolist()
            stretches = np.split(np.array(tokens, int), np.flatnonzero(np.diff(tokens) > 1) + 1)
            text = " … ".join(prompt_run.prompt.decode([ids[index] for index in stretch]) for stretch in stretches)
            place = {"first": min(tokens, default=-1), "tokens": len(tokens)}
            spans.append({"span": name, **place, "text": "" if name == IMAGE else text})
        return {"spans": spans, "heads": list(map(list, prompt_run.heads.items()))}


@dataclass(frozen=True)
class ReadSpan(OnePrompt):
    layers: tuple[int, ...]
    span: Span | None
    head: int | None
    dtype: str

    def record(self, rows: Rows, prompts: Sequence[PromptRun]) -> Record:
        states = prompts[0].states(self.layers, self.span, self.head)
        return {f"state{layer}": to_16_bits(own, self.dtype) for layer, own in zip(self.layers, states, strict=True)}


def traced_jobs(run: Run, sides: Sequence[pd.DataFrame], what: object, **job: Any) -> list[Job]:
    """One for each row of the `sides`."""
    run.measurements.require_weights()
    keyed_trials = zip(*map(run.measurements.keyed_trials, sides), strict=True)
    rows = zip(*(side.to_dict("records") for side in sides), strict=True)
    jobs = []
    for own_keyed, trials in zip(keyed_trials, rows, strict=True):
        pieces = tuple(pieces_of(run.params, trial) for trial in trials)
        key = digest([[keyed.key for keyed in own_keyed], pieces, what])
        queries = tuple(traced(keyed.query, own) for keyed, own in zip(own_keyed, pieces, strict=True))
        jobs.append(Job(scene=trials[0]["scene"], queries=queries, keys=(key,), **job))
    return jobs


def traced_records(run: Run, jobs: list[Job]) -> list[Record]:
    run.measurements.measure(jobs, "Tracing")
    return [run.measurements.record(job.keys[0]) for job in jobs]


def description_jobs(run: Run, trials: pd.DataFrame) -> list[Job]:
    return traced_jobs(run, [trials], "spans", fields=("spans", "heads"), work=DescribeSpans())


def spans(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each trial and span: its `first` token, the number of its `tokens`, and their `text`."""
    records = traced_records(run, description_jobs(run, trials))
    return pd.DataFrame(
        [{"item": item, **span} for item, own in zip(trials.item, records, strict=True) for span in own["spans"]]
    )


def heads(run: Run, trials: pd.DataFrame) -> list[tuple[int, int]]:
    """Every attention head, as (layer, head). They are counted in a run of the first trial."""
    [record] = traced_records(run, description_jobs(run, trials.head(1)))
    return [(layer, head) for layer, count in record["heads"] for head in range(count)]


def span_states(
    run: Run, trials: pd.DataFrame, span: Span | None, layers: Sequence[int], head: int | None = None
) -> list[Array]:
    """For each trial, [layers, tokens, d]: the layers' outputs at a span, or what one head of each writes there.

    `None` is the last token.
    """
    return [states[0] for states in zip(*head_states(run, trials, span, [(layers, head)]), strict=True)]


def head_states(
    run: Run, trials: pd.DataFrame, span: Span | None, wanted: Sequence[tuple[Sequence[int], int | None]]
) -> list[list[Array]]:
    """`span_states` for each of several (layers, head), from one run of each trial."""
    run.measurements.require_weights()
    names, by_head = None if span is None else span_names(span), []
    for given_layers, given_head in wanted:
        layers, head = tuple(map(int, given_layers)), None if given_head is None else int(given_head)
        check_layers(layers, run.depth, "A span's")
        work: Work = ReadSpan(layers, names, head, run.measurements.model_info["dtype"])
        fields = tuple(f"state{layer}" for layer in layers)
        by_head.append(traced_jobs(run, [trials], ["span", names, head], fields=fields, work=work))
    run.measurements.measure([job for jobs in by_head for job in jobs], "Tracing")

    def states(job: Job) -> Array:
        return from_16_bits(np.array([run.measurements.record(job.keys[0])[field] for field in job.fields]))

    return [list(map(states, jobs)) for jobs in by_head]


def _content(part: Edit | Block) -> list[object]:
    if isinstance(part, Block):
        return ["block", part.layers, span_names(part.readers), span_names(part.source)]
    arrays = [part.vector, part.basis, part.reference]
    digests = [None if own is None else [own.shape, digest(own.astype(np.float32).tobytes())] for own in arrays]
    span = None if part.span is None else span_names(part.span)
    return ["edit", part.layers, span, part.head, part.strength, part.complement, digests]


def _checked(run: Run, interventions: Interventions, has_toward: bool) -> tuple[Intervention, ...]:
    if not isinstance(interventions, Mapping) or not interventions:
        raise LockinError("Give the interventions as a dict, from a name to an Edit, a Block, or a list of them.")
    every = tuple(tuple(own) if isinstance(own, Sequence) else (own,) for own in interventions.values())
    depth, width = run.depth, run.width
    for part in (part for parts in every for part in parts):
        if isinstance(part, Block):
            part.check(depth)
        elif isinstance(part, Edit):
            part.check(depth, width, has_toward)
        else:
            raise LockinError(f"An intervention is an Edit, a Block, or a list of them; not {part!r}.")
    return every


def _replay(parts: Intervention) -> Replay:
    edits = [part for part in parts if isinstance(part, Edit) and part.layers]
    blocks = [part for part in parts if isinstance(part, Block) and part.layers]
    spans = [span for span in (*(edit.span for edit in edits), *(block.readers for block in blocks)) if span]
    return Replay(
        layer=min((part.first_layer_to_rerun for part in parts if part.layers), default=sys.maxsize),
        spans=tuple(sorted({name for span in spans for name in span_names(span)})),
        after=tuple(sorted({name for block in blocks for name in span_names(block.source)})),
        is_patch=not blocks and all(edit.needs_toward for edit in edits),
    )


def traced_prompt_runs(
    interventions: Sequence[Intervention], own: PromptRun, toward: PromptRun | None = None
) -> list[Rows]:
    """The rows of one record: the unedited run, and one for each intervention whose spans the two runs share."""
    return [[own, *(own.edited(parts, toward) if own.is_aligned(parts, toward) else None for parts in interventions)]]


def trace_jobs(
    run: Run, trials: pd.DataFrame, interventions: Interventions, toward: pd.DataFrame | None = None
) -> list[Job]:
    run.measurements.require_weights()
    if toward is not None and (list(toward.item), list(toward.image)) != (list(trials.item), list(trials.image)):
        raise LockinError("`toward` must have the items of `trials`, in their order and on their screenshots.")
    every = _checked(run, interventions, toward is not None)
    what = ["trace", digest([list(map(_content, parts)) for parts in every])]
    sides = [trials] if toward is None else [trials, toward]
    work = Evaluate(partial(traced_prompt_runs, every))
    return traced_jobs(run, sides, what, fields=("logits",), work=work, replays=Counter(map(_replay, every)))


def _decisions(run: Run, cases: pd.DataFrame, results: Sequence[Record]) -> pd.DataFrame:
    """Under the leading rule."""
    trials = run.with_results(cases, results)
    scored = score(trials, run.leading_offsets.reindex(columns=logit_columns(trials), fill_value=0))
    predicted = scored.predicted_calibrated
    outcomes = {"right": predicted == scored.correct, "locked": predicted == scored.outdated}
    rounding = ROUNDING[run.measurements.model_info["dtype"]] * scored[logit_columns(scored)].abs().max(axis=1)
    return pd.DataFrame({"margin": scored.margin_calibrated, **outcomes, "rounding": rounding})


def trace(
    run: Run,
    trials: pd.DataFrame,
    interventions: Interventions,
    toward: pd.DataFrame | None = None,
    names: Sequence[Hashable] = ("intervention",),
) -> pd.DataFrame:
    """One row for each trial and intervention, with `margin`, `right` and `locked` under the leading rule.

    `was_` columns are of the unedited run. The trials `toward` stand in for a missing reference, token by token, and
    give the `toward_` columns and the `gap`. With several `names`, an intervention's key is a tuple of their values.
    A click is judged by the first token in which the true and the old one differ. A `margin_change` that is smaller
    than its `rounding` may be nothing but the dtype's. Options that are not the study's own are judged by the raw rule.
    """
    if trials.empty:
        raise LockinError("Give at least one trial.")
    jobs = trace_jobs(run, trials, interventions, toward)
    keys = [key if len(names) > 1 else (key,) for key in interventions]
    if not all(isinstance(key, tuple) and len(key) == len(names) for key in keys):
        raise LockinError(f"With the names {list(names)}, each intervention's key must be a tuple of {len(names)}.")
    places, results = evaluate(run.measurements, jobs, "Tracing")
    cases = trials[["item", "scene", "condition", "options", "correct", "outdated"]].reset_index(drop=True)
    decided = _decisions(run, cases.iloc[places.job].reset_index(drop=True), results)
    sides = {"was_": decided[places.row == 0].reset_index(drop=True)}
    if toward is not None:
        others = [{"logits": run.measurements.record(job.keys[0])["toward"], "mass": np.nan} for job in jobs]
        sides["toward_"] = _decisions(run, cases, others)
    for prefix, side in sides.items():
        cases = cases.join(side.drop(columns="rounding").add_prefix(prefix))

    table = cases.drop(columns="options").merge(pd.DataFrame(keys, columns=list(names)), "cross")
    table = table.join(decided[places.row > 0].reset_index(drop=True))
    table["margin_change"] = table.margin - table.was_margin
    if toward is not None:
        table["gap"] = table.toward_margin - table.was_margin
    if uneven := table.item[table.margin.isna()].nunique():
        tell(f"In {uneven} trials, a span has more tokens in one run than in the other. Its patches are left out.")
    return table.dropna(subset="margin").reset_index(drop=True)
