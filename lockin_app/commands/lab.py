"""`lockin lab`. A checkout opens on copies of its notebooks, so that looking around changes nothing that git keeps."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from nbformat import NotebookNode

from lockin_app.pipeline import batch
from lockin_kit import ownership
from lockin_kit.files import digest, write_atomic
from lockin_utils.project import copies
from lockin_utils.project.files import SHIPPED

FIRST = "00_start_here.ipynb"
EXECUTED_IN = ("pages-smolvlm-256m", "paraphrase-smolvlm-256m", "clicks-smolvlm-256m", "marks-smolvlm-500m", "compare")


def _steps(notebook: NotebookNode) -> list[str]:
    return [cell.source for cell in notebook.cells if "parameters" not in cell.metadata.get("tags", ())]


def _with_stored_outputs(path: Path, checkout: Path) -> NotebookNode:
    """The source, with the outputs that the same cells gave on a committed study, if any has them."""
    source = batch.read_notebook(path)
    candidates = [checkout / "outputs" / study / "notebooks" / path.name for study in EXECUTED_IN]
    stored = next((batch.read_notebook(each) for each in candidates if each.exists()), None)
    if stored and _steps(stored) == _steps(source):
        for cell, executed in zip(source.cells, stored.cells, strict=True):
            if cell.cell_type == "code":
                cell.update(outputs=executed.outputs, execution_count=executed.execution_count)
    return source


def _copy_of(path: Path, checkout: Path) -> bytes:
    notebook = _with_stored_outputs(path, checkout)
    cells = [digest(cell.source) for cell in notebook.cells]
    return batch.as_stored(notebook, {copies.COPIED_CELLS: cells}).encode()


def copy_notebooks(checkout: Path) -> Path:
    """A copy whose cells the user has changed stays as it is. The others follow their sources."""
    folder = checkout / copies.FOLDER
    sources = {path.name: path for path in sorted(checkout.glob("notebooks/*.ipynb"))}
    edited = [name for name in ownership.foreign(folder, sources) if not copies.is_unedited(folder / name)]
    files = {name: _copy_of(path, checkout) for name, path in sources.items() if name not in edited}
    with ownership.recording(folder, files):
        for name, content in files.items():
            write_atomic(folder / name, content)
    return folder


def open_lab() -> NoReturn:
    """Rooted at the project, so that outputs/ can be browsed too."""
    is_a_checkout = Path.cwd().resolve() == SHIPPED.resolve()
    folder = copy_notebooks(Path()) if is_a_checkout else Path("notebooks")
    first = folder / FIRST if (folder / FIRST).exists() else folder
    start_page = f"--LabApp.default_url=/lab/tree/{first.as_posix()}"
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", start_page])  # -P: no import from this folder
