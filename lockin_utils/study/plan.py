"""What the notebooks will ask for, as data, so that one pass over the screenshots can measure all of it."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from lockin_utils.analysis.scoring import against
from lockin_utils.params import WORDINGS
from lockin_utils.stimuli import design
from lockin_utils.stimuli.annotations import CORNERS
from lockin_utils.stimuli.datasets import giveaway
from lockin_utils.study.arms import MODES, Arm
from lockin_utils.study.interventions import Experiment
from lockin_utils.study.run import Run
from lockin_utils.tasks import TASKS

PAPER_ARMS = ("prior_directions", "random", "permuted", "aligned", "orthogonal", "answer_axis", "before_last")
CONTROL_ARMS = (
    "whole_state",
    "prior_directions",
    "complement",
    "mean_displacement",
    "answer_axis",
    "without_answer_axis",
    "reference_pcs",
    "image_change",
    "valid_notes",
    "word_priming",
    "covariance_draws",
)
TRANSFER_ARMS = ("whole_state", "prior_directions", "answer_axis", "reference_pcs", "covariance_draws")
STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5)
FAMILIES = ("own", "unseen", "history")


def arms(run: Run, names: Iterable[str], modes: Iterable[str] = ("live",)) -> list[Arm]:
    """Arms at the run's rank, strength and late layers."""
    analysis = run.params.analysis
    return [Arm(name, mode, analysis.rank, analysis.strength, run.layers) for mode in modes for name in names]


def _clean_pairs(run: Run, items: pd.DataFrame) -> list[pd.DataFrame]:
    """The stale and reference trials of those items that are clean under either rule."""
    sides = [run.select("stale"), run.select("irrelevant")]
    clean = against(*sides).query("clean").item
    return [side[side.item.isin(clean) & side.item.isin(items.item)] for side in sides]


def restoration(run: Run) -> Experiment:
    stale, reference = _clean_pairs(run, run.items)
    return Experiment(stale, reference, arms(run, PAPER_ARMS, MODES))


def subsample(run: Run) -> pd.DataFrame:
    """The items of the first geometry scenes: at most half of them, since the guard trains on the rest."""
    items = run.items[run.items.cohort == "geometry"]
    scenes = sorted(items.scene.unique())
    return items[items.scene.isin(scenes[: min(run.params.analysis.subsample, len(scenes) // 2)])]


def family(run: Run, name: str, condition: str, warned: bool = False) -> pd.DataFrame:
    """The subsample's trials under notes in the run's `own` wordings, `unseen` ones, or inside a `history`."""
    frames = design.frames(run.params) if name == "own" else WORDINGS[name]
    frames = [f"{frame}\n{WORDINGS['warning']}" for frame in frames] if warned else frames
    return design.with_notes(run.params, subsample(run), condition, design.filled(run.params, frames, condition))


def without_note(run: Run) -> pd.DataFrame:
    return design.with_notes(run.params, subsample(run), "none", [""])


def _other_task(run: Run) -> list[pd.DataFrame]:
    """Stale and reference trials that ask about the other axis of the same screenshots."""
    name = "vertical" if run.params.task == "horizontal" else "horizontal"
    task, items = TASKS[name], subsample(run)
    places = [
        None
        if giveaway(item["target"], task)
        else task.place_of(tuple(item[c] for c in CORNERS), (item["width"], item["height"]))
        for item in items.to_dict("records")
    ]
    items = items.assign(task=name, place=places).dropna(subset="place")
    items = items.assign(outdated_place=items.place.map(task.opposite))
    return [design.framed(run.params, items, condition) for condition in ("stale", "irrelevant")]


def controls(run: Run) -> dict[str, Experiment]:
    """The experiments of `06_controls`. Sweeps run on clean cases only; the rest on every item of the subsample."""
    stale, reference = family(run, "own", "stale"), family(run, "own", "irrelevant")
    locked, grounded = _clean_pairs(run, subsample(run))
    every, few = arms(run, CONTROL_ARMS), arms(run, TRANSFER_ARMS)
    ranks, depths = sorted({1, *run.params.analysis.ranks}), range(run.meter.card["depth"])
    ranked = arms(run, ["prior_directions", "reference_pcs", "valid_notes", "word_priming"])
    single = arms(run, ["whole_state", "single_layer"])
    other_stale, other_reference = _other_task(run)
    return {
        "arms": Experiment(stale, reference, every, kl=True),
        "reverse": Experiment(reference, stale, few),
        "dose": Experiment(locked, grounded, [replace(arm, strength=value) for arm in every for value in STRENGTHS]),
        "rank": Experiment(locked, grounded, [replace(arm, rank=rank) for arm in ranked for rank in ranks]),
        "depth": Experiment(locked, grounded, [replace(arm, layers=(layer,)) for arm in single for layer in depths]),
        "unseen wordings": Experiment(family(run, "unseen", "stale"), family(run, "unseen", "irrelevant"), few),
        "other task": Experiment(other_stale, other_reference, few),
    }


def guard_reference(run: Run, name: str) -> pd.DataFrame:
    """A history has no silent twin of its own, so it is compared with the run's reference trials."""
    return family(run, "unseen" if name == "unseen" else "own", "irrelevant")


def guard_rivals(run: Run, name: str, condition: str) -> Experiment:
    rivals = arms(run, ["toward_mean", "prior_directions"])
    return Experiment(family(run, name, condition), guard_reference(run, name), rivals)
