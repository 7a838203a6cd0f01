"""A study from its params file to its report."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from nbformat import NotebookNode

from lockin_app.extras.guard.fitted import load_guard
from lockin_app.pipeline import batch, slurm
from lockin_app.planning import phases
from lockin_app.report import write_latex, write_report
from lockin_kit.errors import LockinError, tell
from lockin_kit.files import relative, write_atomic
from lockin_measure.jobs.measurements import FORBID, forbidding_measurement, may_measure
from lockin_measure.stimuli.items import copies_in, copy_scenes
from lockin_measure.storage import publishing
from lockin_measure.storage.manifest import copy_manifest, read_manifest, stored_settings, write_manifest
from lockin_measure.storage.publishing import SCREENS
from lockin_measure.storage.tables import Tables
from lockin_utils import plots
from lockin_utils.project import files as project
from lockin_utils.study import comparing, plan, route
from lockin_utils.study.cases import case_table
from lockin_utils.study.open_run import default_folder, open_source, read_source
from lockin_utils.study.run import Run

BEHAVIOR = ("01_behavior", "02_prior_force_sweep")
GEOMETRY = ("03_geometry", "04_recurrence")
EDITS = ("05_intervention",)
FOLLOW_UPS = CONTROLS, GUARD = ("06_controls", "07_guard")
CLICKS, NUMBERS, NUMBER_HEADS = "01b_clicks", "06b_numbers", "08b_number_heads"
ROUTE, ORIGIN, EPISODES = "08_route", "09_origin", "10_agent"
EVERY_NOTEBOOK = (*BEHAVIOR, CLICKS, *GEOMETRY, *EDITS, *FOLLOW_UPS, NUMBERS, ROUTE, NUMBER_HEADS, ORIGIN, EPISODES)
ADDED = ("origin_", "episode", "defence", "claims/")  # how the tables of ORIGIN and EPISODES begin
COMPARISON = "compare_models"
BY_HAND = (GEOMETRY[0], *EDITS, CONTROLS, ROUTE, NUMBER_HEADS)  # these measure more than `phases` plans


def notebooks_of(run: Run) -> list[str]:
    names = [*BEHAVIOR, CLICKS] if run.task.clicks else list(BEHAVIOR)
    if run.has_geometry:
        names += GEOMETRY
    if plan.has_edits(run):
        names += EDITS
    if plan.follows_up(run):
        names.append(CONTROLS)
    if plan.has_other_fits(run):
        names.append(NUMBERS)
    if plan.has_guard(run):
        names.append(GUARD)
    if route.has_route(run):
        names += [ROUTE, NUMBER_HEADS] if run.task.has_marks and run.params.is_english else [ROUTE]
    if "origin_items" in run.tables:
        names.append(ORIGIN)
    if "episodes" in run.tables:
        names.append(EPISODES)
    return names


def _carry_over(run: Run, folder: Path, draft: Path) -> None:
    """What `lockin origin` and `lockin episodes` measured, if it holds for this run. No look inside bears on it."""
    if run.folder != folder:
        changes = run.settings.changes_from(stored_settings(folder)) if read_manifest(folder) else {}
        is_on_the_same_screens = changes and run.settings.screens == stored_settings(folder).screens
        if not (is_on_the_same_screens and all(key.startswith(("route.", "analysis.inside")) for key in changes)):
            return
    tables = Tables(folder / "tables")
    names = [f"tables/{name}.csv" for name in ("origin_items", "origin_settings", "episodes") if name in tables]
    publishing.copy_files(folder, draft, [*names, *publishing.files_in(folder, [SCREENS])])


def _study_parameters(path: str) -> dict[str, object]:
    return {"PARAMS": path, "OUT": None, "CHANGES": {}}


def _execute(notebook: NotebookNode, name: str, parameters: Mapping[str, object], folder: Path) -> NotebookNode:
    file = f"{name}.ipynb"
    return batch.execute(batch.with_parameters(notebook, parameters, file), file, folder / "notebooks")


def _execute_into(draft: Run, folder: Path, notebooks: dict[str, NotebookNode]) -> dict[str, NotebookNode]:
    """The notebooks open the draft by its manifest, so the params file may change meanwhile."""
    draft.write_manifest()
    # A manifest cannot give this consent, and the user's params have.
    consent = {"model": {"trust_remote_code": True}} if draft.params.model.trust_remote_code else {}
    parameters = _study_parameters(f"../{draft.folder.name}") | {"CHANGES": consent}
    executed = {}
    for name in filter(notebooks.__contains__, notebooks_of(draft)):
        executed[name] = _execute(notebooks[name], name, parameters, folder)
        if not publishing.has_results(draft.folder):
            raise LockinError(
                f"{name} did not save its tables for these settings. Did the checkpoint change meanwhile?"
            )
    return executed


def _store_notebooks(executed: dict[str, NotebookNode], draft: Path, parameters: Mapping[str, object]) -> None:
    """With the `parameters` that they need where they will lie."""
    for name, notebook in executed.items():
        text = batch.as_stored(batch.with_parameters(notebook, parameters, name))
        write_atomic(draft / "notebooks" / f"{name}.ipynb", text)


def _settle_guard(new: Path, old: Path) -> None:
    """The old file stays, unless the new one differs by more than rounding or knows more of its model."""
    guard = load_guard(new)
    if guard.is_like(old) and guard.pinned.keys() <= load_guard(old).pinned.keys():
        shutil.copyfile(old, new)
    else:
        guard.save(new, opened_from=old.parent)


def _finish(draft: Run, folder: Path) -> None:
    if "cases" not in draft.tables:  # 05 saves them with their geometry
        draft.tables.save("cases", case_table(draft))
    if draft.params.model.endpoint:
        draft.tables.save("faults", draft.faults)
    draft.tables.save("claims", draft.tables.claims())
    if "example" in draft.tables:
        plots.draw(draft.folder, "example")  # the figure with a user's label: a font that it lacks is named here, once
    if (draft.folder / publishing.GUARD).exists():
        _settle_guard(draft.folder / publishing.GUARD, folder / publishing.GUARD)
    write_manifest(draft.folder, draft.tables.manifest(folder) | {"tables": draft.tables.names()})
    write_latex(draft.folder)
    write_report(draft.folder)


def _without_new_version(folder: Path) -> list[str]:
    old, new = (publishing.files_in(each, publishing.RESULTS) for each in (folder, folder / publishing.DRAFT))
    return sorted(set(old) - set(new))


def _read_notebooks(names: Iterable[str], source: Path) -> dict[str, NotebookNode]:
    """The user's own, if they lie beside the params folder."""
    project_folder = Path() if source.is_dir() else default_folder(source).parent.parent
    return {name: batch.read_notebook(project.notebook(name, project_folder)) for name in names}


