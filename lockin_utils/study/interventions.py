"""Run arms on pairs of trials, and tabulate what each edit did."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lockin_utils.analysis.scoring import by_rule, score
from lockin_utils.arrays import Array
from lockin_utils.storage.files import digest
from lockin_utils.storage.store import Record
from lockin_utils.study.arms import MATCHED, PROJECTORS, Arm, Pair, run_arms
from lockin_utils.study.measuring import Job, query_of
from lockin_utils.study.run import Run

if TYPE_CHECKING:
    from lockin_utils.model.engine import Case

# The baseline goes through the same replay as the edits, since half precision rounds each path differently.
UNEDITED = Arm("none", "live", 0, 0.0, ())


@dataclass(frozen=True, eq=False)
class Experiment:
    """Edit each trial of `edited` toward the same row of `toward`, once per arm."""

    edited: pd.DataFrame
    toward: pd.DataFrame
    arms: Sequence[Arm]
    kl: bool = False  # also record the divergence from `toward`, which must then be run again


def pair_for(run: Run, fold: int, keys: Sequence[str], cases: Sequence["Case"]) -> Pair:
    """`keys` and `cases` are those of the edited trial, then of the one that it is edited toward."""

    def states(side: int, layers: tuple[int, ...]) -> Array:
        if run.meter.store.missing(keys[side], tuple(f"state{layer}" for layer in layers)):
            return run.meter.rounded(cases[side].reading.vectors[list(layers)])
        return run.meter.states([keys[side]], layers)[0]

    axes, seed = run.meter.engine.head.answer_axes(cases[0].options), [run.params.seed, 4, int(keys[0], 16)]
    return Pair(run.subspaces, fold, partial(states, 0), partial(states, 1), axes, seed, run.params.analysis.draws)


def _recipe(run: Run, arm: Arm, fold: int) -> list[Any]:
    source = "stale" if arm.name in MATCHED else PROJECTORS.get(arm.name)
    draws = run.params.analysis.draws if arm.name == "random" else None
    return [*astuple(arm), run.params.seed, draws, source and [fold, run.subspaces.name(source, fold)]]


def edit_jobs(run: Run, experiment: Experiment) -> list[Job]:
    """One job per pair. Its keys are the baseline's, then each arm's."""
    arms, meter = [UNEDITED, *experiment.arms], run.meter
    needed = tuple({f"state{layer}" for arm in arms for layer in arm.layers})
    recipes = {fold: [digest(_recipe(run, arm, int(fold))) for arm in arms] for fold in experiment.edited.fold.unique()}

    def job(edited: dict[Any, Any], toward: dict[Any, Any], *keys: str) -> Job:
        def compute(cases: Sequence["Case"]) -> list[Record]:
            records = []
            pair = pair_for(run, edited["fold"], keys, cases)
            for draws in run_arms(arms, pair, partial(meter.engine.replay, cases[0])):
                record = {"logits": [r.logits for r in draws], "mass": [r.mass for r in draws]}
                if experiment.kl:
                    target = cases[1].reading.log_probs
                    record["kl"] = [np.exp(target) @ (target - r.log_probs) for r in draws]
                records.append({field: np.array(values, np.float32) for field, values in record.items()})
            return records

        both = experiment.kl or meter.store.missing(keys[1], needed)
        queries = (query_of(edited), query_of(toward))[: 1 + both]
        results = tuple(digest([*keys, recipe]) for recipe in recipes[edited["fold"]])
        fields = ("logits", "kl") if experiment.kl else ("logits",)
        return Job(edited["scene"], edited["image"], queries, results, fields, compute)

    sides = (experiment.edited, experiment.toward)
    jobs = list(map(job, *(side.to_dict("records") for side in sides), *map(meter.keys, sides)))
    return jobs + meter.trial_jobs(pd.concat(sides))


def intervene(run: Run, experiment: Experiment) -> pd.DataFrame:
    """One row per rule, item, arm and draw, the unedited `none` included.

    `right`, `locked` and `other` are the outcome after the edit; `was_` columns are from before it, and `toward_`
    ones from the other trial. `gap` is the margin change that would reach that trial. `clean` marks lock-in.
    """
    jobs, arms = edit_jobs(run, experiment), [UNEDITED, *experiment.arms]
    run.meter.measure(jobs, "Editing")
    rows, records = [], []
    for position, job in enumerate(jobs[: len(experiment.edited)]):
        for arm, stored in zip(arms, map(run.meter.record, job.keys), strict=True):
            for draw, logits in enumerate(stored["logits"]):
                layer = arm.layers[0] if len(arm.layers) == 1 else -1
                kl = float(stored["kl"][draw]) if experiment.kl else np.nan
                rows.append((position, arm.name, arm.mode, arm.rank, arm.strength, layer, draw, kl))
                records.append({"logits": logits, "mass": stored["mass"][draw]})
    table = pd.DataFrame(rows, columns=["position", "arm", "mode", "rank", "strength", "layer", "draw", "kl"])
    cases = experiment.edited[["item", "scene", "cohort", "fold", "options", "correct", "outdated"]]
    table = cases.iloc[table.pop("position")].reset_index(drop=True).join(table)

    same_task = (experiment.toward.task == run.params.task).all()
    offsets = run.offsets if same_task else run.calibrate(experiment.toward)
    after = by_rule(score(run.with_logits(table, records), offsets)).drop(columns="options")
    for prefix, side in (
        ("was_", after[after.arm == "none"]),
        ("toward_", by_rule(run.measure(experiment.toward, offsets))),
    ):
        after = after.merge(
            side.set_index(["item", "rule"])[["right", "locked", "margin"]].add_prefix(prefix).reset_index()
        )
    return after.assign(
        margin_change=after.margin - after.was_margin,
        gap=after.toward_margin - after.was_margin,
        clean=after.toward_right & after.was_locked,
    )
