"""The paper's five notebooks, which every study runs as far as it can."""

from functools import partial

import numpy as np
import pandas as pd

from lockin_app.planning.notebook import Edits, Notebook, States
from lockin_measure.model import Edit
from lockin_utils.analysis import geometry
from lockin_utils.study import plan
from lockin_utils.study.interventions import Experiment, edit_jobs, intervene
from lockin_utils.study.lens import lens
from lockin_utils.study.run import Run

DECIMALS = 4  # to which the notebooks round an edit that they make by hand


def _behavior_states(run: Run) -> States:
    return States(run.state_jobs() + run.blank_jobs(), [])


def _states_at_every_layer(run: Run) -> States:
    if not plan.looks_inside(run):
        return States([], [])
    return States(run.measurements.trial_jobs(pd.concat(plan.at_every_layer(run)), range(run.depth)), [])


def _states_about_another_control(run: Run) -> States:
    if not plan.looks_inside(run):
        return States([], [])
    return States(run.measurements.trial_jobs(plan.about_another_control(run), run.layers), [])


def _read_the_directions(run: Run) -> None:
    """As 03 does. If its cell has been changed it asks for something else, and loads the model itself."""
    if plan.looks_inside(run):
        strongest = run.basis(rank=min(3, run.params.analysis.rank)).reshape(-1, run.width)
        lens(run, np.concatenate([strongest, -strongest]), top=3)


def _edit_one_case(run: Run) -> None:
    """As 05 does by hand."""
    case, toward = plan.worked_case(run)
    basis, strength = run.basis(case.fold.item()), run.params.analysis.strength
    mode = "live" if run.has_long_answers else "recorded"
    intervene(run, Experiment(case, toward, plan.arms(run, ["prior_directions"], [mode])))  # it may not be clean
    if run.has_long_answers:
        run.edit(case, [Edit(run.layers, basis=basis.round(DECIMALS), strength=strength)], toward)
    else:
        [removed] = geometry.project(basis, run.states(case) - run.states(toward))
        run.edit(case, [Edit(run.layers, vector=removed.round(DECIMALS), strength=strength)])


_planned = partial(Notebook, measures_in_its_cells=False)
NOTEBOOKS = [
    _planned(name="01_behavior", states=_behavior_states),
    _planned(name="02_prior_force_sweep"),
    _planned(
        name="03_geometry",
        why_not=plan.why_no_geometry,
        states=_states_at_every_layer,
        worked_example=_read_the_directions,
    ),
    _planned(name="04_recurrence", why_not=plan.why_no_geometry, states=_states_about_another_control),
    _planned(
        name="05_intervention",
        why_not=plan.why_no_edits,
        edits=lambda run: Edits(edit_jobs(run, plan.restoration(run)), []),
        worked_example=_edit_one_case,
    ),
]
