"""Every figure is a function of stored tables: its arguments name them, and its docstring is its caption.

A notebook defines one in a cell tagged `figure`. The modules here have those that would crowd their notebook.
"""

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
from lockin_utils.plots import behavior, clicks, edits, geometry, models, route, screens  # noqa: F401  (`built_in`)
from lockin_utils.plots.sources import FOLDER, Function, Plot, definitions
from lockin_utils.plots.style import RED, Animated, blank, keep_theme, themed, to_pdf, to_png
from lockin_utils.study.comparing import stored_gate

PIXELS_PER_INCH = 96  # of CSS


def available(folder: Path, trusts_all: bool = False) -> dict[str, Plot]:
    """The figures whose tables the folder has."""
    tables = Tables(folder / "tables")
    plots = definitions(folder, trusts_all).values()
    return {plot.name: plot for plot in plots if plot.tables and all(name in tables for name in plot.tables)}


def _plot(folder: Path, figure: str | Plot | Function) -> Plot:
    if isinstance(figure, Plot):
        return figure
    if not isinstance(figure, str):
        return Plot.of(figure)
    if figure not in (known := definitions(folder)):
        raise LockinError(f"There is no figure {figure!r}. Choose from {', '.join(known)}.")
    return known[figure]


def _caution(folder: Path, tables: list[pd.DataFrame]) -> str:
    if tables and "caution" in tables[0] and len(tables[0]):
        return str(tables[0].caution.iloc[0])
    if "grounding" not in Tables(folder / "tables"):
        return ""
    gate, _ = stored_gate(folder)
    return "" if gate.passed else gate.headline


def figure_of(folder: str | Path, name: str | Plot | Function) -> Figure:
    """The figure, from the folder's tables. It bears any caution that they do."""
    folder = Path(folder)
    if not folder.is_dir():
        raise LockinError(f"There is no folder {folder}. In a notebook of lab/ or notebooks/, begin with ../outputs.")
    plot = _plot(folder, name)
    tables = {table: Tables(folder / "tables")[table] for table in plot.tables}
    if FOLDER in plot.arguments:
        restore_screenshots(stored_settings(folder).params, folder)
    with themed():
        if any(table.empty for table in tables.values()):
            figure = blank(f"No case qualifies, so “{plot.name}” has nothing to show.")
        else:
            figure = plot.function(*(folder if argument == FOLDER else tables[argument] for argument in plot.arguments))
        if not isinstance(figure, Figure):
            raise LockinError(f"The function of `{plot.name}` must return a matplotlib Figure, not {figure!r}.")
        if caution := _caution(folder, list(tables.values())):
            figure.supxlabel(caution, color=RED, weight="bold", size=10)
        keep_theme(figure)
    vars(figure)["_repr_png_"] = partial(to_png, figure, None)  # Jupyter shows it with no help from pyplot
    return figure


def _pictures(name: str, figure: Figure) -> dict[str, bytes]:
    with themed():
        return {f"figures/{name}.png": to_png(figure), f"figures/{name}.pdf": to_pdf(figure)}


def files_of(folder: Path, plot: Plot) -> dict[str, bytes]:
    """Drawn anew, under their paths from the folder."""
    figure = figure_of(folder, plot)
    files = _pictures(plot.name, figure)
    if isinstance(figure, Animated):
        with themed():
            files[f"figures/{plot.name}.gif"] = figure.to_gif()
    return files


def draw(folder: str | Path, name: str | Plot | Function, replace: bool = False) -> Image:
    """Draw a figure, save it as PNG and PDF, and return it for display. A finished study gets only new ones."""
    folder = Path(folder)
    plot = _plot(folder, name)
    figure, png = figure_of(folder, plot), f"figures/{plot.name}.png"
    is_new = not (folder / png).exists() and plot.name not in definitions()
    if replace or is_new or not is_finished(folder):
        files = _pictures(plot.name, figure)
        write_results(folder, files)
    else:
        with themed():
            files = {png: to_png(figure)}
    return Image(files[png], width=round(figure.get_figwidth() * PIXELS_PER_INCH), alt=plot.caption)
