"""Measuring a whole study, alone or as one shard of many. States come first, because every fit needs all of them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from lockin_app.extras.guard.fitting import held_out_trials, readout_jobs, training_jobs
from lockin_measure.jobs.job import Job
from lockin_measure.model import Edit
from lockin_utils.analysis import geometry
from lockin_utils.study import plan, route, tracing
from lockin_utils.study.interventions import edit_jobs
from lockin_utils.study.lens import lens
from lockin_utils.study.run import Run


def _guard_jobs(run: Run) -> list[Job]:
    if not plan.has_guard(run):
        return []
    jobs = run.measurements.trial_jobs(plan.without_note(run)) + readout_jobs(run, held_out_trials(run))
    for family in plan.FAMILIES:
        for condition in ("stale", "valid"):
            jobs += readout_jobs(run, plan.family(run, family, condition))
            jobs += run.measurements.trial_jobs(plan.family(run, family, condition, warned=True))
            jobs += edit_jobs(run, plan.guard_rivals(run, family, condition))
    return jobs


def _every_depth_jobs(run: Run) -> list[Job]:
    return run.measurements.pending(run.subspaces.jobs("every_depth", run.layers))


def _primer_jobs(run: Run, layers: tuple[int, ...]) -> list[Job]:
    fits = [*plan.PRIMERS.values(), *["top_and_bottom"] * (run.task.has_marks and run.params.is_english)]
    return run.measurements.pending(job for fit in fits for job in run.subspaces.jobs(fit, layers))


def _training_jobs(run: Run) -> list[Job]:
    return [] if plan.why_no_guard_fits(run) else run.measurements.pending(training_jobs(run))


def _inside_jobs(run: Run) -> list[Job]:
    if not plan.looks_inside(run):
        return []
    jobs = run.measurements.trial_jobs(pd.concat(plan.at_every_layer(run)), range(run.depth))
    return jobs + run.measurements.trial_jobs(plan.about_another_control(run), run.layers)


def state_jobs(run: Run) -> list[Job]:
    jobs = run.state_jobs() + run.blank_jobs() + _inside_jobs(run)
    if plan.subsample(run).empty:
        return run.measurements.pending(jobs)
    jobs = run.measurements.pending(jobs) + _primer_jobs(run, ())
    images = {job.image for job in jobs}  # these are encoded anyway, so what the follow-ups need comes cheap
    for_follow_ups = _primer_jobs(run, run.layers) + _every_depth_jobs(run) + _training_jobs(run)
    return jobs + [job for job in for_follow_ups if job.image in images]


def edit_phase(run: Run) -> tuple[list[Job], list[Job]]:
    """The missing states that the edits' fits need, and the missing edits."""
    jobs = edit_jobs(run, plan.restoration(run))
    if not plan.follows_up(run):
        return [], run.measurements.pending(jobs)
    controls = {name: edit_jobs(run, each) for name, each in plan.controls(run, plan.BASELINE_ARMS).items()}
    follow_ups = [job for group in controls.values() for job in group]
    if plan.has_other_fits(run):
        follow_ups += edit_jobs(run, plan.other_fits(run))
    # The states of these fits are needed only while an edit is missing.
    states = _every_depth_jobs(run) if run.measurements.pending(controls["depth"]) else []
    states += _primer_jobs(run, run.layers) if run.measurements.pending(follow_ups) else []
    return states + _training_jobs(run), run.measurements.pending(jobs + follow_ups + _guard_jobs(run))


def sweep_jobs(sweeps: Iterable[route.Sweep], run: Run) -> list[Job]:
    jobs = [job for own in sweeps for job in tracing.trace_jobs(run, own.trials, own.interventions, own.toward)]
    return run.measurements.pending(jobs)


def next_phase(run: Run) -> tuple[str, list[Job]]:
    """The missing jobs that can run now. There are none once the study is measured."""
    run.measurements.store.refresh()
    run.measurements.scratch.refresh()
    if jobs := state_jobs(run):
        return "States", jobs
    if not plan.has_edits(run):
        return "Edits", []
    states, edits = edit_phase(run)
    if states:
        return "States", states
    if edits or not route.has_route(run):
        return "Edits", edits
    described = run.measurements.pending(
        tracing.description_jobs(run, route.for_maps(run).stale.head(1))
    )  # counts the heads
    return "Route", described or sweep_jobs(route.sweeps(run).values(), run)


def shard_of(run: Run, shards: int) -> dict[str, int]:
    """Each scene's shard, counted from 1."""
    return {scene: index % shards + 1 for index, scene in enumerate(sorted(run.every_item.scene.unique()))}


def measure(run: Run, shard: int = 1, shards: int = 1) -> bool:
    """Measure all that this shard can. Returns whether all that is planned is now measured."""
    owners = shard_of(run, shards)
    if run.params.model.endpoint:
        own = [job for job in run.state_jobs() + run.blank_jobs() if owners[job.scene] == shard]
        run.measurements.measure(own, "Asking", faults_too=True)
    while True:
        phase, jobs = next_phase(run)
        if not (own := [job for job in jobs if owners[job.scene] == shard]):
            return not jobs
        run.measurements.measure(own, phase)


def measure_worked_examples(run: Run) -> None:
    """The few things that 03 and 05 measure in their own cells, so that neither has to load the model for them.

    A notebook whose cell has been changed asks for something else, and loads it as before.
    """
    if plan.looks_inside(run):
        strongest = run.basis(rank=min(3, run.params.analysis.rank)).reshape(-1, run.width)
        lens(run, np.concatenate([strongest, -strongest]), top=3)
    if not plan.has_edits(run):
        return
    case, toward = plan.worked_case(run)
    basis, strength = run.basis(case.fold.item()), run.params.analysis.strength
    if run.has_long_answers:
        run.edit(case, [Edit(run.layers, basis=basis.round(4), strength=strength)], toward)
    else:
        [removed] = geometry.project(basis, run.states(case) - run.states(toward))
        run.edit(case, [Edit(run.layers, vector=removed.round(4), strength=strength)])
