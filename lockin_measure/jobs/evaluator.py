"""The one evaluator, behind `run.edit`, `intervene` and `trace`: runs of a trial, each under one intervention.

Every result is a record with a row for each run. The first run of a job is the unedited one, run in the same way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_measure.jobs.job import Job, Replay, Rows
from lockin_measure.jobs.measurements import Measurements
from lockin_measure.model import Edit, PromptRun
from lockin_measure.storage.store import Record


@dataclass(frozen=True)
class Evaluate:
    """`edited` takes a trial's run, and that of the trial that it is edited toward, if there is one."""

    edited: Callable[..., Sequence[Rows]]
    kl: bool = False  # also each row's divergence from that other trial

    def rows(self, prompts: Sequence[PromptRun]) -> Sequence[Rows]:
        return self.edited(*prompts)

    def record(self, rows: Rows, prompts: Sequence[PromptRun]) -> Record:
        own, toward = prompts[0], prompts[-1]
        missing = np.full(len(own.prompt.answers), np.nan)
        record: Record = {
            "logits": np.array(
                [prompt_run.reading.logits if prompt_run else missing for prompt_run in rows], np.float32
            ),
            "mass": np.array([prompt_run.reading.mass if prompt_run else np.nan for prompt_run in rows], np.float32),
        }
        if own.prompt.generates:
            record["reply"] = [prompt_run.reading.reply for prompt_run in rows if prompt_run]
        if self.kl:
            record["kl"] = toward.divergences([prompt_run for prompt_run in rows if prompt_run])
        if len(prompts) > 1 and toward.spans:  # a traced click is not scored as its trial is
            record["toward"] = toward.reading.logits
        return record


def _as_rows(record: Record) -> list[Record]:
    """An edit that release 0.2 stored has one row and no axis for it, and a trace has no mass."""
    logits = np.atleast_2d(record["logits"])
    columns = {"logits": logits, "mass": np.full(len(logits), np.nan)}
    columns |= {field: np.atleast_1d(record[field]).tolist() for field in ("mass", "reply", "kl") if field in record}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def evaluate(measurements: Measurements, jobs: Sequence[Job], label: str) -> tuple[pd.DataFrame, list[Record]]:
    """Each row's result, and a table of where it belongs: the numbers of its `job`, its `key` there, and its `row`."""
    measurements.measure(jobs, label)
    places, results = [], []
    for job_number, job in enumerate(job for job in jobs if isinstance(job.work, Evaluate)):
        for key_number, key in enumerate(job.keys):
            rows = _as_rows(measurements.record(key))
            places += [(job_number, key_number, row) for row in range(len(rows))]
            results += rows
    return pd.DataFrame(places, columns=["job", "key", "row"], dtype=int), results


def _without_and_with(edit: Edit, own: PromptRun, toward: PromptRun | None = None) -> list[Rows]:
    entry = edit.first_layer_to_rerun if edit.layers else own.depth
    edit = replace(edit, reference=None) if toward else edit
    return [[own.edited((), entry=entry)], [own.edited((edit,), toward, entry)]]


def one_edit_each(
    measurements: Measurements, trials: pd.DataFrame, edits: Sequence[Edit], toward: pd.DataFrame | None
) -> list[Job]:
    """The jobs of `run.edit`."""
    measurements.require_weights()
    if len(edits) != len(trials):
        raise LockinError(f"Give one edit per trial: there are {len(trials)} trials and {len(edits)} edits.")
    if toward is not None and list(toward.item) != list(trials.item):
        raise LockinError("`toward` must have the items of `trials`, in their order.")
    sides = zip(*(measurements.keyed_trials(side) for side in (trials, toward) if side is not None), strict=True)
    jobs = []
    for scene, (own, *others), edit in zip(trials.scene, sides, edits, strict=True):
        if edit.span is not None or edit.head is not None:
            raise LockinError("An edit at a span or on a head is run by `trace(run, trials, {name: edit})`.")
        edit.check(measurements.model_info["depth"], measurements.model_info["width"], has_toward=bool(others))
        content = [digest(np.asarray(part, np.float32).tobytes()) for part in edit.content()]
        content += [other.key for other in others]
        job = Job(
            scene=scene,
            queries=tuple(side.query for side in (own, *others)),
            keys=(digest([own.key, "unedited"]), digest([own.key, "edit", content])),
            fields=("logits",),
            work=Evaluate(partial(_without_and_with, edit)),
            replays={Replay(min(edit.layers, default=measurements.model_info["depth"]) + 1): 2},
        )
        jobs.append(job)
    return jobs
