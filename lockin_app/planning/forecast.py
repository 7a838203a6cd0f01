"""Every job that a study will run, listed before it has measured anything.

Which items are edited and which heads are tested depends on results, so those are guessed. The jobs are then listed by
the code that lists them for measuring.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from lockin_app.planning import phases
from lockin_measure.jobs.job import Job
from lockin_measure.storage.store import Store
from lockin_utils.analysis.gate import GROUNDS, Gate
from lockin_utils.study import plan, route, tracing
from lockin_utils.study.attention import attention_jobs
from lockin_utils.study.run import Run

Pass = list[Job]  # that are measured in one go over their screenshots


def _guessed_trials(run: Run, clean: float) -> pd.DataFrame:
    """All are right, but for the stale trials of the share `clean` of the items, which lock in."""
    locking = run.items.item.sample(frac=clean, random_state=run.params.seed)
    is_locked = run.design.item.isin(locking) & (run.design.condition == "stale")
    predicted = run.design.correct.mask(is_locked, run.design.outdated)
    return run.design.assign(predicted=predicted, predicted_calibrated=predicted, margin=0.0, margin_calibrated=0.0)


def _route_passes(run: Run) -> list[Pass]:
    """The sweeps, and then what `08_route` and `08b_number_heads` do with the heads that those choose."""
    heads, count = route.every_head(run), route.settings(run).heads
    from_the_middle = np.linspace(len(heads) // 2, len(heads) - 1, count).astype(int)
    sets = route.head_sets(run, pd.DataFrame([heads[index] for index in from_the_middle], columns=["layer", "head"]))
    sweeps, maps, tested = route.sweeps(run), route.for_maps(run), route.for_testing(run)
    patches, watched = route.head_patches(run, sets), sets["chosen heads", 0]
    remedies = route.remedies(run, sets, window=next(iter(sweeps["windows"].interventions.values())))
    passes = [
        phases.sweep_jobs(sweeps.values(), run),
        tracing.trace_jobs(run, tested.stale, patches, tested.valid),
        tracing.description_jobs(run, pd.concat([maps.stale, maps.valid])),  # as costly as reading their heads
        tracing.trace_jobs(run, pd.concat([tested.stale, tested.valid]), remedies),
    ]
    if plan.looks_inside(run):
        passes.append(tracing.trace_jobs(run, tested.stale, route.patch_of_the_rest(run, sets), tested.valid))
        passes.append(attention_jobs(run, tested.stale, watched))
    if run.task.has_marks and run.params.is_english:
        choosing, places = (route.about_places(run, trials) for trials in (route.for_choosing(run), tested))
        passes.append(tracing.trace_jobs(run, choosing.stale, sweeps["heads"].interventions, choosing.valid))
        passes += [tracing.trace_jobs(run, own.stale, patches, own.valid) for own in (tested, places)]
    return passes


def forecast(run: Run, clean: float, folder: Path) -> tuple[Run, list[Pass]]:
    """A run that stands in for this one with guessed results, and its passes from nothing.

    `clean` is the share of the items that lock in. The run keeps what little it measures in the empty `folder`.
    """
    guessed = Run(run.settings, run.every_item, run.folder, Store(folder / "measurements"))
    guessed.measurements.backend = run.measurements.local
    guessed.trials, guessed.gate = _guessed_trials(guessed, clean), Gate(GROUNDS)
    passes = [phases.state_jobs(guessed)]
    if plan.has_edits(guessed):
        listed = {key for job in passes[0] for key in job.keys}
        with_states = {job.keys for job in passes[0] if len(job.fields) > 1}
        states, edits = phases.edit_phase(guessed)
        passes.append([job for job in states if job.keys not in with_states])
        passes.append([job for job in edits if job.edits or job.keys[0] not in listed])
    if route.has_route(guessed):
        passes += _route_passes(guessed)
    return guessed, passes
