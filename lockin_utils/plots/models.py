"""Figures of `compare_models`, with a row for each set of screens. Each docstring is the figure's caption."""

import pandas as pd
from matplotlib.figure import Figure

from lockin_utils.plots.behavior import sweep_curves
from lockin_utils.plots.geometry import MEASURES
from lockin_utils.plots.sources import built_in
from lockin_utils.plots.style import MODEL_COLOURS, colours, dots, errors, legend, panels, sample

IN_THE_PAPER = {"relative": "falls", "concentration": "rises", "packing": "rises"}


def _by_screens(table: pd.DataFrame) -> tuple[dict[str, pd.DataFrame], dict[str, str]]:
    """Each set of screens' rows, and a colour per `name`: the model's, or the run's where that is not enough."""
    table = table.assign(screens=table.get("screens", "shared screens"), name=table.get("model", table.run))
    if (table.groupby(["screens", "name"]).run.nunique() > 1).any():
        table = table.assign(name=table.run)
    return dict(list(table.groupby("screens", sort=False))), colours(table.name, MODEL_COLOURS)


@built_in
def models_lock_in(models_lock_in: pd.DataFrame) -> Figure:
    """Each study's lock-in rate, on the answers that its own model gets right."""
    groups, _ = _by_screens(models_lock_in)
    heights = [1 + rows.name.nunique() for rows in groups.values()]
    height = (0.9 + 0.4 * sum(heights)) / len(groups)
    figure, grid = panels(1, len(groups), height=height, sharex=True, height_ratios=heights)
    for axes, (screens, rows) in zip(grid, groups.items(), strict=True):
        dots(axes, rows, "locked", "name", "rule")
        axes.set(title=f"{screens} ({sample(rows)})", xlim=(-0.03, 1.03))
    grid[-1].set_xlabel("lock-in rate")
    legend(figure, "outside upper center", ncols=2)
    return figure


@built_in
def models_sweep(models_sweep: pd.DataFrame) -> Figure:
    """Lock-in and margin change against force, on the items that every model gets right, in each group."""
    groups, palette = _by_screens(models_sweep)
    figure, grid = panels(2, len(groups), sharey="col")
    for pair, (screens, rows) in zip(grid.reshape(-1, 2), groups.items(), strict=True):
        sweep_curves(pair, rows, "name", palette)
        pair[0].set_title(f"{screens} ({sample(rows)})", loc="left")
    legend(figure, "outside upper center", ncols=2)
    return figure


@built_in
def models_geometry(models_geometry: pd.DataFrame) -> Figure:
    """Displacement, concentration and packing efficiency against lock-in at force +3: one point per model."""
    groups, palette = _by_screens(models_geometry)
    figure, grid = panels(3, len(groups), height=2.3, sharex=True)
    for three, (screens, rows) in zip(grid.reshape(-1, 3), groups.items(), strict=True):
        for axes, value in zip(three, IN_THE_PAPER, strict=True):
            for name, row in rows.groupby("name"):
                spreads = errors(row, value), errors(row, "locked")
                axes.errorbar(row.locked, row[value], *spreads, "o", color=palette[name], label=name)
            axes.set_ylabel(MEASURES[value])
            axes.margins(0.15)
        three[0].set_title(f"{screens} ({sample(rows)})", loc="left")
    for axes, trend in zip(grid[-3:], IN_THE_PAPER.values(), strict=True):
        axes.set_xlabel(f"lock-in rate\n(the paper's trend {trend})")
    legend(figure, "outside upper center", ncols=2)
    return figure
