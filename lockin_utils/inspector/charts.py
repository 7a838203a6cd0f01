"""The small charts of one case: as SVG that takes the page's text colour, and together as a figure to save."""

import io
import textwrap
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lockin_utils.inspector.stored import Study, View
from lockin_utils.plots.route import heat
from lockin_utils.plots.screens import case_screens
from lockin_utils.plots.style import BLUE, COLOURS, GREY, INK, RED, force_axis, guide, label, themed

MOST_OPTIONS = 3  # whose probability the saved figure gives
LINE_WIDTH, LINE_INCHES = 66, 0.19  # of its text, in characters; and the height of a line


def _nothing(axes: Axes, message: str) -> None:
    axes.set_axis_off()
    axes.text(0.4, 0.5, message, ha="center", va="center", transform=axes.transAxes)


def against_force(axes: Axes, view: View) -> None:
    axes.set_title("Margin against force", loc="left")
    axes.plot(view.sweep.index, view.sweep.margin, "o-", color=RED, ms=3)
    axes.plot(view.force, view.trial.margin, "o", color=RED, ms=9, mfc="none")
    axes.axhline(view.reference.margin, color=BLUE, linestyle="--", linewidth=1)
    left = -3.5 if view.sweep.index.min() < 0 else -0.5
    axes.annotate("reference", (left + 0.2, view.reference.margin), (0, 3), textcoords="offset points", color=BLUE)
    guide(axes, y=0)
    force_axis(axes)
    axes.set(xlim=(left, 3.5), ymargin=0.18)
    axes.autoscale(axis="y")
    if len(view.sweep) == 1:
        axes.set_xlabel("prior force ρ (not swept)")


def in_directions(axes: Axes, view: View) -> None:
    shares = view.case.filter(like="share_").astype(float)
    if shares.empty:
        return _nothing(axes, "This study has\nno fitted directions.")
    bars = axes.bar(shares.index.str.removeprefix("share_"), shares, 0.6, color=BLUE)
    axes.bar_label(bars, fmt="{:.0%}", padding=1)
    axes.set_title("Δz in the Prior Directions", loc="left")
    axes.set(xlabel="layer (force +3)", ylim=(0, 1.14), yticks=[0, 0.5, 1])


def among_others(axes: Axes, view: View) -> None:
    cases = view.study.cases
    for chosen, colour in ((cases.outcome != "locked", GREY), (cases.outcome == "locked", RED)):
        axes.plot(cases.reference_margin[chosen], cases.margin[chosen], ".", color=colour, ms=3.5, mew=0, alpha=0.55)
    axes.plot(view.case.reference_margin, view.case.margin, "*", color=BLUE, mec=INK, ms=13, mew=0.7)
    guide(axes, x=0)
    guide(axes, y=0)
    axes.set_title("Among all cases: γ at +3", loc="left")
    axes.set_xlabel("γ under the reference")


def after_edits(axes: Axes, view: View) -> None:
    edits = view.edits
    if edits.empty:
        return _nothing(axes, "No arm ran on this case:\nonly clean cases are edited,\nif the study has edits.")
    arms = list(edits.arm.unique())
    for (_, rows), marker, shift in zip(edits.groupby("mode"), "so", (0.17, -0.17), strict=True):
        shades = [COLOURS[arm] for arm in rows.arm]
        faces = "none" if marker == "s" else shades
        axes.scatter(rows.margin, rows.arm.map(arms.index) + shift, 18, marker=marker, fc=faces, ec=shades)
    axes.axvline(view.reference.margin, color=BLUE, linestyle="--", linewidth=1)
    axes.axvline(view.case.margin, color=RED, linestyle="--", linewidth=1)
    guide(axes, x=0)
    axes.set_yticks(range(len(arms)), map(label, arms))
    axes.set_title("γ after each arm", loc="left")
    axes.set(ylim=(len(arms) - 0.5, -0.5), xlabel="● recorded   □ live")
    axes.xaxis.set_major_locator(MaxNLocator(4))


def route_of_the_case(axes: Axes, view: View) -> None:
    if view.map.empty:
        return _nothing(axes, "This study has no\nmap of this case.")
    largest = view.map.abs().max(axis=None)
    axes.figure.colorbar(heat(axes, view.map, largest), ax=axes, fraction=0.26, aspect=14, format="%+g")
    axes.set_title("Δγ of each patch", loc="left")
    axes.set_xlabel("patched layer")


