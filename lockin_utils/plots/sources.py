"""Which function draws a study's figure. That follows from where the study lies, never from the working folder.

A figure is looked for among the cells that the user has changed in the project's `lab/`, then in the project's
notebooks, then in the executed ones that the study keeps, then in the shipped ones, and last among those built in.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest, relative
from lockin_measure.storage.manifest import home_of
from lockin_utils.project import copies, trust
from lockin_utils.project.files import SHIPPED, notebooks_in, project_of
from lockin_utils.project.outline import Definition, figure_name, outline_of, parsed

Function = Callable[..., Figure]
FOLDER = "folder"  # the one argument that names no table
SETS_A_THEME = re.compile(r"(sns|seaborn)\.set\w*\(|(\w+\.)*(rcParams\.update|style\.use|rc)\(")
_BUILT_IN: dict[str, "Plot"] = {}


class NotTrusted(LockinError):
    """Drawing the figure would run code that came with the study."""


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    arguments: list[str]
    function: Function

    @classmethod
    def of(cls, function: Function) -> "Plot":
        parameters = inspect.signature(function).parameters.values()
        required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
        return cls(figure_name(function.__name__), inspect.getdoc(function) or "", required, function)

    @property
    def tables(self) -> list[str]:
        return [name for name in self.arguments if name != FOLDER]


def built_in(function: Function) -> Function:
    """Make a function of this package a figure that can be drawn by its name."""
    _BUILT_IN[function.__name__] = Plot.of(function)
    return function


def _is_needed(statement: ast.stmt) -> bool:
    """A bare call, such as the cell's `draw(...)`, is not, unless it sets a theme."""
    return not isinstance(statement, ast.Expr) or bool(SETS_A_THEME.match(ast.unparse(statement)))


def _run_cell(definition: Definition, *arguments: Any) -> Figure:
    """That cell alone."""
    statements = list(filter(_is_needed, parsed(definition.code).body))
    namespace: dict[str, Any] = {}
    try:
        exec(compile(ast.Module(statements, []), definition.notebook, "exec"), namespace)
        figure: Figure = namespace[definition.function](*arguments)
    except Exception as error:
        raise LockinError(
            f"`{definition.function}` of {definition.notebook} failed: {error!r}. A cell tagged `figure` is run "
            "alone, so it needs its own imports, and gets its tables as arguments."
        ) from error
    return figure


@dataclass(frozen=True)
class _Candidate:
    definition: Definition
    is_trusted: bool


def _definitions_in(notebooks: Iterable[Path]) -> Iterator[tuple[str, Definition]]:
    """The last notebook's first, since in a run it draws over the others."""
    for notebook in sorted(notebooks, reverse=True):
        try:
            yield from outline_of(notebook).definitions.items()
        except LockinError as error:
            tell(f"{error} Its figures are left out.")


def _restyled_in_the_lab(project: Path) -> Iterator[tuple[str, Definition]]:
    for name, definition in _definitions_in(project.glob(f"{copies.FOLDER}/[!.]*.ipynb")):
        as_copied = copies.copied_cells(definition.notebook)
        if as_copied and digest(definition.code) not in as_copied:
            yield name, definition


def _candidates(study: Path | None, trusts_all: bool) -> dict[str, list[_Candidate]]:
    """For each figure, in the order in which they count."""
    homes = [(SHIPPED, True)]
    if study:
        homes = [(study, False), (home_of(study), False), *homes]
    places = []
    if study and (project := project_of(study)):
        homes.insert(0, (project, trust.is_own_project(project)))
        places.append((_restyled_in_the_lab(project), trust.is_own_project(project)))
    places += [(_definitions_in(notebooks_in(home).values()), is_own) for home, is_own in dict.fromkeys(homes)]
    candidates = defaultdict(list)
    for found, is_own in places:
        for name, definition in found:
            is_trusted = is_own or trusts_all or trust.has_run(definition.code)
            candidates[name].append(_Candidate(definition, is_trusted))
    return candidates


def _first_trusted(name: str, candidates: list[_Candidate]) -> Plot:
    first = candidates[0].definition
    chosen = next((candidate.definition for candidate in candidates if candidate.is_trusted), None)
    refusal = (
        f"The figure `{name}` is defined in {relative(first.notebook, Path())}, whose code you have not run here. "
        "Read its cell tagged `figure`, and then allow it with `lockin figures --trust`."
    )

    def function(*arguments: Any) -> Figure:
        if chosen is None and name not in _BUILT_IN:
            raise NotTrusted(refusal)
        if chosen is None or chosen.code != first.code:
            tell(f"{refusal} Until then it is drawn as it ships.")
        elif chosen.notebook.parent.name == copies.FOLDER:
            tell(f"`{name}` is drawn as you changed it in {relative(chosen.notebook, Path())}.")
        return _run_cell(chosen, *arguments) if chosen else _BUILT_IN[name].function(*arguments)

    described: Plot | Definition = chosen or _BUILT_IN.get(name) or first
    return Plot(name, described.caption, described.arguments, function)


def definitions(study: Path | None = None, trusts_all: bool = False) -> dict[str, Plot]:
    """Every figure by its name; without a study, those that ship. Listing them runs no cell."""
    defined = {name: _first_trusted(name, own) for name, own in _candidates(study, trusts_all).items()}
    return dict(sorted((_BUILT_IN | defined).items()))
