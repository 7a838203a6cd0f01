"""Figures of notebooks 03 and 04. Each docstring is the figure's caption."""

import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from lockin_utils.plots.style import BLUE, RED, curves, force_axis, legend, panels, rank_axis, sample

MEASURES = {
    "raw": "displacement ‖Δz‖",
    "relative": "‖Δz‖ / ‖z_ref‖",
    "over_spread": "‖Δz‖ / spread of z_ref",
    "participation_ratio": "participation ratio",
    "concentration": "concentration C_disp",
    "packing": "packing efficiency",
}


def displacement(displacement: pd.DataFrame) -> Figure:
    """How far an outdated note moves the late states, and how compactly, against force."""
    figure, grid = panels(3, 2, height=2.2, sharex=True)
    for axes, (value, name) in zip(grid, MEASURES.items(), strict=True):
        curves(axes, displacement.assign(items="all"), "force", value, "items")
        axes.set_ylabel(name)
    for axes in grid[3:]:
        force_axis(axes)
    figure.suptitle(f"Items correct under the reference ({sample(displacement)})", size=10)
    return figure


def spectrum(spectrum: pd.DataFrame) -> Figure:
    """The share of displacement energy in each singular direction, averaged over the late layers."""
    figure, [axes] = panels(width=6)
    shades = [colormaps["viridis"](eighths / 8) for eighths in range(1, 8)]
    for (force, rows), colour in zip(spectrum.groupby("force"), shades, strict=False):
        axes.plot(rows.component, rows.share, color=colour, label=f"{force:+g}".replace("-", "−"))
    axes.set(yscale="log", xlabel=f"singular direction ({sample(spectrum)})", ylabel="share of energy")
    axes.yaxis.set_major_formatter("{x:g}")
    legend(figure, title="force ρ")
    return figure


def locked_or_not(geometry_items: pd.DataFrame) -> Figure:
    """Displacement at force +3 against the reference margin, for items that lock in and items that do not."""
    figure, grid = panels(geometry_items.correct.nunique(), sharey=True)
    for axes, (answer, rows) in zip(grid, geometry_items.groupby("correct"), strict=True):
        for chosen, colour, marker, name in (
            (~rows.locked, BLUE, "o", "rest of I"),
            (rows.locked, RED, "X", "locked (Ω)"),
        ):
            axes.plot(
                rows.reference_margin[chosen], rows.relative[chosen], marker, color=colour, ms=4.5, mew=0, label=name
            )
        axes.set(title=f"correct answer: {answer} (n = {len(rows)})", xlabel="reference margin γ")
    grid[0].set_ylabel(MEASURES["relative"])
    legend(figure)
    return figure


def recurrence(recurrence: pd.DataFrame) -> Figure:
    """Held-out displacement and state energy captured by matched and by pairing-permuted directions."""
    figure, grid = panels(2)
    for axes, value, name in zip(grid, ("c_disp", "o_state"), ("C_disp", "O_state"), strict=True):
        curves(axes, recurrence, "rank", value, "fit")
        axes.plot("rank", "chance", "k:", data=recurrence[recurrence.fit == "matched"], label="chance k/d")
        axes.set_ylabel(f"held-out {name}")
        rank_axis(axes, recurrence["rank"])
    legend(figure, title=f"{sample(recurrence)} pairs")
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