def _rehearse(run: Run, notebooks: dict[str, NotebookNode]) -> None:
    """Execute the notebooks that measure by hand, for the sake of those measurements alone."""
    own = {name: notebooks[name] for name in BY_HAND if name in notebooks_of(run)}
    if not own:
        return
    home = run.measurements.store.folder.parent
    with tempfile.TemporaryDirectory(prefix=".rehearsal-", dir=home) as scratch:
        copy_scenes(run.folder, Path(scratch))
        _execute_into(Run(run.settings, run.every_item, Path(scratch), run.measurements.store), home, own)


def _is_measured(run: Run, notebooks: dict[str, NotebookNode]) -> bool:
    """Whether the notebooks need no model, which a cluster's login node must not load."""
    try:
        with forbidding_measurement():
            _rehearse(run, notebooks)
    except LockinError as error:
        if FORBID not in str(error):
            raise
        return False
    return True


def measure_study(source: Path, out: Path | None, shard: int, shards: int) -> bool:
    """Returns whether the study is now measured. The shard that finds the rest done measures the notebooks' edits."""
    run = open_source(source, out)
    if not phases.measure(run, shard, shards):
        return False
    run.write_manifest()
    run.measurements.release()
    _rehearse(run, _read_notebooks(BY_HAND, source))
    return True


