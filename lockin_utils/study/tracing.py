"""Trials taken apart: their spans, the states there, and many interventions on each."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest
from lockin_utils.analysis.scoring import score
from lockin_utils.arrays import Array
from lockin_utils.model.edits import Block, Edit, Intervention, Span, check_layers, span_names
from lockin_utils.stimuli.spans import Piece, marks_of
from lockin_utils.storage.store import Record, from_16_bits, to_16_bits
from lockin_utils.study.jobs import Job, Work
from lockin_utils.study.run import Run
from lockin_utils.study.serving import NEEDS_WEIGHTS

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine
    from lockin_utils.model.tracing import Traceable

Interventions = Mapping[Any, Edit | Block | Sequence[Edit | Block]]
Marks = tuple[Piece, ...]


@dataclass(frozen=True)
class DescribeSpans:
    marks: Marks

    def perform(self, primed: Sequence["Traceable"], engine: "Engine", run: Any) -> list[Record]:
        return [primed[0].describe(self.marks)]


@dataclass(frozen=True)
class ReadSpan:
    marks: Marks
    layers: tuple[int, ...]
    span: Span | None
    head: int | None
    dtype: str

    def perform(self, primed: Sequence["Traceable"], engine: "Engine", run: Any) -> list[Record]:
        states = primed[0].states(self.marks, self.layers, self.span, self.head)
        return [{f"state{layer}": to_16_bits(own, self.dtype) for layer, own in zip(self.layers, states, strict=True)}]


@dataclass(frozen=True)
class Intervene:
    """`logits` has a row for the unedited run, and one for each intervention; NaN if its spans differ in length."""

    marks: tuple[Marks, ...]  # of the trial, and of the one that it is edited toward
    interventions: tuple[Intervention, ...]

    def perform(self, primed: Sequence["Traceable"], engine: "Engine", run: Any) -> list[Record]:
        every = [(), *self.interventions]
        if len(primed) == 1:
            return [{"logits": primed[0].logits(self.marks[0], every)}]
        (own, other), (own_marks, other_marks) = primed, self.marks
        logits = own.logits(own_marks, every, other.recording(other_marks))
        return [{"logits": logits, "toward": other.logits(other_marks, [()])[0]}]


def _jobs(run: Run, sides: Sequence[pd.DataFrame], what: object, fields: tuple[str, ...], work: Any) -> list[Job]:
    """One for each row of the `sides`. `work` takes their marks."""
    if run.params.model.endpoint:
        raise LockinError(NEEDS_WEIGHTS)
    requests = zip(*map(run.meter.requests, sides), strict=True)
    rows = zip(*(side.to_dict("records") for side in sides), strict=True)
    jobs = []
    for own_requests, trials in zip(requests, rows, strict=True):
        marks = tuple(marks_of(run.params, trial) for trial in trials)
        key = digest([[request.key for request in own_requests], marks, what])
        queries = tuple(request.query for request in own_requests)
        made: Work = work(marks)
        jobs.append(Job(trials[0]["scene"], trials[0]["image"], queries, (key,), fields, made, True, trials[0]["item"]))
    return jobs


def _records(run: Run, jobs: list[Job]) -> list[Record]:
    run.meter.measure(jobs, "Tracing")
    return [run.meter.record(job.keys[0]) for job in jobs]


def description_jobs(run: Run, trials: pd.DataFrame) -> list[Job]:
    return _jobs(run, [trials], "spans", ("spans", "heads"), lambda marks: DescribeSpans(marks[0]))


def spans(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each trial and span: its `first` token, the number of its `tokens`, and their `text`."""
    records = _records(run, description_jobs(run, trials))
    return pd.DataFrame(
        [{"item": item, **span} for item, own in zip(trials.item, records, strict=True) for span in own["spans"]]
    )


def heads(run: Run, trials: pd.DataFrame) -> list[tuple[int, int]]:
    """Every attention head, as (layer, head). They are counted in a run of the first trial."""
    [record] = _records(run, description_jobs(run, trials.head(1)))
    return [(layer, head) for layer, count in record["heads"] for head in range(count)]


def span_jobs(run: Run, trials: pd.DataFrame, span: Span | None, layers: Sequence[int], head: int | None) -> list[Job]:
    layers = tuple(map(int, layers))
    check_layers(layers, run.meter.card["depth"], "A span's")
    names, head = span and span_names(span), None if head is None else int(head)
    fields = tuple(f"state{layer}" for layer in layers)
    dtype = run.meter.card["dtype"]
    return _jobs(
        run, [trials], ["span", names, head], fields, lambda marks: ReadSpan(marks[0], layers, names, head, dtype)
    )


