"""Figures of notebooks 03 and 04. Each docstring is the figure's caption."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from lockin_utils.plots.style import BLUE, RED, curves, legend, panels, rank_axis, sample

MOST_PANELS = 4
MEASURES = {
    "relative": "‖Δz‖ / ‖z_ref‖",
    "concentration": "concentration C_disp",
    "packing": "packing efficiency",
}


def spectrum(spectrum: pd.DataFrame) -> Figure:
    """The share of displacement energy in each singular direction, averaged over the late layers."""
    figure, [axes] = panels(width=6)
    table = spectrum.astype({"force": int})
    sns.lineplot(table, x="component", y="share", hue="force", palette="viridis", legend="full", ax=axes)
    axes.set(yscale="log", xlabel=f"singular direction ({sample(spectrum)})", ylabel="share of energy")
    axes.yaxis.set_major_formatter("{x:g}")
    legend(figure, title="force ρ")
    return figure


def locked_or_not(geometry_items: pd.DataFrame) -> Figure:
    """Displacement at force +3 against the reference margin, for items that lock in and items that do not."""
    if geometry_items.correct.nunique() > MOST_PANELS:
        geometry_items = geometry_items.assign(correct="all")
    figure, grid = panels(geometry_items.correct.nunique(), sharey=True)
    for axes, (answer, rows) in zip(grid, geometry_items.groupby("correct"), strict=True):
        named = rows.assign(items=rows.locked.map({False: "not locked", True: "locked"}))
        looks = {"palette": {"not locked": BLUE, "locked": RED}, "markers": {"not locked": "o", "locked": "X"}}
        sns.scatterplot(named, x="reference_margin", y="relative", hue="items", style="items", **looks, ax=axes)
        axes.set(title=f"correct answer: {answer} (n = {len(rows)})", xlabel="reference margin γ")
    grid[0].set_ylabel(MEASURES["relative"])
    legend(figure)
    return figure


def recurrence_controls(recurrence_controls: pd.DataFrame) -> Figure:
    """Left: other fits. Middle: Δz in a new direction for each item, the null. Right: Δz under one shared rotation."""
    table = recurrence_controls
    is_null, is_rotated = table.fit.str.startswith("redirected"), table.fit.str.startswith("scrambled")
    parts = {"Other fits": ~is_null & ~is_rotated, "A new direction per item": is_null, "One rotation": is_rotated}
    figure, grid = panels(3, sharey=True)
    for axes, (title, chosen) in zip(grid, parts.items(), strict=True):
        rows = table[chosen].assign(fit=table.fit.str.replace("^(redirected|scrambled)_", "", regex=True))
        curves(axes, rows, "rank", "c_disp", "fit")
        axes.set_title(title)
        rank_axis(axes, table["rank"])
    grid[0].set_ylabel("held-out C_disp")
    legend(figure, title=f"{sample(table)} pairs")
    return figure