CHARTS: tuple[Callable[[Axes, View], None], ...] = (against_force, in_directions, among_others, after_edits)
LEFT_MARGINS: dict[object, float] = {after_edits: 0.39, route_of_the_case: 0.24}  # for charts with names on that side
# INK stands for the page's text colour, whatever the theme.
ON_PAGE: Any = dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), INK) | {
    "axes.grid": False,
    "axes.titley": 1.0,
    "figure.constrained_layout.use": False,  # it would double the time
    "svg.fonttype": "none",
}


@lru_cache(maxsize=256)
def _svg(chart: Callable[[Axes, View], None], study: Study, item: str, force: int) -> str:
    with themed(), matplotlib.rc_context(ON_PAGE):
        figure = Figure((2.75, 2.15))
        text = io.StringIO()
        left = LEFT_MARGINS.get(chart, 0.16)
        chart(figure.add_axes((left, 0.21, 0.97 - left, 0.66)), View.of(study, item, force))
        figure.savefig(text, format="svg", transparent=True)
    return "<svg" + text.getvalue().partition("<svg")[2].replace(INK, "currentColor")


def _charts_of(views: Sequence[View]) -> tuple[Callable[[Axes, View], None], ...]:
    return (*CHARTS, route_of_the_case) if any(not view.map.empty for view in views) else CHARTS


def svgs(view: View) -> list[str]:
    item = view.case["item"]
    return [_svg(chart, view.study, item, view.force if chart is against_force else 3) for chart in _charts_of([view])]


def _legend(has_clicks: bool) -> list[Line2D]:
    entries: dict[str, dict[str, Any]] = {
        "reference": {"color": BLUE},
        "outdated note": {"color": RED},
        "this case": {"color": BLUE, "marker": "*", "markersize": 12},
        "locked cases": {"color": RED, "marker": "."},
        "other cases": {"color": GREY, "marker": "."},
    }
    if has_clicks:
        entries["click under the reference"] = {"color": BLUE, "marker": "o", "markerfacecolor": "none"}
        entries["click under the stale history"] = {"color": RED, "marker": "o"}
    return [
        Line2D([], [], label=name, linestyle="" if "marker" in looks else "--", **looks)
        for name, looks in entries.items()
    ]


def _in_words(views: Sequence[View]) -> list[str]:
    """The lines beside the screens."""
    first = views[0]
    paragraphs = [f"Case {first.case['item']}", *first.trial.note.splitlines(), first.case.question]
    for view in views:
        paragraphs += ["", view.study.name]
        if not view.study.gate.passed:
            paragraphs.append(view.study.gate.headline)
        for shown in view.decisions:
            likeliest = sorted(shown["options"].items(), key=lambda pair: pair[1], reverse=True)[:MOST_OPTIONS]
            shares = ", ".join(f"{option} has {share:.0%}" for option, (share, _) in likeliest)
            paragraphs.append(f"{shown['title']}: {shares or shown['predicted']}")
    return [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, LINE_WIDTH, max_lines=6) or [""]]


def whole_figure(views: Sequence[View]) -> Figure:
    """The screens and the note, then a row of charts for each model."""
    charts, first, lines = _charts_of(views), views[0], _in_words(views)
    heights = [max(2.9, LINE_INCHES * len(lines) + 0.4), *[2.6] * len(views)]
    figure = Figure((2.9 * len(charts), sum(heights) + 0.3))
    *parts, foot = figure.subfigures(2 + len(views), height_ratios=[*heights, 0.3], squeeze=False).ravel()
    head, *rows = parts
    *frames, words = head.subplots(1, 3, width_ratios=[1, 1, 2])
    screens = case_screens(first.study.folder, first.drawn)
    for axes, title, screen in zip(frames, ("Earlier", "Now"), screens, strict=True):
        _nothing(axes, "" if screen else "not in this dataset")
        axes.set_title(title)
        if screen:
            axes.imshow(screen)
    words.set_axis_off()
    words.text(0, 0.5, "\n".join(lines), va="center", linespacing=1.3)
    foot.legend(handles=_legend("x" in first.case), loc="center", ncols=7, frameon=False)
    for row, view in zip(rows, views, strict=True):
        heading = f"{view.study.name}: {view.outcome} at force {view.force:+d} ({view.study.rule} rule)"
        row.suptitle(heading, weight="bold")
        for chart, axes in zip(charts, row.subplots(1, len(charts)), strict=True):
            chart(axes, view)
    return figure
