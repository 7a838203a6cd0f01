"""Every figure is a function of stored tables: its arguments name them, and its docstring is its caption."""

import inspect
from collections.abc import Callable
from pathlib import Path

from IPython.display import Image
from matplotlib.figure import Figure

from lockin_utils.plots import behavior, edits, geometry, models, screens
from lockin_utils.plots.style import blank, themed, to_pdf, to_png
from lockin_utils.storage.files import write_atomic
from lockin_utils.storage.tables import Tables

_FOLLOW_UPS: tuple[Callable[..., Figure], ...] = (
    *(edits.controls, edits.dose, edits.depth, edits.transfer, edits.side_effects),
    *(edits.guard_detection, edits.guard),
)
_IN_ORDER: tuple[Callable[..., Figure], ...] = (
    *(screens.example, behavior.grounding, behavior.lock_in, behavior.sweep, behavior.sweep_wordings),
    *(geometry.displacement, geometry.spectrum, geometry.locked_or_not),
    *(geometry.recurrence, geometry.recurrence_controls, edits.intervention, edits.subspaces),
    *_FOLLOW_UPS,
    *(models.models_sweep, models.models_geometry),
)
FIGURES = {plot.__name__: plot for plot in _IN_ORDER}
FOLLOW_UPS = [plot.__name__ for plot in _FOLLOW_UPS]


def sources(name: str) -> list[str]:
    return [source for source in inspect.signature(FIGURES[name]).parameters if source != "folder"]


def available(folder: Path) -> list[str]:
    return [name for name in FIGURES if all(source in Tables(folder / "tables") for source in sources(name))]


def draw(folder: Path, name: str) -> Image:
    """Draw a figure from the tables of a study's folder, save it there as PNG and PDF, and return it for display."""
    plot, tables = FIGURES[name], [Tables(folder / "tables")[source] for source in sources(name)]
    extra = [folder] * ("folder" in inspect.signature(plot).parameters)
    with themed():
        empty = any(table.empty for table in tables)
        figure = blank(f"No case qualifies, so “{name}” has nothing to show.") if empty else plot(*tables, *extra)
        png = to_png(figure)
        write_atomic(folder / "figures" / f"{name}.png", png)
        write_atomic(folder / "figures" / f"{name}.pdf", to_pdf(figure))
    return Image(png, width=round(figure.get_figwidth() * 96), alt=plot.__doc__)
