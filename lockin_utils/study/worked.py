"""The edits that notebooks 05 and 06 build by hand, so that they are measured with the rest of a study."""

import numpy as np

from lockin_utils.analysis import geometry
from lockin_utils.model.edits import Edit
from lockin_utils.study import plan
from lockin_utils.study.interventions import Experiment, edit_jobs
from lockin_utils.study.jobs import Job
from lockin_utils.study.run import Run
from lockin_utils.tasks import CLICK

DECIMALS = 4  # an edit is keyed by its numbers, and rounded ones are the same on every machine


def worked_jobs(run: Run) -> list[Job]:
    stale, reference = plan.worked_case(run)
    fold, strength = int(stale.fold.item()), run.params.analysis.strength
    z_ref = run.states(reference)
    if run.params.task == CLICK:
        edit = Edit(run.layers, None, run.basis(fold).round(DECIMALS), z_ref[0], strength)
        jobs = run.edit_jobs(stale, [edit], reference)
        arms = plan.arms(run, ["prior_directions"], ["live"])
    else:
        inside = geometry.project(run.basis(fold), run.states(stale) - z_ref)[0]
        jobs = run.edit_jobs(stale, [Edit(run.layers, inside.round(DECIMALS), strength=strength)])
        arms = plan.arms(run, ["prior_directions"], ["recorded"])
    if plan.follows_up(run):
        noted, silent = run.subspaces.pairs("stale", fold)
        mean = (run.states(noted) - run.states(silent)).mean(axis=0)
        basis = (mean / np.linalg.norm(mean, axis=1, keepdims=True))[:, None]
        jobs += run.edit_jobs(stale, [Edit(run.layers, None, basis.round(DECIMALS), z_ref[0], strength)])
        arms += plan.arms(run, ["mean_displacement"])
    return jobs + edit_jobs(run, Experiment(stale, reference, arms))
