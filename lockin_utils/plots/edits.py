"""Figures of notebooks 05 to 07. Each docstring is the figure's caption."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from lockin_utils.plots.style import COLOURS, INK, curves, dots, guide, label, legend, panels, rank_axis, sample

GAP = "share of the gap closed"
FAMILIES = {"own": "own wordings", "unseen": "unseen wordings", "history": "action history"}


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


def dose(dose: pd.DataFrame, rank: pd.DataFrame) -> Figure:
    """The share of the gap closed against the edit's strength and its rank, in live mode."""
    figure, (left, right) = panels(2, height=3.4, sharey=True)
    curves(left, dose, "strength", "gap_closed", "arm")
    curves(right, rank, "rank", "gap_closed", "arm")
    left.set(xlabel="strength λ", ylabel=GAP, xticks=dose.strength.unique())
    rank_axis(right, rank["rank"])
    legend(figure, title=f"{sample(dose)} clean cases")
    return figure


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


def transfer(transfer: pd.DataFrame) -> Figure:
    """The same subspaces, run in reverse to cause lock-in, and on wordings and a task that they were not fitted on."""
    figure, grid = panels(transfer.setting.nunique(), height=2.3, sharey=True, sharex=True)
    for axes, (setting, rows) in zip(grid, transfer.groupby("setting", sort=False), strict=True):
        dots(axes, rows, "gap_closed", "arm")
        guide(axes, x=1)
        axes.set(title=f"{setting} ({sample(rows)})", xlabel=GAP)
    return figure


def other_fits(other_fits: pd.DataFrame) -> Figure:
    """Directions that were fitted on other old numbers, or on notes about top and bottom, in live mode."""
    figure, (left, right) = panels(2, height=2.2, sharey=True, sharex=True)
    dots(left, other_fits, "undone", "arm")
    dots(right, other_fits, "restored", "arm")
    left.set(xlabel=f"{GAP}, overshoot not counted", xlim=(-0.03, 1.03))
    right.set_xlabel(f"share restored ({sample(other_fits)})")
    return figure


def side_effects(side_effects: pd.DataFrame) -> Figure:
    """What else an edit does, on every item of the subsample. “Nothing” is the stale run, unedited."""
    figure, grid = panels(3, height=3.3, sharey=True)
    names = {"option_mass": "option mass", "kl": "KL from the reference (nats)", "harmed": "right answers made wrong"}
    for axes, (value, name) in zip(grid, names.items(), strict=True):
        dots(axes, side_effects.replace({"none": "nothing"}), value, "arm")
        axes.set_xlabel(name)
    grid[0].set_title(f"{sample(side_effects)} items", loc="left")
    return figure


def guard_detection(guard_detection: pd.DataFrame, guard_held_out: pd.DataFrame) -> Figure:
    """The guard's score on held-out scenes. It flags a note to the right of the dotted threshold."""
    figure, grid = panels(len(guard_detection), height=2.4, sharey=True, sharex=True)
    span = (guard_held_out.score.min(), guard_held_out.score.max())
    for axes, row in zip(grid, guard_detection.itertuples(), strict=True):
        for condition, rows in guard_held_out[guard_held_out.family == row.family].groupby("condition"):
            axes.hist(
                rows.score, 30, range=span, color=COLOURS[condition], alpha=0.65, label=f"{condition} (n = {len(rows)})"
            )
        guide(axes, x=row.threshold)
        axes.set(
            title=f"{FAMILIES[row.family]}\nAUROC {row.auroc:.3f} [{row.auroc_low:.2f}, {row.auroc_high:.2f}]",
            xlabel="score",
        )
    grid[0].set_ylabel("items")
    legend(figure)
    return figure


def guard(guard: pd.DataFrame) -> Figure:
    """Accuracy of each defence under stale and under valid notes, on held-out scenes, under the leading rule."""
    parts = [
        guard.filter(regex=f"^(family|method|{name})").rename(columns=lambda c, n=name: c.replace(n, "accuracy"))
        for name in ("stale", "valid")
    ]
    table = pd.concat(parts, keys=["stale note", "valid note"], names=["note"]).reset_index()
    figure, grid = panels(guard.family.nunique(), height=3.1, sharey=True, sharex=True)
    for axes, (family, rows) in zip(grid, table.groupby("family", sort=False), strict=True):
        dots(axes, rows, "accuracy", "method", "note")
        axes.set(title=label(FAMILIES[family]), xlabel=f"accuracy ({sample(guard)})")
    legend(figure, "outside upper center", ncols=2)
    return figure


def guard_styles(guard_styles: pd.DataFrame) -> Figure:
    """The guard beside the simplest defences, on every held-out scene, under styles of note that no fit has met."""
    titles = {"stale": "stale note", "valid": "valid note", "other": "true note about another control"}
    figure, grid = panels(3, height=2.1, sharey=True, sharex=True)
    for axes, (condition, title) in zip(grid, titles.items(), strict=True):
        rows = guard_styles[guard_styles.condition == condition]
        dots(axes, rows, "accuracy", "method")
        axes.set(title=title, xlabel=f"accuracy ({sample(rows)})")
    return figure
