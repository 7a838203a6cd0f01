"""Execute notebooks, and store them so that two runs give the same bytes."""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import write_atomic
from lockin_utils.plots.style import IN_BATCH


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.read(path, 4)
    except (ValueError, nbformat.ValidationError) as error:
        raise LockinError(f"{path} is not a valid notebook: {str(error).splitlines()[0][:200]}") from None


def _assigned(source: str, parameters: Mapping[str, Any]) -> str:
    """`source` with new values in its assignments. Comments stay."""
    lines = source.encode().split(b"\n")  # a node's offsets count bytes
    statements = ast.parse(re.sub(r"(?m)^[%!]", "#", source)).body
    for statement in reversed(statements):
        if not isinstance(statement, ast.Assign) or (name := ast.unparse(statement.targets[0])) not in parameters:
            continue
        old, value = statement.value, parameters[name]
        first, last = old.lineno - 1, (old.end_lineno or old.lineno) - 1
        new = "None" if value is None else json.dumps(value, ensure_ascii=False)
        lines[first : last + 1] = [lines[first][: old.col_offset] + new.encode() + lines[last][old.end_col_offset :]]
    return b"\n".join(lines).decode()


def with_parameters(notebook: NotebookNode, parameters: Mapping[str, Any], name: str) -> NotebookNode:
    """Set the values in the `parameters` cell itself. Beside an injected cell, that one would seem to work and not."""
    notebook = deepcopy(notebook)
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    if parameters and not cells:
        raise LockinError(f"{name} has no cell tagged `parameters`, so it cannot be pointed at this study.")
    for cell in cells:
        try:
            cell.source = _assigned(cell.source, parameters)
        except SyntaxError as error:
            raise LockinError(f"The parameters cell of {name} is not valid Python: {error.msg}.") from None
    return notebook


def execute(notebook: NotebookNode, name: str, working_folder: Path) -> NotebookNode:
    """The notebook with every cell run, and without any timing."""
    working_folder.mkdir(parents=True, exist_ok=True)
    tell(f"Running {name}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        file, log = Path(scratch, "notebook.ipynb"), Path(scratch, "log")
        nbformat.write(notebook, file)
        with log.open("w") as output:
            subprocess.run(
                [sys.executable, "-m", "lockin_utils.commands.kernel", file],
                cwd=working_folder,
                env=os.environ | {IN_BATCH: "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                check=False,
            )
        if not file.with_suffix(".problem").exists():
            raise LockinError(f"{name} could not be executed: {log.read_text(errors='replace')[-1000:]}")
        if problem := file.with_suffix(".problem").read_text(encoding="utf-8"):
            raise LockinError(f"{name} {problem}")
        executed = nbformat.read(file, 4)
    executed.metadata = {"kernelspec": executed.metadata.kernelspec}
    for cell in executed.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
    return executed


def store(notebook: NotebookNode, path: Path) -> None:
    write_atomic(path, nbformat.writes(notebook) + "\n")
