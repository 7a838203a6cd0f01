"""A study from its params file to its report."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
from nbformat import NotebookNode

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import relative, write_atomic
from lockin_utils import plots
from lockin_utils.commands import batch, project, slurm
from lockin_utils.guard import load_guard
from lockin_utils.report import write_latex, write_report
from lockin_utils.stimuli.items import copy_scenes
from lockin_utils.storage import publishing
from lockin_utils.storage.manifest import read_manifest, stored_settings, write_manifest
from lockin_utils.storage.tables import Tables
from lockin_utils.study import comparing, phases, plan, route
from lockin_utils.study.cases import case_table
from lockin_utils.study.measuring import may_measure
from lockin_utils.study.opening import default_folder, open_in, read_source
from lockin_utils.study.run import Run

BEHAVIOR = ("01_behavior", "02_prior_force_sweep")
GEOMETRY = ("03_geometry", "04_recurrence")
EDITS = ("05_intervention",)
FOLLOW_UPS = ("06_controls", "07_guard")
ROUTE, ORIGIN, EPISODES = "08_route", "09_origin", "10_agent"


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    if (folder / "notebooks/inspect_cases.ipynb").exists():
        raise LockinError(f"{folder} holds your own notebooks, which results would replace. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise LockinError(f"Another run is at work in {folder}. Wait for it, or give this one its own --out.") from None
    with lock:
        yield


def notebooks_of(run: Run) -> list[str]:
    names = list(BEHAVIOR)
    if run.has_geometry:
        names += GEOMETRY
    if plan.has_edits(run):
        names += EDITS
    if plan.follows_up(run):
        names += FOLLOW_UPS
    if route.has_route(run):
        names.append(ROUTE)
    if "origin_items" in run.tables:
        names.append(ORIGIN)
    if "episodes" in run.tables:
        names.append(EPISODES)
    return names


def _carry_over(run: Run, folder: Path, draft: Path) -> None:
    """What `lockin origin` and `lockin episodes` measured, if it holds for this run. No key of `route` bears on it."""
    if run.folder != folder:
        changes = run.settings.changes_from(stored_settings(folder)) if read_manifest(folder) else {}
        is_on_the_same_screens = changes and run.settings.screens == stored_settings(folder).screens
        if not (is_on_the_same_screens and all(key.startswith("route.") for key in changes)):
            return
    tables = Tables(folder / "tables")
    names = [f"tables/{name}.csv" for name in ("origin_items", "origin_settings", "episodes") if name in tables]
    shown = tables["episode_example"].image if "episode_example" in tables else []
    names += [image for image in shown if (folder / image).exists()]  # a user deletes them to play anew
    for name in names:
        write_atomic(draft / name, (folder / name).read_bytes())


def _execute_into(draft: Run, folder: Path, notebooks: dict[str, NotebookNode]) -> None:
    """The notebooks open the draft by its manifest, so the params file may change meanwhile."""
    draft.write_manifest()
    for name in notebooks_of(draft):
        file = f"{name}.ipynb"
        parameters: dict[str, object] = {"PARAMS": f"../{draft.folder.name}", "OUT": None, "CHANGES": {}}
        executed = batch.execute(batch.with_parameters(notebooks[name], parameters, file), file, folder / "notebooks")
        batch.store(batch.with_parameters(executed, {"PARAMS": ".."}, file), draft.folder / "notebooks" / file)
        if "grounding" not in draft.tables:
            raise LockinError(
                f"{file} did not save its tables for these settings. Did the checkpoint change meanwhile?"
            )


def _finish(draft: Run, folder: Path) -> None:
    if "cases" not in draft.tables:  # 05 saves them with their geometry
        draft.tables.save("cases", case_table(draft))
    if draft.params.model.endpoint:
        draft.tables.save("faults", draft.faults)
    draft.tables.save("claims", draft.tables.claims())
    if "example" in draft.tables:
        plots.draw(draft.folder, "example")  # the figure with a user's label: a font that it lacks is named here, once
    old_guard, new_guard = folder / publishing.GUARD, draft.folder / publishing.GUARD
    if old_guard.exists() and new_guard.exists() and load_guard(new_guard).is_like(old_guard):
        shutil.copyfile(old_guard, new_guard)
    elif new_guard.exists():
        load_guard(new_guard).save(new_guard, opened_from=folder)
    write_manifest(draft.folder, draft.tables.manifest(folder) | {"tables": draft.tables.names()})
    write_latex(draft.folder)
    write_report(draft.folder)


def run_study(source: Path, out: Path | None = None, on_slurm: bool = False) -> Path:
    """Measure what is missing, execute the notebooks and write the report. Returns the study's folder."""
    params, folder = read_source(source, out)
    if on_slurm:
        slurm.require_slurm()
    read_manifest(folder)  # a newer format is refused before anything is written
    project_folder = Path() if source.is_dir() else default_folder(source).parent.parent
    names = (*BEHAVIOR, *GEOMETRY, *EDITS, *FOLLOW_UPS, ROUTE, ORIGIN, EPISODES)
    notebooks = {name: batch.read_notebook(project.notebook(name, project_folder)) for name in names}
    with alone_in(folder):
        run = open_in(params, folder, as_stored=source.is_dir())
        if on_slurm:
            slurm.measure_on_slurm(run, folder)
        elif may_measure():  # else the notebooks find out whether they have all that they need
            phases.measure(run)
        draft = Run(run.settings, run.every_item, publishing.new_draft(folder), run.meter.store)
        try:
            copy_scenes(run.folder, draft.folder)
            _carry_over(run, folder, draft.folder)
            _execute_into(draft, folder, notebooks)
            _finish(draft, folder)
            leftovers = publishing.publish(folder, same_settings=run.folder == folder)
        finally:
            shutil.rmtree(folder / publishing.DRAFT, ignore_errors=True)
        if run.folder != folder and not publishing.has_results(run.folder):
            shutil.rmtree(run.folder)  # it held the new screenshots while the old study stood
    if leftovers:
        kept_in = folder / publishing.LEFTOVERS
        tell(f"{len(leftovers)} results of the old settings have no new version. They are in {kept_in}.")
    return folder


def add_notebook(name: str, folder: Path, project_folder: Path) -> None:
    """Execute a notebook that reads only tables, and bring a finished study's claims, LaTeX and report up to date."""
    file = f"{name}.ipynb"
    notebook = batch.read_notebook(project.notebook(name, project_folder))
    executed = batch.execute(batch.with_parameters(notebook, {"PARAMS": ".."}, file), file, folder / "notebooks")
    batch.store(executed, folder / "notebooks" / file)
    if publishing.is_finished(folder):
        tables = Tables(folder / "tables")
        tables.save("claims", tables.claims())
        for figure in plots.available(folder):
            if not (folder / f"figures/{figure}.png").exists():  # git does not keep them all
                plots.draw(folder, figure)
        write_latex(folder)
        write_report(folder)


def compare(folders: Sequence[Path], out: Path) -> None:
    if unlike := comparing.unlike_settings(comparing.name_studies(folders)):
        tell(unlike)
    if read_manifest(out):
        raise LockinError(f"{out} holds a study, whose tables the comparison would replace. Choose another --out.")
    file = "compare_models.ipynb"
    notebook = batch.read_notebook(project.notebook("compare_models", Path()))
    with alone_in(out):
        parameters = {"RUNS": [relative(folder, out / "notebooks") for folder in folders], "OUT": ".."}
        executed = batch.execute(batch.with_parameters(notebook, parameters, file), file, out / "notebooks")
        batch.store(executed, out / "notebooks" / file)
