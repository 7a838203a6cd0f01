"""Spread a command's work over Slurm job arrays, through submitit. Each task is one `--shard`."""

import contextlib
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import nbformat
import yaml

from lockin_app.pipeline.notebooks import Source
from lockin_app.planning.phases import next_phase, shard_of
from lockin_kit.errors import LockinError, tell
from lockin_kit.files import write_atomic
from lockin_measure.jobs.measurements import MeasuringForbidden, forbidding_measurement
from lockin_measure.params import Params, SlurmParams
from lockin_utils.study.run import Run

# States, the scratch states of a rerun, edits, two stages of the route, the notebooks' own edits, and a last look.
MOST_ROUNDS = 7
LOGS = "slurm"  # in the study's folder
PYTHON = (sys.executable, "-P")  # which imports nothing from the working folder: that may be a received study


def require_slurm() -> None:
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise LockinError(
            "--slurm needs Slurm, and sbatch is not on this machine's PATH. Run it on a cluster's login node, "
            "drop --slurm, or split the work yourself with --shard."
        )


def _busy_shards(run: Run) -> tuple[str, list[int]]:
    shards = run.params.slurm.shards
    owners = shard_of(run, shards)
    if not run.measurements.known:  # the keys need its revision and dtype, and a login node must not load the model
        return "States", sorted(set(owners.values()))
    phase, jobs = next_phase(run)
    return phase, sorted({owners[job.scene] for job in jobs})


def _executor(settings: SlurmParams, logs: Path) -> Any:
    try:
        import submitit
    except ImportError:
        raise LockinError("--slurm needs submitit, the `slurm` extra. Run `pip install submitit`.") from None
    # AutoExecutor would fall back to this machine without a word.
    executor = submitit.SlurmExecutor(logs, python=shlex.join(PYTHON))
    wanted = {
        "job_name": f"lockin-{logs.parent.name}",
        "partition": settings.partition,
        "account": settings.account,
        "gpus_per_node": settings.gpus,
        "time": settings.minutes,
        "cpus_per_task": settings.cpus,
        "mem": settings.memory_gb and f"{settings.memory_gb}G",
    }
    executor.update_parameters(**{key: value for key, value in wanted.items() if value})
    return executor


def submit(command: str, params: Params, folder: Path, phase: str, shards: list[int]) -> None:
    """Run `lockin <command> --shard` for each of `shards`, and wait. The params' paths must be absolute."""
    logs = folder.resolve() / LOGS
    executor = _executor(params.slurm, logs)
    import submitit

    params_file = logs / "params.yaml"  # the user's own file may change while the tasks wait
    write_atomic(params_file, yaml.safe_dump(params.model_dump(exclude_unset=True), allow_unicode=True))
    start = [*PYTHON, "-m", "lockin_utils", command, str(params_file), "--out", str(logs.parent)]
    tell(f"{phase}: submitting shards {', '.join(map(str, shards))} of {params.slurm.shards}.")
    try:
        with executor.batch():
            tasks = [[*start, "--shard", f"{shard}/{params.slurm.shards}"] for shard in shards]
            jobs = [executor.submit(submitit.helpers.CommandFunction(task)) for task in tasks]
    except submitit.core.utils.FailedJobError as error:
        raise LockinError(f"Slurm refused the jobs; check the `slurm` section of the params.\n{error}") from None
    try:
        failures = [failure for job in jobs if (failure := job.exception())]
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
    if failures:
        reason = next((line for line in str(failures[0]).splitlines() if "lockin: " in line), "")
        raise LockinError(
            f"{len(failures)} of {len(jobs)} Slurm tasks did not finish; their logs are in {logs}. "
            f"What is finished is kept, and running again submits only the rest. {reason}"
        )


def _freeze(sources: Mapping[str, Source], folder: Path) -> None:
    """The tasks' params file lies in this folder, so these are the notebooks that they run."""
    for name, source in sources.items():
        write_atomic(folder / LOGS / "notebooks" / f"{name}.ipynb", nbformat.writes(source.notebook))


def measure_on_slurm(
    run: Run, folder: Path, sources: Mapping[str, Source], publish: Callable[[], list[str]]
) -> list[str]:
    """Submit an array for each phase in turn, and only for the shards that lack something. Then `publish`.

    A login node must not load the model. So if a notebook's own cells lack a measurement, one more task makes it.
    """
    _freeze(sources, folder)
    for _ in range(MOST_ROUNDS):
        run.measurements.store.refresh()
        phase, shards = _busy_shards(run)
        if not shards:
            with contextlib.suppress(MeasuringForbidden), forbidding_measurement():
                return publish()
            phase, shards = "The notebooks' own edits", [1]
        if run.params.model.endpoint:
            # The tasks take their params for the user's own, so an endpoint that only a folder names stops here.
            _ = run.measurements.backend
        submit("measure", run.settings.params, folder, phase, shards)
    raise LockinError(f"The Slurm tasks ended, but their results are not in {folder}. Is it on a shared disk?")
