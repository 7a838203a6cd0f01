"""Run arms on pairs of trials, and tabulate what each edit did."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_measure.arrays import Array
from lockin_measure.jobs.evaluator import Evaluate, evaluate
from lockin_measure.jobs.job import Job, Replay
from lockin_measure.model import Answer, PromptRun
from lockin_utils.analysis import geometry
from lockin_utils.analysis.scoring import by_rule, score
from lockin_utils.study.arms import UNEDITED, Arm, Pair, draws_of, entry_of, key_of, prompt_runs_of
from lockin_utils.study.run import Run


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


def arm_prompt_runs(
    run: Run,
    arms: Sequence[Arm],
    fold: int,
    keys: Sequence[str],
    own: PromptRun,
    toward: PromptRun,
    *,
    kl: bool = False,
) -> list[list[PromptRun]]:
    """`keys` are those of the two trials. At the last prompt token, an option's edit is made of the stored states."""
    measurements = run.measurements
    axes = own.answer_axes()
    answer_basis = geometry.fit(axes[:, None], len(axes))

    def is_stored(key: str, layers: Iterable[int]) -> bool:
        return not measurements.store.missing(key, tuple(f"state{layer}" for layer in layers))

    def states(prompt_run: PromptRun, key: str, answer: Answer, layers: tuple[int, ...]) -> Array:
        if answer or prompt_run.prompt.generates:
            return prompt_run.at(answer).vectors[list(layers)]
        if is_stored(key, layers):
            return measurements.states([key], layers)[0]
        return measurements.rounded(prompt_run.at(()).vectors[list(layers)])

    def pair_at(answer: Answer) -> Pair:
        return Pair(
            run.subspaces,
            fold,
            edited=partial(states, own, keys[0], answer),
            toward=partial(states, toward, keys[1], answer),
            answer_basis=answer_basis,
            last_layer=measurements.model_info["depth"] - 1,
            seed=[run.params.seed, 4, int(keys[0], 16)],
            draws=run.params.analysis.draws,
        )

    is_one_token = not own.prompt.generates and max(map(len, own.prompt.answers)) == 1
    is_known = is_one_token and is_stored(keys[1], {layer for arm in arms for layer in arm.layers})
    return prompt_runs_of(arms, pair_at, own, [] if is_known and not kl else [toward])


def edit_jobs(run: Run, experiment: Experiment) -> list[Job]:
    """One job per pair, whose keys are the baseline's and then each arm's. The two trials' own jobs follow."""
    measurements, edited = run.measurements, experiment.edited
    measurements.require_weights()
    arms = (UNEDITED, *experiment.arms)
    folds = edited.fold.tolist()
    arm_keys = {fold: [digest(key_of(arm, run.subspaces, fold)) for arm in arms] for fold in set(folds)}
    edits = sum(draws_of(arm, run.params.analysis.draws) for arm in arms)
    jobs = []
    keyed_trials = zip(measurements.keyed_trials(edited), measurements.keyed_trials(experiment.toward), strict=True)
    for scene, fold, (own, toward) in zip(edited.scene, folds, keyed_trials, strict=True):
        if experiment.kl and own.longest_reply:
            raise LockinError("`kl` compares one next token, and a click has several. Leave it out.")
        trial_keys = (own.key, toward.key)
        job = Job(
            scene=scene,
            queries=(own.query, toward.query),
            keys=tuple(digest([*trial_keys, arm_key]) for arm_key in arm_keys[fold]),
            fields=("logits", "kl") if experiment.kl else ("logits",),
            work=Evaluate(partial(arm_prompt_runs, run, arms, fold, trial_keys, kl=experiment.kl), experiment.kl),
            replays={Replay(entry_of(arms, measurements.model_info["depth"] - 1)): edits},
        )
        jobs.append(job)
    return jobs + measurements.trial_jobs(pd.concat([edited, experiment.toward]))


def _fit_first(run: Run, experiment: Experiment) -> None:
    """A fit may need measurements of its own, which cannot be made in the middle of an edit."""
    for arm, fold in product(experiment.arms, experiment.edited.fold.unique()):
        if arm.recipe.fit:
            run.subspaces.prepare(arm.recipe.fit, fold, arm.layers)


def _described(arm: Arm) -> dict[str, object]:
    layer = arm.layers[0] if len(arm.layers) == 1 else -1
    return {"arm": arm.name, "mode": arm.mode, "rank": arm.rank, "strength": arm.strength, "layer": layer}


def intervene(run: Run, experiment: Experiment) -> pd.DataFrame:
    """One row per rule, item, arm and draw, the unedited `none` included.

    `right`, `locked` and `other` are the outcome after the edit; `was_` columns are from before it, and `toward_`
    ones from the other trial. `gap` is the margin change that would reach that trial. `clean` marks lock-in.
    """
    jobs = edit_jobs(run, experiment)
    if run.measurements.pending(jobs):
        _fit_first(run, experiment)
    places, results = evaluate(run.measurements, jobs, "Editing")
    arms = pd.DataFrame(map(_described, [UNEDITED, *experiment.arms]))
    cases = experiment.edited[["item", "scene", "cohort", "fold", "options", "correct", "outdated"]]
    table = cases.iloc[places.job].reset_index(drop=True).join(arms.iloc[places.key].reset_index(drop=True))
    table = table.assign(draw=places.row, kl=np.array([result.get("kl", np.nan) for result in results], float))

    same_task = (experiment.toward.task == run.task.name).all()
    offsets = run.offsets if same_task else run.calibrate(experiment.toward)
    after = by_rule(score(run.with_results(table, results), offsets)).drop(columns="options")
    sides = {"was_": after[after.arm == "none"], "toward_": by_rule(run.measure(experiment.toward, offsets))}
    for prefix, side in sides.items():
        outcomes = side.set_index(["item", "rule"])[["right", "locked", "margin"]]
        after = after.merge(outcomes.add_prefix(prefix).reset_index())
    return after.assign(
        margin_change=after.margin - after.was_margin,
        gap=after.toward_margin - after.was_margin,
        clean=after.toward_right & after.was_locked,
    )
