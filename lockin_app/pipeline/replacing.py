"""When a study is run again: which of its old results the new one takes over, and which no longer belong with it."""

from pathlib import Path

from lockin_app.planning.selection import extras
from lockin_measure.storage.manifest import read_manifest, stored_settings
from lockin_measure.storage.publishing import DRAFT, RESULTS, copy_files, files_in, further_screenshots
from lockin_measure.storage.tables import Tables
from lockin_utils.project.files import notebooks_in
from lockin_utils.project.outline import outline_of
from lockin_utils.study.run import Run

ONLY_LOOKING_INSIDE = ("route.", "analysis.inside")  # settings that change no answer and no fit


def _has_the_same_answers(run: Run, folder: Path) -> bool:
    if run.folder == folder:
        return True
    if not read_manifest(folder):
        return False
    stored = stored_settings(folder)
    changes = run.settings.changes_from(stored)
    is_on_the_same_screens = run.settings.screens == stored.screens
    return bool(changes) and is_on_the_same_screens and all(key.startswith(ONLY_LOOKING_INSIDE) for key in changes)


def carry_over(run: Run, folder: Path, draft: Path) -> None:
    """What other commands have measured for their notebooks, if it holds for this run."""
    if _has_the_same_answers(run, folder):
        tables = Tables(folder / "tables")
        inputs = [f"tables/{name}.csv" for notebook in extras().values() for name in notebook.inputs if name in tables]
        copy_files(folder, draft, [*inputs, *further_screenshots(folder)])


def _of_dropped_notebooks(folder: Path) -> set[str]:
    """Their files, without the suffix. A notebook that a user has only put into the study saved none of its tables."""
    published = set(read_manifest(folder).get("tables", ()))
    dropped = published - set(Tables(folder / DRAFT / "tables").names())
    stems = {f"{part}/{name}" for name in dropped for part in ("tables", "tables/latex")}
    executed = notebooks_in(folder / DRAFT)
    for name, path in notebooks_in(folder).items():
        if name not in executed and dropped & outline_of(path).tables.keys():
            stems |= {f"notebooks/{name}", *(f"figures/{figure}" for figure in outline_of(path).figures)}
    return stems


def outdated_in(folder: Path, has_new_settings: bool) -> list[str]:
    """Of the files that the draft has no new version of. Under the same settings, the user's own stay."""
    parts = [*RESULTS, *(name for notebook in extras().values() for name in notebook.files)]
    unreplaced = sorted(set(files_in(folder, parts)) - set(files_in(folder / DRAFT, parts)))
    if has_new_settings:
        return unreplaced
    dropped = _of_dropped_notebooks(folder)
    return [name for name in unreplaced if name.rpartition(".")[0] in dropped]
