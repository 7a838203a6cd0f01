"""`06_controls`, which sets other subspaces beside the Prior Directions."""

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


def _states(run: Run) -> States:
    if plan.subsample(run).empty:
        return States([], [])
    fits = list(PRIMING_FITS)
    if run.task.has_marks and run.params.is_english:
        fits += PLACE_FITS
    return States(_fit_jobs(run, fits, with_states=False), _fit_jobs(run, [*fits, "every_depth"]))


def _edits(run: Run) -> Edits:
    experiments = plan.controls(run, plan.BASELINE_ARMS)
    missing = {name: run.measurements.pending(edit_jobs(run, experiment)) for name, experiment in experiments.items()}
    fits = []
    if missing["depth"]:
        fits.append("every_depth")
    if any(missing.values()):
        fits += PRIMING_FITS
    edits = [job for jobs in missing.values() for job in jobs]
    if plan.has_other_fits(run) and (of_numbers := run.measurements.pending(edit_jobs(run, plan.other_fits(run)))):
        edits += of_numbers
        fits += PLACE_FITS
    return Edits(edits, _fit_jobs(run, fits))


NOTEBOOKS = [Notebook(name="06_controls", why_not=plan.why_no_follow_ups, states=_states, edits=_edits)]
