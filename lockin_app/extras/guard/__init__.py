"""`07_guard`: a linear readout that flags a stale note. It misses most on real pages, so it is fitted on request."""

import shutil
from pathlib import Path

from lockin_app.extras.guard import experiments, fitting
from lockin_app.extras.guard.fitted import FILE, load_guard
from lockin_app.planning.notebook import Edits, Notebook, States
from lockin_measure.params import Params
from lockin_measure.storage.tables import Tables
from lockin_utils.study import plan
from lockin_utils.study.interventions import edit_jobs
from lockin_utils.study.run import Run


def _is_fitted(run: Run) -> bool:
    """A study that has a guard for these very settings keeps it, which costs no new fit."""
    return (run.folder / FILE).exists() and "guard" in run.tables


def _states(run: Run) -> States:
    if experiments.why_none_fits(run) or plan.subsample(run).empty:
        return States([], [])
    return States([], fitting.training_jobs(run))


def _edits(run: Run) -> Edits:
    jobs = run.measurements.trial_jobs(plan.without_note(run))
    jobs += fitting.readout_jobs(run, fitting.held_out_trials(run))
    for family in plan.FAMILIES:
        for condition in ("stale", "valid"):
            jobs += fitting.readout_jobs(run, plan.family(run, family, condition))
            jobs += run.measurements.trial_jobs(plan.family(run, family, condition, warned=True))
            jobs += edit_jobs(run, experiments.guard_rivals(run, family, condition))
    return Edits(jobs, fitting.training_jobs(run))


def _settle_its_file(draft: Path, folder: Path) -> None:
    """The old file stays, unless the new one differs by more than rounding or knows more of its model."""
    new, old = draft / FILE, folder / FILE
    if not new.exists():  # the user's version of the notebook saves none
        return
    guard = load_guard(new)
    if guard.is_like(old) and guard.pinned.keys() <= load_guard(old).pinned.keys():
        shutil.copyfile(old, new)
    else:
        guard.save(new, opened_from=folder)


def _finding(tables: Tables, _params: Params) -> str:
    if "guard_flags" not in tables:
        return ""
    flagged = tables["guard_flags"].set_index("condition").flagged
    return (
        "The guard is a linear readout that looks for a note which contradicts the screen. On new scenes and in new "
        f"styles, it flags {flagged['stale']:.0%} of stale notes and {flagged['valid']:.0%} of true ones."
    )


NOTEBOOKS = [
    Notebook(
        name="07_guard",
        is_default=_is_fitted,
        why_not=experiments.why_no_guard,
        files=(FILE,),
        states=_states,
        edits=_edits,
        measures_in_its_cells=False,
        finish=_settle_its_file,
        finding=_finding,
    )
]
