"""A project's notebooks, as a command reads them, executes them, and stores them with a study."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from lockin_app.pipeline import batch
from lockin_kit.errors import LockinError
from lockin_kit.files import write_atomic
from lockin_measure.jobs.measurements import MeasuringForbidden
from lockin_measure.sources import default_folder
from lockin_utils.project import trust
from lockin_utils.project.files import SHIPPED, notebooks_in, project_of, sources_in
from lockin_utils.project.outline import FIGURE, cells_of, outline_of

Parameters = Mapping[str, object]


def project_for(source: Path) -> Path:
    """Whose notebooks a command runs: those beside the params folder. A study's folder is data, so its project counts
    only if it is the user's own. Otherwise they are those where the user stands."""
    if not source.is_dir():
        return default_folder(source).parent.parent
    project = project_of(source)
    return project if project and trust.is_own_project(project) else Path()


def study_parameters(path: str) -> dict[str, object]:
    return {"PARAMS": path, "OUT": None, "CHANGES": {}}


def _differs_from_the_shipped(path: Path) -> bool:
    shipped = notebooks_in(SHIPPED).get(path.stem)
    return shipped is not None and cells_of(shipped) != cells_of(path)


@dataclass(frozen=True)
class Source:
    """A notebook as it was when the command began, so that its file may change meanwhile."""

    name: str
    notebook: NotebookNode
    is_edited: bool  # it has the name of a shipped one, and other cells

    @classmethod
    def of(cls, name: str, project: Path) -> "Source":
        """A notebook that could not be run, or not be reported, is refused now and not after hours of measuring."""
        if not (path := sources_in(project).get(name)):
            raise LockinError(f"notebooks: there is no {name}.ipynb in {project / 'notebooks'}.")
        notebook = batch.read_notebook(path)
        batch.require_parameters(notebook, path.name)
        outline_of(path)
        return cls(name, notebook, _differs_from_the_shipped(path))

    def execute(self, parameters: Parameters, folder: Path) -> NotebookNode:
        """It works in the `notebooks` of that folder, where it will be stored."""
        file = f"{self.name}.ipynb"
        try:
            executed = batch.execute(batch.with_parameters(self.notebook, parameters, file), file, folder / "notebooks")
        except LockinError as error:
            if not self.is_edited or isinstance(error, MeasuringForbidden):
                raise
            raise LockinError(
                f"{error}\nYour {file} differs from this release's. If it is of an earlier one, `lockin init --update` "
                "replaces it, and keeps yours aside."
            ) from None
        for cell in executed.cells:
            if FIGURE in cell.metadata.get("tags", ()):
                trust.remember_code(cell.source)
        return executed


def read_sources(names: Iterable[str], source: Path) -> dict[str, Source]:
    """`source` is the params file or the study's folder that the user has named."""
    project = project_for(source)
    return {name: Source.of(name, project) for name in names}


def store(executed: Mapping[str, NotebookNode], draft: Path, parameters: Parameters) -> None:
    """With the `parameters` that they need where they will lie."""
    for name, notebook in executed.items():
        text = batch.as_stored(batch.with_parameters(notebook, parameters, name))
        write_atomic(draft / "notebooks" / f"{name}.ipynb", text)
