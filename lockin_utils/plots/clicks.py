"""The figure of `01_behavior` for clicks. Its docstring is its caption."""

import pandas as pd
from matplotlib.figure import Figure

from lockin_utils.plots.sources import built_in
from lockin_utils.plots.style import BLUE, GREY, INK, RED, dots, guide, legend, panels

OUTCOMES = {
    "right": ("target", BLUE),
    "locked": ("old place", RED),
    "elsewhere": ("elsewhere", GREY),
    "no_click": ("no click", INK),
}


@built_in
def clicks(outcomes: pd.DataFrame, pull: pd.DataFrame) -> Figure:
    """Where the clicks land under each history, and how far a history pulls a right click toward the old place."""
    figure, (left, right) = panels(2, height=2.5)
    names = [f"{row.condition} (n = {row.n})" for row in outcomes.itertuples()]
    start = 0 * outcomes.right
    for outcome, (name, colour) in OUTCOMES.items():
        left.barh(names, outcomes[outcome], 0.65, start, color=colour, label=name)
        start = start + outcomes[outcome]
    left.set(xlabel="share of clicks", xlim=(0, 1.01))
    left.invert_yaxis()
    counts = pull.groupby("axis").n_moved.transform("max").fillna(0)
    pull = pull.assign(axis=[f"{axis} (n = {count:.0f})" for axis, count in zip(pull["axis"], counts, strict=True)])
    dots(right, pull, "pull", "axis", "condition")
    guide(right, x=0)
    guide(right, x=1)
    right.set_xlabel("pull: share of the way to the old place")
    legend(figure)
    return figure
