"""A study from its params file to its report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from lockin_utils import plots
from lockin_utils.commands import project, slurm
from lockin_utils.commands.batch import execute, relative
from lockin_utils.errors import LockinError
from lockin_utils.params import load_params
from lockin_utils.report import write_latex, write_report
from lockin_utils.study import phases
from lockin_utils.study.run import default_folder, open_run, read_manifest

NOTEBOOKS = ("01_behavior", "02_prior_force_sweep", "03_geometry", "04_recurrence", "05_intervention")
FOLLOW_UPS = ("06_controls", "07_guard")


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    if (folder / "notebooks/inspect_cases.ipynb").exists():
        raise LockinError(f"{folder} holds your own notebooks, which results would replace. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise LockinError(f"Another run is at work in {folder}. Wait for it, or give this one its own --out.") from None
    with lock:
        yield


def _drop_follow_ups(folder: Path) -> None:
    """Remove what an earlier run with a subsample left, so that it is not reported beside other params."""
    names = [*plots.FOLLOW_UPS, *(table for name in plots.FOLLOW_UPS for table in plots.sources(name))]
    places = ("notebooks/{}.ipynb", "figures/{}.png", "figures/{}.pdf", "tables/{}.csv", "tables/claims/{}.csv")
    for name in (*names, *FOLLOW_UPS, "guard_scores", "guard_selection", "transfer_grounding"):
        for place in (*places, "tables/latex/{}.tex"):
            (folder / place.format(name)).unlink(missing_ok=True)
    (folder / "guard.safetensors").unlink(missing_ok=True)


def run_study(params_file: Path, out: Path | None = None, on_slurm: bool = False) -> Path:
    """Measure what is missing, execute the notebooks and write the report. Returns the study's folder."""
    load_params(params_file)
    if on_slurm:
        slurm.require_slurm()
    folder = out or default_folder(params_file)
    read_manifest(folder)
    with _alone_in(folder):
        run = open_run(params_file, folder, refresh=True)
        if on_slurm:
            slurm.measure_on_slurm(run, params_file)
        else:
            phases.measure(run)
        run.write_manifest()
        if not phases.follows_up(run):
            _drop_follow_ups(folder)
        stored, home = folder / "notebooks", default_folder(params_file).parent.parent
        for name in NOTEBOOKS + FOLLOW_UPS * phases.follows_up(run):
            execute(project.notebook(name, home), stored, {"PARAMS": relative(params_file, stored), "OUT": ".."})
        run.tables.save("claims", run.tables.claims())
        write_latex(run.tables)
        write_report(folder)
    return folder


def compare(folders: Sequence[Path], out: Path) -> None:
    for folder in folders:
        if not read_manifest(folder):
            raise LockinError(f"{folder} holds no study. Run its params file first.")
    if len({folder.resolve().name for folder in folders}) < len(folders):
        raise LockinError("Runs are told apart by their folders' names, and two of these have the same name.")
    with _alone_in(out):
        runs = [relative(folder, out / "notebooks") for folder in folders]
        execute(project.notebook("compare_models", Path()), out / "notebooks", {"RUNS": runs, "OUT": ".."})