def run_study(source: Path, out: Path | None = None, on_slurm: bool = False) -> Path:
    """Measure what is missing, execute the notebooks and write the report. Returns the study's folder."""
    _, folder = read_source(source, out)
    if on_slurm:
        slurm.require_slurm()
    read_manifest(folder)  # a newer format is refused before anything is written
    notebooks = _read_notebooks(EVERY_NOTEBOOK, source)
    with publishing.alone_in(folder):
        run = open_source(source, out)
        if on_slurm:
            slurm.measure_on_slurm(run, folder, lambda: _is_measured(run, notebooks))
        elif may_measure():  # else the notebooks find out whether they have all that they need
            phases.measure(run)
            phases.measure_worked_examples(run)
            run.measurements.release()  # a notebook that measures by hand loads its own
        with publishing.drafting(folder) as draft_folder:
            draft = Run(run.settings, run.every_item, draft_folder, run.measurements.store)
            copy_scenes(run.folder, draft_folder)
            _carry_over(run, folder, draft_folder)
            executed = _execute_into(draft, folder, notebooks)
            _finish(draft, folder)
            _store_notebooks(executed, draft_folder, _study_parameters(".."))
            outdated = _without_new_version(folder) if run.folder != folder else []
            publishing.publish(folder, outdated, unused=copies_in(folder))
        if run.folder != folder:  # it held the new screenshots while the old study stood
            publishing.remove_if_spent(run.folder, folder)
    return folder


def add_notebook(name: str, measured: dict[str, pd.DataFrame], folder: Path, source: Path) -> None:
    """Publish tables with the notebook that reads them, and bring a finished study's claims and report up to date."""
    [notebook] = _read_notebooks([name], source).values()
    manifest, had = read_manifest(folder), Tables(folder / "tables").names()
    with publishing.drafting(folder) as draft:
        copied = publishing.files_in(folder, ["tables", "figures", "scenes", SCREENS])
        publishing.copy_files(folder, draft, copied)
        copy_manifest(folder, draft)
        tables = Tables(draft / "tables")
        for table_name, table in measured.items():
            tables.save(table_name, table)
        executed = _execute(notebook, name, _study_parameters(f"../{draft.name}"), folder)
        if (folder / publishing.REPORT).exists():
            tables.save("claims", tables.claims())
            for figure in plots.available(draft):
                if not (draft / f"figures/{figure}.png").exists():  # git does not keep them all
                    plots.draw(draft, figure)
            write_latex(draft)
            write_report(draft)
        users_own = {each for each in had if each not in manifest.get("tables", had) and not each.startswith(ADDED)}
        write_manifest(draft, manifest | {"tables": [each for each in tables.names() if each not in users_own]})
        _store_notebooks({name: executed}, draft, _study_parameters(".."))
        publishing.publish(folder)


def _compared(folder: Path) -> set[str]:
    tables = Tables(folder / "tables")
    return set(tables["models_lock_in"].run) if "models_lock_in" in tables else set()


def compare(folders: Sequence[Path], out: Path) -> None:
    if unlike := comparing.unlike_settings(comparing.name_studies(folders)):
        tell(unlike)
    if read_manifest(out):
        raise LockinError(f"{out} holds a study, whose tables the comparison would replace. Choose another --out.")
    [notebook] = _read_notebooks([COMPARISON], Path()).values()
    runs = [relative(folder, out / "notebooks") for folder in folders]
    with publishing.alone_in(out), publishing.drafting(out) as draft:
        executed = _execute(notebook, COMPARISON, {"RUNS": runs, "OUT": f"../{draft.name}"}, out)
        _store_notebooks({COMPARISON: executed}, draft, {"RUNS": runs, "OUT": ".."})
        is_of_other_studies = _compared(out) not in (set(), _compared(draft))
        replaced = set(publishing.files_in(out, publishing.RESULTS)) & set(
            publishing.files_in(draft, publishing.RESULTS)
        )
        publishing.publish(out, outdated=replaced if is_of_other_studies else ())
