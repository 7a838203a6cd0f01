"""Every job that a study will run, listed before it has measured anything.

Which items are edited and which heads are tested depends on results, so those are guessed. The jobs are then listed by
the code that lists them for measuring.
"""

from pathlib import Path

import pandas as pd

from lockin_app.planning import phases
from lockin_app.planning.notebook import Jobs
from lockin_app.planning.selection import runnable, wanted
from lockin_measure.storage.store import Store
from lockin_utils.analysis.gate import GROUNDS, Gate
from lockin_utils.study.run import Run


def _guessed_trials(run: Run, clean: float) -> pd.DataFrame:
    """All are right, but for the stale trials of the share `clean` of the items, which lock in."""
    locking = run.items.item.sample(frac=clean, random_state=run.params.seed)
    is_locked = run.design.item.isin(locking) & (run.design.condition == "stale")
    predicted = run.design.correct.mask(is_locked, run.design.outdated)
    return run.design.assign(predicted=predicted, predicted_calibrated=predicted, margin=0.0, margin_calibrated=0.0)


def forecast(run: Run, clean: float, folder: Path) -> tuple[Run, list[Jobs]]:
    """A run that stands in for this one with guessed results, and its passes from nothing.

    `clean` is the share of the items that lock in. The run keeps what little it measures in the empty `folder`.
    """
    guessed = Run(run.settings, run.every_item, run.folder, Store(folder / "measurements"))
    guessed.measurements.backend = run.measurements.local
    guessed.trials, guessed.gate = _guessed_trials(guessed, clean), Gate(GROUNDS)
    states = phases.state_jobs(guessed)
    listed = {key for job in states for key in job.keys}
    with_states = {job.keys for job in states if len(job.fields) > 1}
    edits, for_fits = phases.edit_phase(guessed)
    passes = [
        states,
        [job for job in for_fits if job.keys not in with_states],
        [job for job in edits if job.edits or job.keys[0] not in listed],
    ]
    for notebook in runnable(wanted(guessed), guessed):
        passes += notebook.guessed_passes(guessed)
    return guessed, passes
