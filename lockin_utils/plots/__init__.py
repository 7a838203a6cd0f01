"""Every figure is a function of stored tables: its arguments name them, and its docstring is its caption.

The main figure of each of notebooks 01 to 05 is defined there, in the cell tagged `figure`.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd
from IPython.display import Image
from matplotlib.figure import Figure

from lockin_kit.errors import LockinError
from lockin_kit.ownership import write_results
from lockin_measure.stimuli.items import restore_screenshots
from lockin_measure.storage.manifest import stored_settings
from lockin_measure.storage.publishing import is_finished
from lockin_measure.storage.tables import Tables
from lockin_utils.plots import agent, behavior, clicks, edits, geometry, models, origin, route, screens
from lockin_utils.plots.notebooks import defined_in
from lockin_utils.plots.style import RED, blank, themed, to_pdf, to_png
from lockin_utils.project import files as project
from lockin_utils.study.comparing import stored_gate

Plot = Callable[..., Figure]
ANIMATION = "figures/episode.gif"
# In the report's order. A text is the name of a notebook.
SOURCES: tuple[Plot | str, ...] = (
    *(screens.example, behavior.grounding, "01_behavior", behavior.moves, clicks.clicks),
    *("02_prior_force_sweep", behavior.sweep_wordings),
    *("03_geometry", geometry.spectrum, geometry.locked_or_not, geometry.layers),
    *("04_recurrence", geometry.recurrence_controls, geometry.recurrence_references),
    *("05_intervention", edits.subspaces),
    *(edits.controls, edits.dose, edits.depth, edits.transfer, edits.side_effects, edits.other_fits),
    *(edits.guard_detection, edits.guard, edits.guard_styles),
    *(route.route_map, route.route_blocks, route.route_heads, route.route_attention),
    *(route.route_remedies, route.shared_heads),
    *(origin.origin_shares, origin.origin_geometry, agent.defences, agent.episode),
    *(models.models_lock_in, models.models_sweep, models.models_geometry, clicks.loss),
)


def _name(plot: Plot) -> str:
    return plot.__name__.removeprefix("plot_")


def definitions() -> dict[str, Plot]:
    """Every figure by name, as this project's notebooks have it, or else as the shipped ones do."""
    home = Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()
    plots: list[Plot] = []
    for source in SOURCES:
        if isinstance(source, str):
            plots += defined_in(project.notebook(source, project.SHIPPED))
            plots += defined_in(project.notebook(source, home))
        else:
            plots.append(source)
    return {_name(plot): plot for plot in plots}


def _tables_of(plot: Plot) -> list[str]:
    return [name for name in inspect.signature(plot).parameters if name != "folder"]


def available(folder: Path) -> dict[str, Plot]:
    tables = Tables(folder / "tables")
    return {name: plot for name, plot in definitions().items() if all(each in tables for each in _tables_of(plot))}


def _plot(figure: str | Plot) -> Plot:
    if not isinstance(figure, str):
        return figure
    if figure not in (known := definitions()):
        raise LockinError(f"There is no figure {figure!r}. Choose from {', '.join(known)}.")
    return known[figure]


def figure_of(folder: str | Path, name: str | Plot) -> Figure:
    """The figure, from the folder's tables. It bears any caution that they do."""
    folder, plot = Path(folder), _plot(name)
    tables = [Tables(folder / "tables")[each] for each in _tables_of(plot)]
    with themed():
        if any(table.empty for table in tables):
            figure = blank(f"No case qualifies, so “{_name(plot)}” has nothing to show.")
        elif "folder" in inspect.signature(plot).parameters:
            restore_screenshots(stored_settings(folder).params, folder)
            figure = plot(*tables, folder)
        else:
            figure = plot(*tables)
        if caution := _caution(folder, tables[0]):
            figure.supxlabel(caution, color=RED, weight="bold", size=10)
    vars(figure)["_repr_png_"] = partial(to_png, figure, None)  # Jupyter shows it with no help from pyplot
    return figure


def _caution(folder: Path, table: pd.DataFrame) -> str:
    if "caution" in table and len(table):
        return str(table.caution.iloc[0])
    if "grounding" not in Tables(folder / "tables"):
        return ""
    gate, _ = stored_gate(folder)
    return "" if gate.passed else gate.headline


def _files(name: str, figure: Figure) -> dict[str, bytes]:
    with themed():
        return {f"figures/{name}.png": to_png(figure), f"figures/{name}.pdf": to_pdf(figure)}


def rebuild(folder: Path, plots: Iterable[Plot]) -> None:
    files: dict[str, bytes] = {}
    for plot in plots:
        files |= _files(_name(plot), figure_of(folder, plot))
        if plot is agent.episode:
            animate(folder, replace=True)
    write_results(folder, files)


def animate(folder: Path, replace: bool = False) -> Image | None:
    """The example episode as a GIF, which is saved as `draw` saves a figure."""
    with themed():
        gif = agent.animation(Tables(folder / "tables")["episode_example"], folder)
    if gif and (replace or not is_finished(folder)):
        write_results(folder, {ANIMATION: gif})
    return Image(gif, format="gif", width=640, alt=agent.episode.__doc__) if gif else None


def draw(folder: str | Path, name: str | Plot, replace: bool = False) -> Image:
    """Draw a figure, save it as PNG and PDF, and return it for display. A finished study gets only new ones."""
    folder, plot = Path(folder), _plot(name)
    figure, png = figure_of(folder, plot), f"figures/{_name(plot)}.png"
    if replace or not is_finished(folder) or not ((folder / png).exists() or _name(plot) in definitions()):
        files = _files(_name(plot), figure)
        write_results(folder, files)
    else:
        with themed():
            files = {png: to_png(figure)}
    return Image(files[png], width=round(figure.get_figwidth() * 96), alt=plot.__doc__)
