"""The peak of memory while the 500M model measures and edits a small cohort, and then one of ten times its size."""

import resource
import tempfile
from dataclasses import replace

from lockin_utils import open_run
from lockin_utils.study import plan
from lockin_utils.study.interventions import Experiment, edit_jobs
from tests.support import ROOT

SMALL, GROWTH = 6, 10  # screenshots, which fill one batch
ARMS = 24  # for each item, which fill a replay


def measure():
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        changes = {"model": {"device": "cpu"}}
        run = open_run(ROOT / "params/smolvlm-500m.yaml", folder, changes=changes)
        trials = run.design.query("cohort == 'geometry'")
        [whole_state] = plan.arms(run, ["whole_state"])  # which needs no fit
        arms = [replace(whole_state, strength=step / ARMS) for step in range(ARMS)]
        for count in (SMALL, GROWTH * SMALL):
            own = trials[trials.image.isin(trials.image.unique()[:count])]
            run.measurements.measure(run.measurements.trial_jobs(own, run.layers))
            sides = (own[own.condition == condition] for condition in ("stale", "irrelevant"))
            run.measurements.measure(edit_jobs(run, Experiment(*sides, arms)))
            peaks[count] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2)
    return {"peak_memory_gb": peaks[GROWTH * SMALL], "peak_memory_gb_by_screenshots": peaks}
