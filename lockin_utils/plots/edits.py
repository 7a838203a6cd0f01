"""Figures of notebooks 05, 06 and 06b. Each docstring is the figure's caption."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from lockin_utils.plots.sources import built_in
from lockin_utils.plots.style import COLOURS, INK, curves, dots, guide, legend, panels, rank_axis, sample

GAP = "share of the gap closed"


@built_in
def subspaces(subspaces: pd.DataFrame, angles: pd.DataFrame) -> Figure:
    """The permuted subspace against the matched one: overlap of the whole, of the realised edit, and angles."""
    figure, (left, right) = panels(2)
    both = [
        subspaces.filter(regex=f"^(layer|{name})").rename(columns=lambda c, n=name: c.replace(n, "share"))
        for name in ("s_sub", "s_eff")
    ]
    table = pd.concat(both, keys=["S_sub", "S_eff"], names=["measure"]).reset_index()
    curves(left, table, "layer", "share", "measure", {"S_sub": INK, "S_eff": COLOURS["permuted"]})
    left.set(xticks=subspaces.layer, xlabel=f"layer ({sample(subspaces)} pairs)", ylabel="share shared", ylim=(0, 1.03))
    left.get_legend().set_title("")
    sns.barplot(angles, x="order", y="angle", native_scale=True, color=COLOURS["other"], ax=right)
    right.set(xlabel="principal angle, in order", ylabel="degrees (mean of folds and layers)", ylim=(0, 90))
    right.xaxis.get_major_locator().set_params(integer=True)
    return figure


@built_in
def controls(controls: pd.DataFrame) -> Figure:
    """The share of the gap that each subspace closes in live mode, and how far the Prior Directions lead it."""
    figure, (left, right) = panels(2, height=3.3, sharey=True)
    dots(left, controls, "gap_closed", "arm")
    dots(right, controls, "difference", "arm")
    guide(left, x=1)
    guide(right, x=0)
    left.set_xlabel(f"{GAP} ({sample(controls)})")
    right.set_xlabel("prior directions − this arm, overshoot not counted")
    return figure


@built_in
def dose(dose: pd.DataFrame, rank: pd.DataFrame) -> Figure:
    """The share of the gap closed against the edit's strength and its rank, in live mode."""
    figure, (left, right) = panels(2, height=3.4, sharey=True)
    curves(left, dose, "strength", "gap_closed", "arm")
    curves(right, rank, "rank", "gap_closed", "arm")
    left.set(xlabel="strength λ", ylabel=GAP, xticks=dose.strength.unique())
    rank_axis(right, rank["rank"])
    legend(figure, title=f"{sample(dose)} clean cases")
    return figure


@built_in
def depth(depth: pd.DataFrame) -> Figure:
    """One layer edited alone: its whole last-token state, or only its own Prior Directions."""
    figure, [axes] = panels()
    curves(axes, depth.replace({"single_layer": "prior_directions"}), "layer", "gap_closed", "arm")
    for line in axes.lines:
        if line.get_color() == COLOURS["whole_state"]:  # the other curve often covers it
            line.set(linewidth=4.5, alpha=0.4, marker="")
    axes.set(xlabel="edited layer", ylabel=GAP)
    legend(figure, title=f"{sample(depth)} clean cases")
    return figure


@built_in
def transfer(transfer: pd.DataFrame) -> Figure:
    """The same subspaces, run in reverse to cause lock-in, and on wordings and a task that they were not fitted on."""
    figure, grid = panels(transfer.setting.nunique(), height=2.3, sharey=True, sharex=True)
    for axes, (setting, rows) in zip(grid, transfer.groupby("setting", sort=False), strict=True):
        dots(axes, rows, "gap_closed", "arm")
        guide(axes, x=1)
        axes.set(title=f"{setting} ({sample(rows)})", xlabel=GAP)
    return figure


@built_in
def other_fits(other_fits: pd.DataFrame) -> Figure:
    """Directions that were fitted on other old numbers, or on notes about top and bottom, in live mode."""
    figure, (left, right) = panels(2, height=2.2, sharey=True, sharex=True)
    dots(left, other_fits, "undone", "arm")
    dots(right, other_fits, "restored", "arm")
    left.set(xlabel=f"{GAP}, overshoot not counted", xlim=(-0.03, 1.03))
    right.set_xlabel(f"share restored ({sample(other_fits)})")
    return figure


@built_in
def side_effects(side_effects: pd.DataFrame) -> Figure:
    """What else an edit does, on every item of the subsample. “Nothing” is the stale run, unedited."""
    figure, grid = panels(3, height=3.3, sharey=True)
    names = {"option_mass": "option mass", "kl": "KL from the reference (nats)", "harmed": "right answers made wrong"}
    for axes, (value, name) in zip(grid, names.items(), strict=True):
        dots(axes, side_effects.replace({"none": "nothing"}), value, "arm")
        axes.set_xlabel(name)
    grid[0].set_title(f"{sample(side_effects)} items", loc="left")
    return figure
