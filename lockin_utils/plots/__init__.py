"""Every figure is a function of stored tables: its arguments name them, and its docstring is its caption."""

import inspect
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from IPython.display import Image
from matplotlib.figure import Figure

from lockin_kit.ownership import write_results
from lockin_utils.plots import agent, behavior, clicks, edits, geometry, models, origin, route, screens
from lockin_utils.plots.style import RED, blank, themed, to_pdf, to_png
from lockin_utils.stimuli.items import restore_screenshots
from lockin_utils.storage.manifest import stored_settings
from lockin_utils.storage.publishing import is_finished
from lockin_utils.storage.tables import Tables
from lockin_utils.study.comparing import stored_gate

_IN_ORDER: tuple[Callable[..., Figure], ...] = (
    *(screens.example, behavior.grounding, behavior.lock_in, behavior.moves, clicks.clicks),
    *(behavior.sweep, behavior.sweep_wordings),
    *(geometry.displacement, geometry.spectrum, geometry.locked_or_not),
    *(geometry.recurrence, geometry.recurrence_controls, edits.intervention, edits.subspaces),
    *(edits.controls, edits.dose, edits.depth, edits.transfer, edits.side_effects),
    *(edits.guard_detection, edits.guard, edits.guard_styles),
    *(route.route_map, route.route_blocks, route.route_heads, route.route_remedies),
    *(origin.origin_shares, origin.origin_geometry, agent.defences, agent.episode),
    *(models.models_lock_in, models.models_sweep, models.models_geometry, clicks.loss),
)
FIGURES = {plot.__name__: plot for plot in _IN_ORDER}


def sources(name: str) -> list[str]:
    return [source for source in inspect.signature(FIGURES[name]).parameters if source != "folder"]


def available(folder: Path) -> list[str]:
    return [name for name in FIGURES if all(source in Tables(folder / "tables") for source in sources(name))]


def figure_of(folder: Path, name: str) -> Figure:
    """The figure, from the folder's tables. It bears any caution that they do."""
    plot = FIGURES[name]
    tables = [Tables(folder / "tables")[source] for source in sources(name)]
    if any(table.empty for table in tables):
        figure = blank(f"No case qualifies, so “{name}” has nothing to show.")
    elif "folder" in inspect.signature(plot).parameters:
        restore_screenshots(stored_settings(folder).params, folder)
        figure = plot(*tables, folder)
    else:
        figure = plot(*tables)
    if caution := _caution(folder, tables[0]):
        figure.supxlabel(caution, color=RED, weight="bold", size=10)
    return figure


def _caution(folder: Path, table: pd.DataFrame) -> str:
    if "caution" in table and len(table):
        return str(table.caution.iloc[0])
    if "grounding" not in Tables(folder / "tables"):
        return ""
    gate, _ = stored_gate(folder)
    return "" if gate.passed else gate.headline


def draw(folder: Path, name: str, replace: bool = False) -> Image:
    """Draw a figure, save it as PNG and PDF, and return it for display. A finished study keeps its own files."""
    with themed():
        figure = figure_of(folder, name)
        png = to_png(figure)
        if replace or not (is_finished(folder) and (folder / f"figures/{name}.png").exists()):
            write_results(folder, {f"figures/{name}.png": png, f"figures/{name}.pdf": to_pdf(figure)})
    return Image(png, width=round(figure.get_figwidth() * 96), alt=FIGURES[name].__doc__)
