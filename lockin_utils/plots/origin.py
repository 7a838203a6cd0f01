"""Figures of `09_origin`. Each docstring is the figure's caption."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lockin_utils.analysis.claims import FEWEST_SCENES
from lockin_utils.plots.geometry import MEASURES
from lockin_utils.plots.style import GREY, MODEL_COLOURS, errors, guide, legend, panels, sample

APART = 0.09  # of the step between two shares, so that the seeds' intervals do not cover each other


def _against_share(axes: Axes, table: pd.DataFrame, value: str) -> None:
    """The shares are evenly spaced, since most are close to 100%."""
    shares = sorted(table.true_share.dropna().unique())
    guide(axes, y=table.query("kind == 'start'")[value].item(), text="before this training")
    seeds = table[table.kind != "start"].seed.nunique()
    for number, (seed, rows) in enumerate(table[table.kind != "start"].groupby("seed")):
        colour = MODEL_COLOURS[number % len(MODEL_COLOURS)]
        trained, cured = (rows[rows.kind == kind].sort_values("true_share") for kind in ("trained", "cured"))
        places = trained.true_share.map(shares.index) + APART * (number - seeds / 2)
        axes.errorbar(
            places, trained[value], errors(trained, value), fmt="o-", ms=4, color=colour, label=f"seed {seed}"
        )
        if len(cured):
            places = cured.true_share.map(shares.index) + APART * (number + seeds / 2)
            axes.errorbar(places, cured[value], errors(cured, value), fmt="s", ms=4, color=colour, mfc="white")
            cure = f"cure: {shares[-1]:.0%} true, then briefly {cured.true_share.item():.0%}"
            axes.plot([], [], "s", ms=4, color=GREY, mfc="white", label=cure)
    axes.set_xticks(range(len(shares)), [f"{100 * share:g}" for share in shares])
    axes.set_xlabel("true histories in training (%)")


def origin_shares(origin_shares: pd.DataFrame) -> Figure:
    """Adapters of one model, trained on histories that were more and less often true."""
    names = {"locked": "lock-in rate", "spoiled": "right clicks spoiled", "help": "hits gained with a true history"}
    figure, grid = panels(3, height=3.1)
    for axes, (value, name) in zip(grid, names.items(), strict=True):
        _against_share(axes, origin_shares, value)
        axes.set(ylabel=name)
        axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))
    grid[0].set_title(f"{sample(origin_shares)} right clicks", loc="left")
    grid[2].set_title(f"n = {origin_shares['items'].max()} items", loc="left")
    legend(figure, "outside upper center", ncols=4)
    return figure


def origin_geometry(origin_geometry: pd.DataFrame) -> Figure:
    """Displacement, concentration and packing efficiency against lock-in: one point for each adapter of one model."""
    is_decisive = origin_geometry.groupby("scope").scenes.transform("min") >= FEWEST_SCENES
    groups = origin_geometry[is_decisive | (origin_geometry.scope == "all items")].groupby("scope", sort=False)
    figure, grid = panels(3, len(groups), height=2.6, sharex=True)
    for three, (scope, rows) in zip(grid.reshape(-1, 3), groups, strict=True):
        for axes, value in zip(three, ("relative", "concentration", "packing"), strict=True):
            for number, (seed, own) in enumerate(rows.groupby("seed")):
                colour = MODEL_COLOURS[number % len(MODEL_COLOURS)]
                spreads = errors(own, value), errors(own, "locked")
                axes.errorbar(own.locked, own[value], *spreads, "o", ms=4, lw=0.6, color=colour, label=f"seed {seed}")
            axes.set(xlabel="lock-in rate", ylabel=MEASURES[value])
        three[0].set_title(f"{scope} ({sample(rows)})", loc="left")
    legend(figure, "outside upper center", ncols=4)
    return figure
