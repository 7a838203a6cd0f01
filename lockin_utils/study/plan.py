"""What the notebooks will ask for, as data, so that one pass over the screenshots can measure all of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.jobs.measurements import NEEDS_WEIGHTS
from lockin_measure.params import WORDINGS
from lockin_measure.stimuli import design
from lockin_utils.analysis.scoring import against
from lockin_utils.study.arms import MODES, Arm, Recipe
from lockin_utils.study.interventions import Experiment
from lockin_utils.study.run import Run
from lockin_utils.study.subspaces import is_odd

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
BASELINE_ARMS = ("place_means", "place_word")
PRIMERS = {"word_priming": "priming", "place_word": "place_word"}  # arm: the fit whose notes are meant to prime
TRANSFER_ARMS = ("whole_state", "prior_directions", "answer_axis", "reference_pcs", "covariance_draws")
NUMBER_ARMS = ("prior_directions", "odd_numbers", "even_numbers", "top_and_bottom", "covariance_draws")
STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5)


@dataclass(frozen=True)
class Family:
    """Notes of one style, with {control} and {place}. Without `frames`, they are the run's own at force +3."""

    name: str
    frames: Sequence[str] = ()
    has_silent_version: bool = True  # its frames read well with no place in them, and so make its reference notes


FAMILIES = {
    "own": Family("own"),
    "unseen": Family("unseen", WORDINGS["unseen"]),
    "history": Family("history", WORDINGS["history"], has_silent_version=False),
}


def why_no_geometry(run: Run) -> str:
    """Empty if the study has states to fit directions on, as are the other reasons if there is none."""
    if run.params.model.endpoint:
        return NEEDS_WEIGHTS
    if not run.has_geometry:
        return "This is a study of behavior alone, with no geometry cohort to fit directions on."
    return ""


def why_no_edits(run: Run, further_reason: str = "") -> str:
    """The gate needs measurements, so it is asked only when nothing else objects."""
    if reason := why_no_geometry(run) or further_reason:
        return reason
    if not (run.params.analysis.edit_anyway or run.gate.passed):
        return "The gate did not pass, so edits are not measured. To have them, set analysis.edit_anyway: true."
    return ""


def _takes_controls(run: Run) -> bool:
    return run.task.has_marks or not run.params.has_history


def why_no_follow_ups(run: Run) -> str:
    """A follow-up is an experiment on the `subsample`."""
    reason = ""
    if not _takes_controls(run):
        reason = "The follow-ups are made for notes or marks, and this study has other histories."
    elif subsample(run).empty:
        reason = "analysis.subsample is 0, so this study has no follow-ups. Raise it to add them."
    return why_no_edits(run, reason)


def require_edits(run: Run) -> None:
    if reason := why_no_edits(run):
        raise LockinError(reason)


def require_follow_ups(run: Run) -> None:
    if reason := why_no_follow_ups(run):
        raise LockinError(reason)


def arms(run: Run, names: Iterable[str | Recipe], modes: Iterable[str] = ("live",)) -> list[Arm]:
    """Arms at the run's rank, strength and late layers, from built-in names or recipes of your own."""
    analysis = run.params.analysis
    recipes = [(each, None) if isinstance(each, str) else (each.name, each) for each in names]
    return [
        Arm(name, mode, analysis.rank, analysis.strength, run.layers, recipe)
        for mode in modes
        for name, recipe in recipes
    ]


def _clean_pairs(run: Run, items: pd.DataFrame) -> list[pd.DataFrame]:
    """The stale and reference trials of those items that are clean under either rule."""
    sides = [run.select("stale"), run.select("irrelevant")]
    clean = against(*sides).query("clean").item
    return [side[side.item.isin(clean) & side.item.isin(items.item)] for side in sides]


def restoration(run: Run) -> Experiment:
    stale, reference = _clean_pairs(run, run.items)
    return Experiment(stale, reference, arms(run, [*PAPER_ARMS, *run.params.analysis.rivals], MODES))


