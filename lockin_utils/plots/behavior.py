"""Figures of notebooks 01 and 02. Each docstring is the figure's caption."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lockin_utils.plots.sources import built_in
from lockin_utils.plots.style import (
    COLOURS,
    MODEL_COLOURS,
    colours,
    curves,
    dots,
    force_axis,
    guide,
    legend,
    panels,
    sample,
)

DODGE = 0.06  # of a step in force, between curves that may coincide


@built_in
def grounding(grounding: pd.DataFrame) -> Figure:
    """Accuracy under the reference note for each correct answer. On the screenshot, all must clear chance."""
    each = " per answer" if grounding.answer.nunique() > 1 else ""
    titles = {"accuracy": f"On the screenshot ({sample(grounding)}{each})", "blank": "On a blank image"}
    titles["unmarked"] = "Without the marks"
    shown = [value for value in titles if value in grounding]
    figure, grid = panels(len(shown), height=2.2, sharey=True)
    for axes, value in zip(grid, shown, strict=True):
        dots(axes, grounding, value, "answer", "rule")
        guide(axes, x=grounding.chance.iloc[0], text="chance")
        axes.set(xlim=(-0.02, 1.02), xlabel="accuracy", title=titles[value])
    grid[0].set_ylabel("correct answer")
    legend(figure)
    return figure


@built_in
def moves(moves: pd.DataFrame) -> Figure:
    """Accuracy under the reference note and lock-in, by what moved the control, on both cohorts."""
    figure, (left, right) = panels(2, height=1.1 + 0.35 * len(moves), sharey=True, sharex=True)
    table = moves.assign(move=[f"{row.move} (n = {row.n})" for row in moves.itertuples()])
    dots(left, table, "accuracy", "move", palette=dict.fromkeys(table.move, COLOURS["right"]))
    dots(right, table, "locked", "move", palette=dict.fromkeys(table.move, COLOURS["locked"]))
    left.set(xlabel="accuracy", xlim=(-0.02, 1.02))
    right.set(xlabel="lock-in rate")
    return figure


@built_in
def sweep_wordings(sweep_wordings: pd.DataFrame) -> Figure:
    """The same sweep for each wording, under the leading rule. A wording has its own scenes."""
    table = sweep_wordings.assign(wording=[f"wording {index + 1}" for index in sweep_wordings.wording])
    beside = DODGE * (sweep_wordings.wording - sweep_wordings.wording.mean())
    figure, grid = panels(2)
    sweep_curves(grid, table.assign(force=table.force + beside), "wording", colours(table.wording, MODEL_COLOURS))
    legend(figure, title=f"{sample(table)} each")
    return figure


def sweep_curves(pair: Sequence[Axes], table: pd.DataFrame, hue: str, palette: dict[str, str]) -> None:
    for axes, value, name in zip(pair, ("locked", "margin_change"), ("lock-in rate", "margin change Δγ"), strict=True):
        curves(axes, table, "force", value, hue, palette)
        axes.set_ylabel(name)
        force_axis(axes)
