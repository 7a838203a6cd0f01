"""What `07_guard` needs of a study, and the edits that it sets beside the guard."""

import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.stimuli import design
from lockin_utils.study import plan
from lockin_utils.study.interventions import Experiment
from lockin_utils.study.run import Run


def why_none_fits(run: Run) -> str:
    """Empty if a guard can be fitted to this kind of study. This measures nothing."""
    if design.has_own_language(run.params):
        return "The guard is fitted on English notes, and this study is in another language."
    if run.task.has_marks or run.design.options.nunique() > 1:
        return "The guard reads out one set of options, and this study's items have their own."
    return ""


def why_no_guard(run: Run) -> str:
    return why_none_fits(run) or plan.why_no_follow_ups(run)


def require_guard(run: Run) -> None:
    if reason := why_no_guard(run):
        raise LockinError(reason)


def guard_reference(run: Run, family: str | plan.Family) -> pd.DataFrame:
    """The trials under a family's own silent notes, or under the run's if it has none."""
    silent = family if plan.family_of(family).has_silent_version else "own"
    return plan.family(run, silent, "irrelevant")


def guard_rivals(run: Run, family: str | plan.Family, condition: str) -> Experiment:
    rivals = plan.arms(run, ["toward_mean", "prior_directions"])
    return Experiment(plan.family(run, family, condition), guard_reference(run, family), rivals)
