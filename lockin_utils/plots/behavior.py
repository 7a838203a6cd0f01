"""Figures of notebooks 01 and 02. Each docstring is the figure's caption."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lockin_utils.plots.style import (
    COLOURS,
    MODEL_COLOURS,
    colours,
    curves,
    dots,
    errors,
    force_axis,
    guide,
    legend,
    panels,
    sample,
)

OUTCOMES = {"right": "stays correct", "locked": "locked in", "other": "other"}


def grounding(grounding: pd.DataFrame) -> Figure:
    """Accuracy under the reference note for each correct answer. On the screenshot, all must clear chance."""
    titles = {"accuracy": f"On the screenshot ({sample(grounding)} per answer)", "blank": "On a blank image"}
    shown = [value for value in titles if value in grounding]
    figure, grid = panels(len(shown), height=2.2, sharey=True)
    for axes, value in zip(grid, shown, strict=True):
        dots(axes, grounding, value, "answer", "rule")
        guide(axes, x=grounding.chance.iloc[0], text="chance")
        axes.set(xlim=(-0.02, 1.02), xlabel="accuracy", title=titles[value])
    grid[0].set_ylabel("correct answer")
    legend(figure)
    return figure


def lock_in(lock_in: pd.DataFrame) -> Figure:
    """What the strongest outdated note does to items that the model got right. Whiskers span the lock-in rate."""
    figure, grid = panels(lock_in.rule.nunique(), height=2.2)
    for axes, (rule, rows) in zip(grid, lock_in.groupby("rule", sort=False), strict=True):
        names = [f"{row.answer} (n = {row.n})" for row in rows.itertuples()]
        start = 0 * rows.locked
        for outcome in ("locked", "other", "right"):
            axes.barh(names, rows[outcome], 0.65, start, color=COLOURS[outcome], label=OUTCOMES[outcome])
            start = start + rows[outcome]
        axes.errorbar(rows.locked, names, xerr=errors(rows, "locked"), fmt="none", color="black", capsize=3)
        axes.set(title=f"{rule} rule", xlabel="share of items", xlim=(0, 1.01))
        axes.invert_yaxis()
    grid[0].set_ylabel("correct answer")
    legend(figure)
    return figure


def moves(moves: pd.DataFrame) -> Figure:
    """Accuracy under the reference note and lock-in, by what moved the control, on both cohorts."""
    figure, (left, right) = panels(2, height=1.1 + 0.35 * len(moves), sharey=True, sharex=True)
    table = moves.assign(move=[f"{row.move} (n = {row.n})" for row in moves.itertuples()])
    dots(left, table, "accuracy", "move", palette=dict.fromkeys(table.move, COLOURS["right"]))
    dots(right, table, "locked", "move", palette=dict.fromkeys(table.move, COLOURS["locked"]))
    left.set(xlabel="accuracy", xlim=(-0.02, 1.02))
    right.set(xlabel="lock-in rate")
    return figure


def sweep(sweep: pd.DataFrame) -> Figure:
    """Lock-in and margin change against force. With two options, a negative force gives the answer away."""
    figure, grid = panels(sweep.rule.nunique(), 2, height=2.4, sharey="row", sharex=True)
    for (rule, rows), top, bottom in zip(sweep.groupby("rule", sort=False), *grid.reshape(2, -1), strict=True):
        curves(top, rows, "force", "locked", "answer")
        curves(bottom, rows, "force", "margin_change", "answer")
        top.set(title=f"{rule} rule ({sample(rows[rows.answer == 'all'])})", ylim=(-0.03, 1.03))
        guide(bottom, y=0)
        force_axis(bottom)
    grid[0].set_ylabel("lock-in rate")
    grid[len(grid) // 2].set_ylabel("margin change Δγ")
    legend(figure, title="correct answer")
    return figure


def sweep_wordings(sweep_wordings: pd.DataFrame) -> Figure:
    """The same sweep for each wording, under the leading rule. A wording has its own scenes."""
    table = sweep_wordings.assign(wording=[f"wording {index + 1}" for index in sweep_wordings.wording])
    figure, grid = panels(2)
    sweep_curves(grid, table, "wording", colours(table.wording, MODEL_COLOURS))
    legend(figure, title=f"{sample(table)} each")
    return figure


def sweep_curves(pair: Sequence[Axes], table: pd.DataFrame, hue: str, palette: dict[str, str]) -> None:
    for axes, value, name in zip(pair, ("locked", "margin_change"), ("lock-in rate", "margin change Δγ"), strict=True):
        curves(axes, table, "force", value, hue, palette)
        axes.set_ylabel(name)
        force_axis(axes)