def span_states(
    run: Run, trials: pd.DataFrame, span: Span | None, layers: Sequence[int], head: int | None = None
) -> list[Array]:
    """For each trial, [layers, tokens, d]: the layers' outputs at a span, or what one head of each writes there.

    `None` is the last token.
    """
    jobs = span_jobs(run, trials, span, layers, head)
    return [from_16_bits(np.array([own[field] for field in jobs[0].fields])) for own in _records(run, jobs)]


def _content(part: Edit | Block) -> list[object]:
    if isinstance(part, Block):
        return ["block", part.layers, part.readers, part.source]
    arrays = [part.vector, part.basis, part.reference]
    digests = [None if own is None else [own.shape, digest(own.astype(np.float32).tobytes())] for own in arrays]
    return ["edit", part.layers, part.span, part.head, part.strength, part.complement, digests]


def _checked(run: Run, interventions: Interventions, has_toward: bool) -> tuple[Intervention, ...]:
    if not isinstance(interventions, Mapping) or not interventions:
        raise LockinError("Give the interventions as a dict, from a name to an Edit, a Block, or a list of them.")
    every = tuple(tuple(own) if isinstance(own, Sequence) else (own,) for own in interventions.values())
    depth, width = run.meter.card["depth"], run.meter.card["width"]
    for part in (part for parts in every for part in parts):
        if isinstance(part, Block):
            part.check(depth)
        elif isinstance(part, Edit):
            part.check_arrays(depth, width, has_toward)
        else:
            raise LockinError(f"An intervention is an Edit, a Block, or a list of them; not {part!r}.")
    return every


def trace_jobs(
    run: Run, trials: pd.DataFrame, interventions: Interventions, toward: pd.DataFrame | None = None
) -> list[Job]:
    if run.params.model.endpoint:
        raise LockinError(NEEDS_WEIGHTS)
    if toward is not None and (list(toward.item), list(toward.image)) != (list(trials.item), list(trials.image)):
        raise LockinError("`toward` must have the items of `trials`, in their order and on their screenshots.")
    every = _checked(run, interventions, toward is not None)
    what = ["trace", digest([list(map(_content, parts)) for parts in every])]
    sides = [trials] if toward is None else [trials, toward]
    return _jobs(run, sides, what, ("logits",), lambda marks: Intervene(marks, every))


def _decisions(run: Run, cases: pd.DataFrame, logits: Array) -> pd.DataFrame:
    """Under the leading rule."""
    columns = [f"logit_{option}" for option in run.design.options.iloc[0]]
    scored = score(cases.join(pd.DataFrame(logits, columns=columns, dtype=float)), run.leading_offsets)
    predicted = scored.predicted_calibrated
    outcomes = {"right": predicted == scored.correct, "locked": predicted == scored.outdated}
    return pd.DataFrame({"margin": scored.margin_calibrated, **outcomes})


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
    A click is judged by the first token in which the true and the old one differ.
    """
    if trials.empty or (trials.task != run.params.task).any():
        raise LockinError(f"Give at least one trial, and only trials of the study's own task, {run.params.task}.")
    jobs = trace_jobs(run, trials, interventions, toward)
    keys = [key if len(names) > 1 else (key,) for key in interventions]
    if not all(isinstance(key, tuple) and len(key) == len(names) for key in keys):
        raise LockinError(f"With the names {list(names)}, each intervention's key must be a tuple of {len(names)}.")
    records = _records(run, jobs)
    cases = trials[["item", "scene", "condition", "correct", "outdated"]].merge(
        pd.DataFrame(keys, columns=list(names)), "cross"
    )
    logits = np.array([record["logits"] for record in records])
    sides = {"": logits[:, 1:].reshape(len(cases), -1), "was_": logits[:, 0].repeat(len(keys), axis=0)}
    if toward is not None:
        sides["toward_"] = np.array([record["toward"] for record in records]).repeat(len(keys), axis=0)
    table = pd.concat(
        [cases, *(_decisions(run, cases, own).add_prefix(prefix) for prefix, own in sides.items())], axis=1
    )
    table["margin_change"] = table.margin - table.was_margin
    if toward is not None:
        table["gap"] = table.toward_margin - table.was_margin
    if uneven := table.item[table.margin.isna()].nunique():
        tell(f"In {uneven} trials, a span has more tokens in one run than in the other. Its patches are left out.")
    return table.dropna(subset="margin").reset_index(drop=True)
