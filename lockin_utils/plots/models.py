"""Figures of `compare_models`. Each docstring is the figure's caption."""

import pandas as pd
from matplotlib.figure import Figure

from lockin_utils.plots.behavior import sweeps_by
from lockin_utils.plots.geometry import MEASURES
from lockin_utils.plots.style import MODEL_COLOURS, colours, errors, legend, panels, sample


def models_sweep(models_sweep: pd.DataFrame) -> Figure:
    """Lock-in and margin change against force, on the items that every model gets right, balanced over answers."""
    return sweeps_by(models_sweep, "run", f"{sample(models_sweep)} items")


def models_geometry(models_geometry: pd.DataFrame) -> Figure:
    """Displacement, concentration and packing efficiency against lock-in at force +3: one point per model."""
    figure, grid = panels(3, sharex=True)
    palette = colours(models_geometry.run, MODEL_COLOURS)
    for axes, value in zip(grid, ("relative", "concentration", "packing"), strict=True):
        for name, row in models_geometry.groupby("run"):
            axes.errorbar(
                row.locked, row[value], errors(row, value), errors(row, "locked"), "o", color=palette[name], label=name
            )
        axes.set(xlabel="lock-in rate", ylabel=MEASURES[value])
        axes.margins(0.15)
    legend(figure, title=f"{sample(models_geometry)} items")
    return figure
