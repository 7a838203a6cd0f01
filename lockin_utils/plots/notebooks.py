"""The figures that notebooks define, in cells tagged `figure`. Listing them reads the cells, and runs nothing."""

import ast
import inspect
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lockin_kit.errors import LockinError


class NotebookPlot:
    """Stands for a function of such a cell, with its name, caption and arguments. Calling it runs that cell alone."""

    def __init__(self, function: ast.FunctionDef, cell: ast.Module, notebook: Path) -> None:
        self.__name__, self.__doc__ = function.name, ast.get_docstring(function, clean=False)
        arguments = [inspect.Parameter(each.arg, inspect.Parameter.POSITIONAL_ONLY) for each in function.args.args]
        self.__signature__ = inspect.Signature(arguments)
        self._cell, self._notebook = cell, notebook

    def __call__(self, *tables: Any) -> Figure:
        definitions = [part for part in self._cell.body if not isinstance(part, ast.Expr)]  # so not its `draw(...)`
        namespace: dict[str, Any] = {}
        exec(compile(ast.Module(definitions, []), self._notebook, "exec"), namespace)
        figure: Figure = namespace[self.__name__](*tables)
        return figure


def defined_in(notebook: Path) -> list[NotebookPlot]:
    """Read as the JSON that it is, since importing nbformat would add seconds to every notebook's start."""
    try:
        cells = [
            cell for cell in json.loads(notebook.read_bytes())["cells"] if "figure" in cell["metadata"].get("tags", ())
        ]
        parsed = [ast.parse("".join(cell["source"])) for cell in cells]
    except (ValueError, SyntaxError, LookupError, TypeError) as error:
        raise LockinError(
            f"The figures of {notebook} cannot be read: {error}. A cell tagged `figure` must be plain Python."
        ) from None
    functions = [(part, cell) for cell in parsed for part in cell.body if isinstance(part, ast.FunctionDef)]
    return [NotebookPlot(function, cell, notebook) for function, cell in functions]
