"""Run arms on pairs of trials, and tabulate what each edit did."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_utils.analysis.scoring import by_rule, score
from lockin_utils.arrays import Array
from lockin_utils.model.edits import Reading
from lockin_utils.storage.store import Record
from lockin_utils.study.arms import UNEDITED, Arm, Pair, Treatment, key_of, run_arms
from lockin_utils.study.click_arms import run_click_arms
from lockin_utils.study.jobs import Job
from lockin_utils.study.run import Run
from lockin_utils.tasks import CLICK

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine, Primed


@dataclass(frozen=True, eq=False)
class Experiment:
    """Edit each trial of `edited` toward the trial of the same item in `toward`, once per arm."""

    edited: pd.DataFrame
    toward: pd.DataFrame
    arms: Sequence[Arm]
    kl: bool = False  # also record the divergence from `toward`, which must then be run again

    def __post_init__(self) -> None:
        for name, items in (("edited", self.edited.item), ("toward", self.toward.item)):
            if not items.is_unique:
                repeated = items[items.duplicated()].iloc[0]
                raise LockinError(f"`{name}` has several trials of item {repeated}. Keep one condition and one force.")
        if unpaired := set(self.edited.item) ^ set(self.toward.item):
            raise LockinError(f"`edited` and `toward` must have the same items, and only one has {min(unpaired)}.")
        order = pd.Index(self.toward.item).get_indexer(pd.Index(self.edited.item))
        object.__setattr__(self, "toward", self.toward.iloc[order])


def pair_for(run: Run, fold: int, keys: Sequence[str], primed: Sequence["Primed"]) -> Pair:
    """`keys` and `primed` are those of the edited trial, then of the one that it is edited toward."""
    meter = run.meter

    def states(side: int, layers: tuple[int, ...]) -> Array:
        if meter.store.missing(keys[side], tuple(f"state{layer}" for layer in layers)):
            return meter.rounded(primed[side].reading.vectors[list(layers)])
        return meter.states([keys[side]], layers)[0]

    return Pair(
        run.subspaces,
        fold,
        edited=partial(states, 0),
        toward=partial(states, 1),
        answer_axes=meter.engine.head.answer_axes(primed[0].options),
        last_layer=meter.card["depth"] - 1,
        seed=[run.params.seed, 4, int(keys[0], 16)],
        draws=run.params.analysis.draws,
    )


def _record(draws: Sequence[Reading], toward: Reading | None = None) -> Record:
    """Of one arm. With `toward`, it has each draw's divergence from that."""
    values = {"logits": [draw.logits for draw in draws], "mass": [draw.mass for draw in draws]}
    if toward:
        values["kl"] = [np.exp(toward.log_probs) @ (toward.log_probs - draw.log_probs) for draw in draws]
    numbers = {field: np.array(own, np.float32) for field, own in values.items()}
    replies = [draw.reply for draw in draws if draw.reply is not None]
    return numbers | ({"reply": replies} if replies else {})


@dataclass(frozen=True)
class ApplyArms:
    """The logits of one trial after each arm."""

    arms: tuple[Arm, ...]
    fold: int
    trial_keys: tuple[str, str]
    kl: bool

    @staticmethod
    def perform_all(
        works: Sequence["ApplyArms"], prompts: Sequence[Sequence["Primed"]], engine: "Engine", run: Run
    ) -> list[list[Record]]:
        treatments = [
            Treatment(primed[0], pair_for(run, work.fold, work.trial_keys, primed), work.arms)
            for work, primed in zip(works, prompts, strict=True)
        ]
        records = []
        for work, primed, by_arm in zip(works, prompts, run_arms(engine, treatments), strict=True):
            toward = primed[1].reading if work.kl else None
            records.append([_record(draws, toward) for draws in by_arm])
        return records


