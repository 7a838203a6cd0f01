"""Execute notebooks, and store them so that two runs give the same bytes."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from lockin_kit.errors import IN_BATCH, LockinError, tell
from lockin_measure.jobs.measurements import MeasuringForbidden

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def read_notebook(path: Path) -> NotebookNode:
    try:
        notebook = nbformat.read(path, 4)
    except (ValueError, nbformat.ValidationError) as error:
        raise LockinError(f"{path} is not a valid notebook: {str(error).splitlines()[0][:200]}") from None
    notebook.metadata.setdefault("kernelspec", KERNEL)
    return notebook


def _tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def require_parameters(notebook: NotebookNode, name: str) -> None:
    if not _tagged(notebook, "parameters"):
        raise LockinError(f"{name} has no cell tagged `parameters`, so it cannot be pointed at this study.")


def with_parameters(notebook: NotebookNode, parameters: Mapping[str, Any], name: str) -> NotebookNode:
    """With papermill's cell of these values. It replaces defaults that it overrides, which would only seem to work."""
    require_parameters(notebook, name)
    notebook = parameterize_notebook(load_notebook_node(notebook), parameters, kernel_name="python3", language="python")
    defaults, injected = (_tagged(notebook, tag)[0] for tag in ("parameters", "injected-parameters"))
    injected.id = "injected-parameters"  # else it is random
    if set(re.findall(r"(?m)^[%!\w]+", defaults.source)) <= parameters.keys():
        defaults.source = injected.source.strip()
        notebook.cells.remove(injected)
    else:
        injected.execution_count = defaults.execution_count and defaults.execution_count + 1
    return notebook


def kernel_environment() -> dict[str, str]:
    """A kernel works in a study's folder, which may come from anyone. So nothing is imported from where it works."""
    searched = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return os.environ | {IN_BATCH: "1", "PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(searched)}


def execute(notebook: NotebookNode, name: str, working_folder: Path) -> NotebookNode:
    """The notebook with every cell run."""
    working_folder.mkdir(parents=True, exist_ok=True)
    tell(f"Running {name}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        file, log = Path(scratch, "notebook.ipynb"), Path(scratch, "log")
        nbformat.write(notebook, file)
        with log.open("w") as output:
            subprocess.run(
                [sys.executable, "-m", "lockin_app.pipeline.kernel", file],
                cwd=working_folder,
                env=kernel_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                check=False,
            )
        if not file.with_suffix(".problem").exists():
            raise LockinError(f"{name} could not be executed: {log.read_text(errors='replace')[-1000:]}")
        problem, exception = json.loads(file.with_suffix(".problem").read_bytes())
        if problem:
            error = MeasuringForbidden if exception == MeasuringForbidden.__name__ else LockinError
            raise error(f"{name} {problem}")
        return nbformat.read(file, 4)


def as_stored(notebook: NotebookNode, metadata: Mapping[str, Any] | None = None) -> str:
    """Without papermill's timings and notes."""
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, **(metadata or {})}
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
    return str(nbformat.writes(notebook)) + "\n"
