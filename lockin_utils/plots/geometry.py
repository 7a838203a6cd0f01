"""Figures of notebooks 03 and 04. Each docstring is the figure's caption."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from lockin_utils.plots.sources import built_in
from lockin_utils.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    colours,
    curves,
    intervals,
    legend,
    panels,
    rank_axis,
    sample,
)

MOST_PANELS = 4
MEASURES = {
    "relative": "‖Δz‖ / ‖z_ref‖",
    "concentration": "concentration C_disp",
    "packing": "packing efficiency",
}
SHARES = {
    "c_disp": ("held-out concentration", BLUE),
    "with_next": ("overlap with the next layer", ORANGE),
    "of_halves": ("overlap of two halves", GREY),
}


@built_in
def spectrum(spectrum: pd.DataFrame) -> Figure:
    """The share of displacement energy in each singular direction, averaged over the late layers."""
    figure, [axes] = panels(width=6)
    table = spectrum.astype({"force": int})
    sns.lineplot(table, x="component", y="share", hue="force", palette="viridis", legend="full", ax=axes)
    axes.set(yscale="log", xlabel=f"singular direction ({sample(spectrum)})", ylabel="share of energy")
    axes.yaxis.set_major_formatter("{x:g}")
    legend(figure, title="force ρ")
    return figure


@built_in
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


@built_in
def layers(layers: pd.DataFrame, layer_overlap: pd.DataFrame) -> Figure:
    """At every layer: how far the note moves the last token, how much of that recurs, and how the directions turn."""
    figure = Figure((8.6, 4.2))
    axes = figure.subplot_mosaic([["size", "pairs"], ["shares", "pairs"]], width_ratios=[1.15, 1])
    sns.lineplot(**intervals(layers, "relative"), x="layer", y="relative", color=INK, ax=axes["size"])
    axes["size"].sharex(axes["shares"])
    axes["size"].set(xlabel="", ylabel=MEASURES["relative"], ylim=0)

    for column, (name, colour) in SHARES.items():
        sns.lineplot(**intervals(layers, column), x="layer", y=column, label=name, color=colour, ax=axes["shares"])
    axes["shares"].set(xlabel=f"layer ({sample(layers)} items)", ylim=(0, 1))
    axes["shares"].set_ylabel(f"top {layers['rank'][0]} directions")

    grid = layer_overlap.pivot(index="layer", columns="other", values="overlap")
    picture = axes["pairs"].imshow(grid, "viridis", vmin=0, vmax=1, origin="lower")
    figure.colorbar(picture, label="overlap S_sub", shrink=0.8)
    axes["pairs"].set(xlabel="layer", ylabel="layer")
    axes["pairs"].grid(False)
    legend(figure, "outside lower center", ncols=len(SHARES))
    return figure


@built_in
def recurrence_references(recurrence_references: pd.DataFrame) -> Figure:
    """The test of recurrence again: with fillers held out, centred, on true notes, and against another control."""
    table = recurrence_references
    figure, grid = panels(table.test.nunique(), sharey=True)
    for axes, (test, rows) in zip(grid, table.groupby("test", sort=False), strict=True):
        curves(axes, rows, "rank", "c_disp", "fit", colours(rows.fit) | {"prior_directions": GREEN})
        axes.set(title=test.capitalize(), ylim=(0, 1))
        rank_axis(axes, table["rank"])
    grid[0].set_ylabel("held-out C_disp")
    legend(figure, title=f"{sample(table)} pairs")
    return figure


@built_in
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
