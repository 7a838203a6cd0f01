"""What a notebook says of itself: its title, the tables that it saves and the figures that it draws or defines.

All of it is read from the cells' text, and none of them is run.
"""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from lockin_kit.errors import LockinError

FIGURE, MAIN = "figure", "main"  # the tags of a cell that defines figures, and of one that draws the main ones
MAGIC = re.compile(r"(?m)^[%!].*")  # a line for IPython, which is no Python


class Cell(NamedTuple):
    kind: str
    source: str
    tags: list[str]


class Wording(NamedTuple):
    """How a table is shown in the report and in LaTeX."""

    caption: str = ""
    headers: dict[str, str] = {}  # noqa: RUF012  (it is never changed)


@dataclass(frozen=True)
class Definition:
    """A function in a cell tagged `figure`."""

    function: str
    caption: str
    arguments: list[str]
    code: str  # of the whole cell
    notebook: Path


@dataclass
class Outline:
    name: str
    title: str = ""
    question: str = ""
    tables: dict[str, Wording] = field(default_factory=dict)
    figures: list[str] = field(default_factory=list)  # that it draws, in their order
    main_figures: list[str] = field(default_factory=list)
    definitions: dict[str, Definition] = field(default_factory=dict)  # by the name of their figure


def figure_name(function: str) -> str:
    return function.removeprefix("plot_")


def cells_of(notebook: Path) -> list[Cell]:
    """Read as the JSON that it is, since importing nbformat would add seconds to every notebook's start."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        return [Cell(cell["cell_type"], "".join(cell["source"]), cell["metadata"].get("tags", [])) for cell in cells]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise LockinError(f"{notebook} is not a valid notebook: {error}") from None


@lru_cache(1024)
def parsed(code: str) -> ast.Module:
    return ast.parse(MAGIC.sub("", code))


def _literal(node: ast.expr | None, kind: type) -> Any:
    """Its value, if that is written out and of this kind."""
    try:
        value = node and ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, kind) else None


def _calls(code: ast.Module, ending: str) -> Iterator[ast.Call]:
    calls = [node for node in ast.walk(code) if isinstance(node, ast.Call) and node.args]
    for call in sorted(calls, key=lambda call: call.lineno):
        if f".{ast.unparse(call.func)}".endswith(f".{ending}"):
            yield call


def _saved_tables(code: ast.Module) -> Iterator[tuple[str, Wording]]:
    for call in _calls(code, "tables.save"):
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if name := _literal(call.args[0], str):
            caption, headers = _literal(keywords.get("caption"), str), _literal(keywords.get("headers"), dict)
            yield name, Wording(caption or "", headers or {})


def _drawn_figures(code: ast.Module) -> Iterator[str]:
    for call in _calls(code, "draw"):
        figure = call.args[1] if len(call.args) > 1 else None
        if name := figure_name(figure.id) if isinstance(figure, ast.Name) else _literal(figure, str):
            yield name


def _definitions(cell: Cell, notebook: Path) -> Iterator[tuple[str, Definition]]:
    for function in parsed(cell.source).body:
        if isinstance(function, ast.FunctionDef) and not function.name.startswith("_"):
            required = function.args.args[: len(function.args.args) - len(function.args.defaults)]
            arguments, caption = [argument.arg for argument in required], ast.get_docstring(function) or ""
            yield figure_name(function.name), Definition(function.name, caption, arguments, cell.source, notebook)


def _add_code(outline: Outline, cell: Cell, notebook: Path) -> None:
    try:
        code = parsed(cell.source)
    except (SyntaxError, ValueError, RecursionError) as error:
        if FIGURE in cell.tags:
            raise LockinError(f"A cell of {notebook} is tagged `{FIGURE}`, and is not plain Python: {error}") from None
        return  # whatever it saves or draws is still reported, among the other results
    drawn = list(_drawn_figures(code))
    outline.tables.update(_saved_tables(code))
    outline.figures += drawn
    if MAIN in cell.tags:
        outline.main_figures += drawn
    if FIGURE in cell.tags:
        outline.definitions.update(_definitions(cell, notebook))


@lru_cache(128)
def _outline(notebook: Path, _content: bytes) -> Outline:
    """The content is given so that a file that has changed is read again."""
    cells = cells_of(notebook)
    introduction = next((cell.source for cell in cells if cell.kind == "markdown"), "")
    title = re.search(r"(?m)^#+ +(.+)", introduction)
    question = re.search(r"(?m)^\*\*([^*]+)\*\*$", introduction)
    outline = Outline(notebook.stem, title[1] if title else notebook.stem, question[1] if question else "")
    for cell in cells:
        if cell.kind == "code":
            _add_code(outline, cell, notebook)
    return outline


def outline_of(notebook: Path) -> Outline:
    return _outline(notebook, notebook.read_bytes())
