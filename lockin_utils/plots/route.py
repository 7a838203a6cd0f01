"""Figures of `08_route`. Each docstring is the figure's caption."""

from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from lockin_measure.tasks import IMAGE, NOTE, SPANS
from lockin_utils.plots.edits import GAP
from lockin_utils.plots.sources import built_in
from lockin_utils.plots.style import (
    BLUE,
    BROWN,
    GREEN,
    INK,
    ORANGE,
    PURPLE,
    curves,
    dots,
    guide,
    legend,
    panels,
    sample,
)

SPAN_COLOURS = dict(zip(SPANS, (BROWN, ORANGE, PURPLE, GREEN, BLUE), strict=True))
REMEDIES = {
    "chosen heads": "chosen heads silenced",
    "random heads": "random heads silenced",
    "window": "note blocked in the window",
    "every layer": "note blocked in every layer",
}


def heat(axes: Axes, grid: pd.DataFrame, largest: float = 1) -> Any:
    """`grid` has a column for each layer. Blue is toward the true answer."""
    edges = (grid.columns.min() - 0.5, grid.columns.max() + 0.5, len(grid) - 0.5, -0.5)
    every_layer = grid.reindex(columns=range(grid.columns.min(), grid.columns.max() + 1))
    axes.set_yticks(range(len(grid)), grid.index)
    axes.grid(False)
    return axes.imshow(
        every_layer, "RdBu", vmin=-largest, vmax=largest, extent=edges, aspect="auto", interpolation="none"
    )


@built_in
def route_map(route_map: pd.DataFrame) -> Figure:
    """One span's states after one layer, taken from the run with the true note and put into the stale run."""
    figure, (top, bottom) = panels(1, 2, height=2.1, sharex=True)
    grid = route_map.pivot(index="span", columns="layer", values="gap_closed").reindex(route_map.span.unique())
    figure.colorbar(heat(top, grid), ax=top, label=GAP, pad=0.01)
    top.set_title(f"{sample(route_map)} items", loc="left")
    curves(bottom, route_map, "layer", "gap_closed", "span", SPAN_COLOURS)
    for line in bottom.lines:
        if line.get_color() in (SPAN_COLOURS[IMAGE], SPAN_COLOURS[NOTE]):  # the next span's curve often covers these
            line.set(linewidth=4.5, alpha=0.5, marker="")
    bottom.set(xlabel="patched layer", ylabel=GAP)
    legend(figure, "outside lower center", ncols=len(SPANS))
    return figure


@built_in
def route_blocks(route_blocks: pd.DataFrame) -> Figure:
    """Attention to the stale note, or to the image, is blocked in a window of layers, or from one layer onward."""
    titles = {"note": "stale note, blocked", "image": "reference note, image blocked"}
    figure, grid = panels(2, 2, height=2.2, sharex=True)
    for (top, bottom), (source, title) in zip(grid.reshape(2, 2).T, titles.items(), strict=True):
        rows = route_blocks[route_blocks.source == source]
        curves(top, rows, "first", "right", "extent")
        curves(bottom, rows, "first", "margin_change", "extent")
        guide(top, y=rows.was_right.iloc[0], text="nothing blocked")
        guide(bottom, y=0)
        width = rows.query("extent == 'window'").eval("last - first + 1").max()
        top.set(title=f"{title} ({sample(rows)})", ylabel="accuracy", ylim=(-0.03, 1.03))
        bottom.set(xlabel=f"first blocked layer (a window has {width})", ylabel="margin change Δγ")
    legend(figure, "outside upper center", ncols=3)
    return figure


@built_in
def route_heads(route_heads: pd.DataFrame, route_carried: pd.DataFrame) -> Figure:
    """Each head patched alone, with the chosen ones framed. Below, on other pages: the chosen and random heads."""
    figure = Figure((8.6, 4.2))
    axes = figure.subplot_mosaic([["each", "each"], ["gap", "written"]], height_ratios=[2.6, 1])
    grid = route_heads.pivot(index="head", columns="layer", values="gap_closed")
    figure.colorbar(heat(axes["each"], grid, route_heads.gap_closed.abs().max()), ax=axes["each"], label=GAP, pad=0.01)
    for layer, head in route_heads[route_heads.chosen][["layer", "head"]].to_numpy():
        axes["each"].add_patch(Rectangle((layer - 0.5, head - 0.5), 1, 1, fill=False, edgecolor=INK))
    axes["each"].set(xlabel=f"layer ({sample(route_heads)} items)", ylabel="head")
    dots(axes["gap"], route_carried, "gap_closed", "arm")
    guide(axes["gap"], x=1)
    axes["gap"].set_xlabel(f"{GAP} ({sample(route_carried)})")
    dots(axes["written"], route_carried, "in_directions", "arm")
    guide(axes["written"], x=route_carried.chance.iloc[0])
    axes["written"].set(xlabel="written in the Prior Directions (⋮ chance)", xlim=(0, 1), yticklabels=[])
    return figure


@built_in
def route_attention(route_attention: pd.DataFrame) -> Figure:
    """Where each head looks from the last token, under the stale note. Here the note does not include its place."""
    table = route_attention.assign(name=route_attention.layer.astype(str) + "." + route_attention["head"].astype(str))
    figure, grid = panels(table.arm.nunique(), height=1 + 0.25 * table.groupby("arm").name.nunique().max())
    for axes, (arm, rows) in zip(grid, table.groupby("arm", sort=False), strict=True):
        weights = rows.pivot(index="name", columns="span", values="weight").loc[rows.name.unique(), rows.span.unique()]
        sns.heatmap(weights, vmin=0, vmax=1, cmap="Blues", annot=True, fmt=".2f", cbar=False, ax=axes)
        axes.set(title=f"{arm} ({sample(rows)})", xlabel="mean attention on the span", ylabel="layer.head")
        axes.tick_params(rotation=0)
        axes.grid(False)
    return figure


@built_in
def route_remedies(route_remedies: pd.DataFrame) -> Figure:
    """With no second run: heads silenced, or the note blocked in the chosen window or in every layer."""
    figure, [axes] = panels(height=2.4)
    dots(axes, route_remedies.assign(note=route_remedies.condition + " note"), "right", "arm", "note")
    remedies = [REMEDIES.get(arm, arm) for arm in route_remedies.arm.unique()]
    axes.set(xlabel=f"accuracy ({sample(route_remedies)})", xlim=(-0.03, 1.03), yticklabels=remedies)
    legend(figure)
    return figure


@built_in
def shared_heads(shared_heads: pd.DataFrame) -> Figure:
    """Heads that were chosen on old numbers, and on old places, each patched under both on other pages."""
    figure, grid = panels(shared_heads.carried.nunique(), height=1.8, sharey=True, sharex=True)
    for axes, (carried, rows) in zip(grid, shared_heads.groupby("carried", sort=False), strict=True):
        dots(axes, rows, "gap_closed", "arm")
        axes.set(title=f"An old {carried} ({sample(rows)})", xlabel="share of the gap closed")
    return figure
