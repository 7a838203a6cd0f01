"""The peak of memory while the 500M model measures a small cohort, and then one of ten times its size."""

import resource
import tempfile

from lockin_utils import open_run
from tests.support import ROOT

SMALL, GROWTH = 6, 10  # screenshots, which fill one batch


def measure():
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        changes = {"model": {"device": "cpu"}}
        run = open_run(ROOT / "params/smolvlm-500m.yaml", folder, changes=changes)
        trials = run.design.query("cohort == 'geometry'")
        for count in (SMALL, GROWTH * SMALL):
            run.meter.measure(
                run.meter.trial_jobs(trials[trials.image.isin(trials.image.unique()[:count])], run.layers)
            )
            peaks[count] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2)
    return {"peak_memory_gb": peaks[GROWTH * SMALL], "peak_memory_gb_by_screenshots": peaks}
