"""Which function draws a study's figure. That follows from where the study lies, never from the working folder.

A figure is looked for in the notebooks of the study's project, then in the executed ones that the study keeps, then in
the shipped ones, and last among those that are built in.
"""

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import relative
from lockin_measure.storage.manifest import home_of
from lockin_utils.project import trust
from lockin_utils.project.files import SHIPPED, notebooks_in, project_of
from lockin_utils.project.outline import Definition, figure_name, outline_of, parsed

Function = Callable[..., Figure]
FOLDER = "folder"  # the one argument that names no table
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


def _run_cell(definition: Definition, *arguments: Any) -> Figure:
    """That cell alone, without statements such as its `draw(...)`."""
    statements = [statement for statement in parsed(definition.code).body if not isinstance(statement, ast.Expr)]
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


def _definitions_in(folder: Path) -> Iterator[tuple[str, Definition]]:
    """The last notebook's first, since in a run it draws over the others."""
    for notebook in reversed(notebooks_in(folder).values()):
        try:
            yield from outline_of(notebook).definitions.items()
        except LockinError as error:
            tell(f"{error} Its figures are left out.")


def _candidates(study: Path | None, trusts_all: bool) -> dict[str, list[_Candidate]]:
    """For each figure, in the order in which they count."""
    homes = [(SHIPPED, True)]
    if study:
        homes = [(study, False), (home_of(study), False), *homes]
    if study and (project := project_of(study)):
        homes.insert(0, (project, trust.is_own_project(project)))
    candidates = defaultdict(list)
    for home, is_own in dict.fromkeys(homes):
        for name, definition in _definitions_in(home):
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
        return _run_cell(chosen, *arguments) if chosen else _BUILT_IN[name].function(*arguments)

    described: Plot | Definition = chosen or _BUILT_IN.get(name) or first
    return Plot(name, described.caption, described.arguments, function)


def definitions(study: Path | None = None, trusts_all: bool = False) -> dict[str, Plot]:
    """Every figure by its name; without a study, those that ship. Listing them runs no cell."""
    defined = {name: _first_trusted(name, own) for name, own in _candidates(study, trusts_all).items()}
    return dict(sorted((_BUILT_IN | defined).items()))