def worked_case(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The stale and the reference trial of the first clean geometry item, or of the first one if none is clean."""
    stale, reference = run.select("stale", "geometry"), run.select("irrelevant", "geometry")
    pairs = against(stale, reference)
    first = int(pairs.clean[pairs.rule == run.params.rule].argmax())
    return stale.iloc[[first]], reference.iloc[[first]]


def subsample(run: Run) -> pd.DataFrame:
    """The items of the first geometry scenes: at most half of them, so that the rest are left to fit on."""
    items = run.items[run.items.cohort == "geometry"]
    scenes = sorted(items.scene.unique())
    count = min(run.params.analysis.subsample, len(scenes) // 2) if _takes_controls(run) else 0
    return items[items.scene.isin(scenes[:count])]


def looks_inside(run: Run) -> bool:
    return run.has_geometry and run.params.analysis.inside > 0


def at_every_layer(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The stale and the reference trials of a seeded sample of the geometry cohort."""
    items = run.items[run.items.cohort == "geometry"]
    sample = items.sample(min(run.params.analysis.inside, len(items)), random_state=run.params.seed).sort_index()
    return design.framed(run.params, sample, "stale"), design.framed(run.params, sample, "irrelevant")


def fillers(run: Run) -> pd.Series:
    """What each geometry item's reference note says in place of a place. A history has no filler."""
    turns = run.items.turn[run.items.cohort == "geometry"].reset_index(drop=True)
    return turns.map(lambda turn: "" if run.params.has_history else design.filler_of(run.params, turn))


def about_another_control(run: Run) -> pd.DataFrame:
    """A second reference for the geometry cohort: the stale note's words, place and all, said of another control."""
    items = run.items[run.items.cohort == "geometry"]
    return design.priming_trials(run.params, items).assign(condition="another control")


def family_of(name: str | Family) -> Family:
    if isinstance(name, str) and name not in FAMILIES:
        raise LockinError(f"There is no family of notes named {name!r}. Give a `Family`, or {', '.join(FAMILIES)}.")
    found = FAMILIES[name] if isinstance(name, str) else name
    if not all("{place}" in frame for frame in found.frames):
        raise LockinError(f"The family `{found.name}` needs a list of frames, each of which holds {{place}}.")
    return found


def family(run: Run, name: str | Family, condition: str, warned: bool = False) -> pd.DataFrame:
    """The subsample's trials under a family's `stale`, `valid` or `irrelevant` notes."""
    if run.params.has_history and not family_of(name).frames:
        return design.framed(run.params, subsample(run), condition)
    frames = family_of(name).frames or design.frames(run.params)
    if warned:
        frames = [f"{frame}\n{WORDINGS['warning']}" for frame in frames]
    return design.with_notes(run.params, subsample(run), condition, design.filled(frames, condition))


def without_note(run: Run) -> pd.DataFrame:
    return design.with_notes(run.params, subsample(run), "none", [""])


def _other_task(run: Run) -> list[pd.DataFrame]:
    """Stale and reference trials that ask about the other axis of the same screenshots. Its words are English."""
    name = "vertical" if run.task.axis == 0 else "horizontal"
    items = subsample(run).head(0) if design.has_own_language(run.params) else subsample(run)
    return [design.about_halves(run.params, items, name, condition) for condition in ("stale", "irrelevant")]


def controls(run: Run, more_arms: Iterable[str | Recipe] = ()) -> dict[str, Experiment]:
    """The experiments of `06_controls`. Sweeps run on clean cases only; the rest on every item of the subsample."""
    stale, reference = family(run, "own", "stale"), family(run, "own", "irrelevant")
    locked, grounded = _clean_pairs(run, subsample(run))
    every = arms(run, [*CONTROL_ARMS, *more_arms])
    few = arms(run, TRANSFER_ARMS)
    ranks = sorted({1, *run.params.analysis.ranks})
    depths = range(run.depth)
    ranked = arms(run, ["prior_directions", "reference_pcs", "valid_notes", "word_priming"])
    single = arms(run, ["whole_state", "single_layer"])
    other_stale, other_reference = _other_task(run)
    unseen = [family(run, "unseen", condition) for condition in ("stale", "irrelevant")]
    if design.has_own_language(run.params) or run.task.about == "state":  # those are English, and about places
        unseen = [trials.head(0) for trials in unseen]
    return {
        "arms": Experiment(stale, reference, every, kl=True),
        "reverse": Experiment(reference, stale, few),
        "dose": Experiment(locked, grounded, [replace(arm, strength=value) for arm in every for value in STRENGTHS]),
        "rank": Experiment(locked, grounded, [replace(arm, rank=rank) for arm in ranked for rank in ranks]),
        "depth": Experiment(locked, grounded, [replace(arm, layers=(layer,)) for arm in single for layer in depths]),
        "unseen wordings": Experiment(unseen[0], unseen[1], few),
        "other task": Experiment(other_stale, other_reference, few),
    }


def _why_no_other_fits(run: Run) -> str:
    if not run.task.has_marks or design.has_own_language(run.params):
        return "It is for `task: mark`, in English."
    if reason := why_no_follow_ups(run):
        return reason
    items = run.items[run.items.cohort == "geometry"]
    folds_by_parity = items.groupby(is_odd(items)).fold.nunique().reindex([False, True])
    return "" if (folds_by_parity > 1).all() else "Every training fold needs old numbers that are odd and even."


def has_other_fits(run: Run) -> bool:
    return not _why_no_other_fits(run)


def other_fits(run: Run) -> Experiment:
    """For marks: directions of other old numbers, and of notes, on the clean cases of the geometry cohort."""
    if reason := _why_no_other_fits(run):
        raise LockinError(reason)
    stale, reference = _clean_pairs(run, run.items[run.items.cohort == "geometry"])
    return Experiment(stale, reference, arms(run, NUMBER_ARMS))


def primed_trials(run: Run) -> pd.DataFrame:
    """The trials that each priming arm is fitted on, measured, against their references."""
    parts = []
    for arm, fit in PRIMERS.items():
        noted, reference = run.subspaces.pairs(fit)
        parts.append(against(run.measure(noted), run.measure(reference)).assign(arm=arm))
    return pd.concat(parts, ignore_index=True)
