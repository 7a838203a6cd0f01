"""Add to a study the tables that another command has measured, with the notebook that reads them."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from lockin_app.pipeline import notebooks
from lockin_app.pipeline.notebooks import study_parameters
from lockin_app.planning.notebook import Notebook
from lockin_app.report import write_latex, write_report
from lockin_kit.errors import LockinError, tell
from lockin_kit.ownership import write_results
from lockin_measure.storage import publishing
from lockin_measure.storage.manifest import copy_manifest, read_manifest, write_manifest
from lockin_measure.storage.tables import Tables
from lockin_utils import plots
from lockin_utils.project.outline import outline_of


def _update_the_report(draft: Path) -> None:
    for name, plot in plots.available(draft).items():
        if not (draft / f"figures/{name}.png").exists():  # git does not keep them all
            try:
                write_results(draft, plots.files_of(draft, plot))
            except LockinError as error:
                tell(f"The report lacks `{name}`. {error}")
    write_latex(draft)
    write_report(draft)


def _overwritten(old: Tables, measured: Mapping[str, pd.DataFrame]) -> list[str]:
    """The files of those that lose rows, which no notebook could compute again."""
    lost = [name for name, new in measured.items() if name in old and not old.holds(name, new.head(len(old[name])))]
    return [f"tables/{name}.csv" for name in lost]


def add_notebook(notebook: Notebook, measured: Mapping[str, pd.DataFrame], folder: Path, source: Path) -> None:
    """A finished study's claims and report are brought up to date too."""
    name = notebook.name
    [cells] = notebooks.read_sources([name], source).values()
    manifest, old = read_manifest(folder), Tables(folder / "tables")
    with publishing.drafting(folder) as draft:
        kept = publishing.files_in(folder, ["tables", "figures", "scenes"]) + publishing.further_screenshots(folder)
        publishing.copy_files(folder, draft, kept)
        copy_manifest(folder, draft)
        tables = Tables(draft / "tables")
        for table_name, table in measured.items():
            tables.save(table_name, table)
        executed = cells.execute(study_parameters(f"../{draft.name}"), folder)
        # With a notebook in it, the draft would count as finished, so these come after the last table.
        if (folder / publishing.REPORT).exists():
            tables.save("claims", tables.claims())
        publishing.copy_files(folder, draft, publishing.files_in(folder, ["notebooks"]))
        notebooks.store({name: executed}, draft, study_parameters(".."))
        if (folder / publishing.REPORT).exists():
            _update_the_report(draft)

        added = {*measured, *outline_of(draft / "notebooks" / f"{name}.ipynb").tables}
        users_own = set(old.names()) - set(manifest.get("tables", old.names())) - added
        write_manifest(draft, manifest | {"tables": [each for each in tables.names() if each not in users_own]})
        publishing.publish(folder, _overwritten(old, measured))