@dataclass(frozen=True)
class ApplyArmsToClick:
    """The same, on every token of a click."""

    arms: tuple[Arm, ...]
    fold: int
    trial_keys: tuple[str, str]

    def perform(self, primed: Sequence[Any], engine: "Engine", run: Run) -> list[Record]:
        pair = pair_for(run, self.fold, self.trial_keys, primed)
        return [_record(draws) for draws in run_click_arms(self.arms, pair, primed[0], primed[1])]


def edit_jobs(run: Run, experiment: Experiment) -> list[Job]:
    """One job per pair, whose keys are the baseline's and then each arm's. The two trials' own jobs follow."""
    meter, edited = run.meter, experiment.edited
    is_click = run.params.task == CLICK
    if is_click and experiment.kl:
        raise LockinError("`kl` compares one next token, and a click has several. Leave it out.")
    arms = (UNEDITED, *experiment.arms)
    states = tuple({f"state{layer}" for arm in arms for layer in arm.layers})
    fields = ("logits", "kl") if experiment.kl else ("logits",)
    folds = edited.fold.tolist()
    arm_keys = {fold: [digest(key_of(arm, run.subspaces, fold)) for arm in arms] for fold in set(folds)}
    jobs = []
    requests = zip(meter.requests(edited), meter.requests(experiment.toward), strict=True)
    for scene, image, fold, (own, toward) in zip(edited.scene, edited.image, folds, requests, strict=True):
        trial_keys = (own.key, toward.key)
        must_read_both = is_click or experiment.kl or meter.store.missing(trial_keys[1], states)
        queries = (own.query, toward.query) if must_read_both else (own.query,)
        keys = tuple(digest([*trial_keys, arm_key]) for arm_key in arm_keys[fold])
        work = (
            ApplyArmsToClick(arms, fold, trial_keys) if is_click else ApplyArms(arms, fold, trial_keys, experiment.kl)
        )
        jobs.append(Job(scene, image, queries, keys, fields, work))
    return jobs + meter.trial_jobs(pd.concat([edited, experiment.toward]))


def intervene(run: Run, experiment: Experiment) -> pd.DataFrame:
    """One row per rule, item, arm and draw, the unedited `none` included.

    `right`, `locked` and `other` are the outcome after the edit; `was_` columns are from before it, and `toward_`
    ones from the other trial. `gap` is the margin change that would reach that trial. `clean` marks lock-in.
    """
    jobs = edit_jobs(run, experiment)
    arms = [UNEDITED, *experiment.arms]
    run.meter.measure(jobs, "Editing", run)
    rows = []
    records: list[Record] = []
    for position, job in enumerate(jobs[: len(experiment.edited)]):
        for arm, stored in zip(arms, map(run.meter.record, job.keys), strict=True):
            for draw in range(len(stored["logits"])):
                layer = arm.layers[0] if len(arm.layers) == 1 else -1
                kl = float(stored["kl"][draw]) if experiment.kl else np.nan
                rows.append((position, arm.name, arm.mode, arm.rank, arm.strength, layer, draw, kl))
                records.append({field: stored[field][draw] for field in ("logits", "mass", "reply") if field in stored})
    table = pd.DataFrame(rows, columns=["position", "arm", "mode", "rank", "strength", "layer", "draw", "kl"])
    cases = experiment.edited[["item", "scene", "cohort", "fold", "options", "correct", "outdated"]]
    table = cases.iloc[table.pop("position")].reset_index(drop=True).join(table)

    same_task = (experiment.toward.task == run.params.task).all()
    offsets = run.offsets if same_task else run.calibrate(experiment.toward)
    after = by_rule(score(run.with_logits(table, records), offsets)).drop(columns="options")
    sides = {"was_": after[after.arm == "none"], "toward_": by_rule(run.measure(experiment.toward, offsets))}
    for prefix, side in sides.items():
        outcomes = side.set_index(["item", "rule"])[["right", "locked", "margin"]]
        after = after.merge(outcomes.add_prefix(prefix).reset_index())
    return after.assign(
        margin_change=after.margin - after.was_margin,
        gap=after.toward_margin - after.was_margin,
        clean=after.toward_right & after.was_locked,
    )
