"""`lockin figures`: draw a study's figures again from its tables, and say which could not be."""

from pathlib import Path

from lockin_app.extras.origin.loss_curve import plot_loss
from lockin_kit.errors import LockinError, tell
from lockin_kit.ownership import write_results
from lockin_measure.storage.tables import Tables
from lockin_utils import plots
from lockin_utils.plots.sources import NotTrusted, Plot
from lockin_utils.project import trust
from lockin_utils.project.files import notebooks_in
from lockin_utils.project.outline import outline_of


def _trust_its_cells(folder: Path) -> None:
    for notebook in notebooks_in(folder).values():
        for definition in outline_of(notebook).definitions.values():
            trust.remember_code(definition.code)


def redraw(folder: Path, trusts_it: bool) -> bool:
    """False if a figure's function failed. The files of a figure that is not drawn stay as they are."""
    if trusts_it:
        _trust_its_cells(folder)
    available = plots.available(folder, trusts_it)
    if "loss" in Tables(folder / "tables") and "loss" not in available:  # the folder of a trained adapter
        available["loss"] = Plot.of(plot_loss)
    if not available:
        raise LockinError(f"{folder} holds no tables to draw. Run its params file first.")

    files: dict[str, bytes] = {}
    problems: dict[str, LockinError] = {}
    for name, plot in available.items():
        try:
            files |= plots.files_of(folder, plot)
        except LockinError as error:
            problems[name] = error
    write_results(folder, files)

    for name, problem in problems.items():
        tell(f"`{name}` was not redrawn. {problem}")
    for name in sorted({path.stem for path in folder.glob("figures/[!.]*.png")} - available.keys()):
        tell(f"`{name}` was not redrawn. No cell tagged `figure` defines it as a function of this study's tables.")
    print(f"{len(available) - len(problems)} figures in {folder / 'figures'}")
    return all(isinstance(problem, NotTrusted) for problem in problems.values())
