"""Measuring a whole study, alone or as one shard of many. States come first, because every fit needs all of them."""

import pandas as pd

from lockin_utils.errors import LockinError
from lockin_utils.study import plan
from lockin_utils.study.guard_fit import readout_jobs
from lockin_utils.study.interventions import edit_jobs
from lockin_utils.study.measuring import Job
from lockin_utils.study.run import Run


def follows_up(run: Run) -> bool:
    """Whether the study includes the controls and the guard."""
    return not plan.subsample(run).empty


def require_follow_ups(run: Run) -> None:
    if not follows_up(run):
        raise LockinError("analysis.subsample is 0, so this study has no controls and no guard. Raise it to add them.")


def _guard_jobs(run: Run) -> list[Job]:
    jobs = run.meter.trial_jobs(plan.without_note(run))
    for family in plan.FAMILIES:
        for condition in ("stale", "valid"):
            jobs += readout_jobs(run, plan.family(run, family, condition))
            jobs += run.meter.trial_jobs(plan.family(run, family, condition, warned=True))
            jobs += edit_jobs(run, plan.guard_rivals(run, family, condition))
    return jobs


def next_phase(run: Run) -> tuple[str, list[Job]]:
    """The missing jobs that can run now. There are none once the study is measured."""
    meter, jobs, every_depth = run.meter, run.state_jobs(), []
    meter.store.refresh()
    meter.scratch.refresh()
    if follows_up(run):
        jobs += meter.trial_jobs(pd.concat(run.subspaces.pairs("priming", -1)), run.layers)
        every_depth = meter.pending(run.subspaces.every_depth_jobs())
    if jobs := meter.pending(jobs):
        images = {job.image for job in jobs}  # all depths come free on a screenshot that is encoded anyway
        return "States", jobs + [job for job in every_depth if job.image in images]
    jobs = edit_jobs(run, plan.restoration(run))
    if follows_up(run):
        controls = {name: edit_jobs(run, experiment) for name, experiment in plan.controls(run).items()}
        if every_depth and meter.pending(controls["depth"]):
            return "States", every_depth
        jobs += [job for group in controls.values() for job in group] + _guard_jobs(run)
    return "Edits", meter.pending(jobs)


def shard_of(run: Run, shards: int) -> dict[str, int]:
    """Each scene's shard, counted from 1."""
    return {scene: index % shards + 1 for index, scene in enumerate(sorted(run.items.scene.unique()))}


def measure(run: Run, shard: int = 1, shards: int = 1) -> bool:
    """Measure all that this shard can. Returns whether the whole study is now measured."""
    owners = shard_of(run, shards)
    while True:
        phase, jobs = next_phase(run)
        if not (own := [job for job in jobs if owners[job.scene] == shard]):
            return not jobs
        run.meter.measure(own, phase)
