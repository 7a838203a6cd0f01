"""Measuring a whole study, alone or as one shard of many. States come first, because every fit needs all of them."""

from lockin_app.planning.notebook import Edits, Jobs
from lockin_app.planning.selection import runnable, wanted
from lockin_utils.study.run import Run


def state_jobs(run: Run) -> Jobs:
    """Those that are missing."""
    states = [notebook.states(run) for notebook in wanted(run)]
    needed = run.measurements.pending(job for own in states for job in own.needed)
    encoded = {job.image for job in needed}
    return needed + run.measurements.pending(job for own in states for job in own.if_cheap if job.image in encoded)


def edit_phase(run: Run) -> Edits:
    """Those that are missing."""
    each = [notebook.edits(run) for notebook in runnable(wanted(run), run)]
    return Edits(
        edits=run.measurements.pending(job for own in each for job in own.edits),
        for_fits=run.measurements.pending(job for own in each for job in own.for_fits),
    )


def next_phase(run: Run) -> tuple[str, Jobs]:
    """The missing jobs that can run now. There are none once the study is measured."""
    run.measurements.store.refresh()
    run.measurements.scratch.refresh()
    if states := state_jobs(run):
        return "States", states
    edits, for_fits = edit_phase(run)
    if for_fits:
        return "States", for_fits
    if edits:
        return "Edits", edits
    traces = [job for notebook in runnable(wanted(run), run) for job in notebook.traces(run)]
    return "Traces", run.measurements.pending(traces)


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
    """So that no notebook has to load the model again for a single case."""
    for notebook in runnable(wanted(run), run):
        notebook.worked_example(run)
