"""`06_controls` and `06b_numbers`, which set other subspaces beside the Prior Directions."""

from collections.abc import Iterable

from lockin_app.planning.notebook import Edits, Jobs, Notebook, States
from lockin_utils.study import plan
from lockin_utils.study.interventions import edit_jobs
from lockin_utils.study.run import Run

PRIMING_FITS = tuple(plan.PRIMERS.values())
PLACE_FITS = ("top_and_bottom",)


def _fit_jobs(run: Run, fits: Iterable[str], with_states: bool = True) -> Jobs:
    layers = run.layers if with_states else ()
    return [job for fit in fits for job in run.subspaces.jobs(fit, layers)]


def _control_states(run: Run) -> States:
    if plan.subsample(run).empty:
        return States([], [])
    return States(_fit_jobs(run, PRIMING_FITS, with_states=False), _fit_jobs(run, [*PRIMING_FITS, "every_depth"]))


def _control_edits(run: Run) -> Edits:
    experiments = plan.controls(run, plan.BASELINE_ARMS)
    missing = {name: run.measurements.pending(edit_jobs(run, experiment)) for name, experiment in experiments.items()}
    fits = []
    if missing["depth"]:
        fits.append("every_depth")
    if any(missing.values()):
        fits += PRIMING_FITS
    return Edits([job for jobs in missing.values() for job in jobs], _fit_jobs(run, fits))


def _number_states(run: Run) -> States:
    if plan.subsample(run).empty or not (run.task.has_marks and run.params.is_english):
        return States([], [])
    return States(_fit_jobs(run, PLACE_FITS, with_states=False), _fit_jobs(run, PLACE_FITS))


def _number_edits(run: Run) -> Edits:
    missing = run.measurements.pending(edit_jobs(run, plan.other_fits(run)))
    return Edits(missing, _fit_jobs(run, PLACE_FITS) if missing else [])


NOTEBOOKS = [
    Notebook(name="06_controls", why_not=plan.why_no_follow_ups, states=_control_states, edits=_control_edits),
    Notebook(
        name="06b_numbers",
        why_not=plan.why_no_other_fits,
        states=_number_states,
        edits=_number_edits,
        measures_in_its_cells=False,
    ),
]
