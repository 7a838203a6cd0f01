"""Where attention heads look from the token at which the model decides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.jobs.job import Job, Replay, Rows
from lockin_measure.model import PromptRun, check_layers
from lockin_measure.storage.store import Record
from lockin_measure.tasks import SPANS, START
from lockin_utils.study.run import Run
from lockin_utils.study.tracing import traced_jobs, traced_records

Head = tuple[int, int]  # its layer, and its number there


@dataclass(frozen=True)
class ReadAttention:
    heads: tuple[Head, ...]

    @property
    def layers(self) -> list[int]:
        return sorted({layer for layer, _ in self.heads})

    def rows(self, prompts: Sequence[PromptRun]) -> list[Rows]:
        [prompt_run] = prompts
        return [[prompt_run.watching(self.heads)]]

    def record(self, rows: Rows, prompts: Sequence[PromptRun]) -> Record:
        [prompt_run], [watched] = prompts, rows
        assert watched is not None
        spans = np.full(len(prompt_run.ids), START, object)
        for name in SPANS:  # the place follows the note, and so takes its tokens from it
            spans[prompt_run.spans[name]] = name
        return {"weights": watched.attention(self.heads), "texts": prompt_run.texts, "spans": spans.tolist()}


def attention_jobs(run: Run, trials: pd.DataFrame, heads: Iterable[Head]) -> list[Job]:
    run.measurements.require_weights()
    try:
        work = ReadAttention(tuple((int(layer), int(head)) for layer, head in heads))
    except (TypeError, ValueError):
        raise LockinError("Give the heads as a list of (layer, head), such as [(23, 2)].") from None
    if trials.empty or not work.heads:
        raise LockinError("Give at least one trial and one head.")
    check_layers(tuple(work.layers), run.depth, "The heads'")
    replays = {Replay(work.layers[0]): 1}
    return traced_jobs(run, [trials], ["attention", work.heads], fields=("weights",), work=work, replays=replays)


def as_table(trials: pd.DataFrame, jobs: Sequence[Job], records: Sequence[Record]) -> pd.DataFrame:
    parts = []
    for number, (trial, job, record) in enumerate(zip(trials.to_dict("records"), jobs, records, strict=True)):
        assert isinstance(job.work, ReadAttention)
        about = {"trial": number} | {column: trial[column] for column in ("item", "scene", "condition", "force")}
        tokens = {"position": range(len(record["texts"])), "token": record["texts"], "span": record["spans"]}
        for (layer, head), weights in zip(job.work.heads, record["weights"], strict=True):
            parts.append(pd.DataFrame(about | {"layer": layer, "head": head} | tokens | {"weight": weights}))
    return pd.concat(parts, ignore_index=True).astype({"weight": float})


def attention(run: Run, trials: pd.DataFrame, heads: Iterable[Head]) -> pd.DataFrame:
    """A row for each trial, head and token: its `position`, its text, its `span`, and the `weight` that it gets.

    A head's weights sum to 1. Each token is in one span: `note` leaves out the `place`, and `start` comes first.
    """
    jobs = attention_jobs(run, trials, heads)
    return as_table(trials, jobs, traced_records(run, jobs))


def by_span(looks: pd.DataFrame) -> pd.DataFrame:
    """From `attention`: a row for each trial and head, with its weight `on_` each span, and its `top_` token."""
    keys = ["trial", "item", "scene", "condition", "layer", "head"]
    spans = looks.pivot_table("weight", keys, "span", "sum", sort=False).reindex(columns=[START, *SPANS]).fillna(0)
    top = looks.loc[looks.groupby(keys).weight.idxmax(), [*keys, "token", "span", "weight"]].set_index(keys)
    return spans.rename_axis(columns=None).add_prefix("on_").join(top.add_prefix("top_")).reset_index()
