"""One theme, one colour per thing, and how seaborn is told of the intervals that a table already has."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from lockin_kit.errors import in_batch, tell
from lockin_measure.stimuli.images import open_image, with_palette

BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, _, SKY = sns.color_palette("colorblind").as_hex()
MARKERS = "osD^v<>"
INK = "#222222"
# A quadrant's letters share the colours of the two-way answers.
ANSWER_COLOURS = (PURPLE, GREEN, ORANGE, SKY)
MODEL_COLOURS = (ORANGE, BLUE, GREEN, PURPLE, RED, SKY, BROWN, PINK)
_COLOURED = {
    BLUE: ("prior_directions", "matched", "single_layer", "right", "valid", "valid note", "calibrated", "live"),
    ORANGE: ("permuted", "reference_pcs", "top_and_bottom"),
    GREEN: ("aligned", "image_change", "unseen_wording", "other parity"),
    RED: ("orthogonal", "complement", "locked", "stale", "stale note"),
    PURPLE: ("answer_axis",),
    BROWN: ("mean_displacement",),
    PINK: ("without_answer_axis", "centred"),
    GREY: ("random", "covariance_draws", "other", "nothing", "raw", "recorded"),
    SKY: ("before_last", "valid_notes", "same parity"),
    INK: ("all", "whole_state"),
    # The palette has only ten colours.
    "#a89c00": ("word_priming",),
    "#5b4fb3": ("place_word",),
    "#7a4a1d": ("place_means",),
}
_OF_THE_ROUTE = {
    "chosen heads": BLUE,
    "random heads": GREY,
    "the number's heads": BLUE,
    "the place's heads": ORANGE,
    "window": GREEN,
    "onward": ORANGE,
    "every layer": SKY,
}
COLOURS = {name: colour for colour, names in _COLOURED.items() for name in names} | _OF_THE_ROUTE
THEME = {
    **sns.axes_style("ticks", {"axes.grid": True, "grid.color": "#ececec"}),
    **sns.plotting_context("paper", font_scale=1.05),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a user's $ is a dollar
}
NO_STYLE = ("backend", "backend_fallback", "interactive")
WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")


class Animated(Figure):
    """A figure that has a GIF too, which `lockin figures` saves beside it."""

    to_gif: Callable[[], bytes]


@cache
def _say_a_font_is_missing() -> None:
    if not in_batch():
        tell(
            "No installed font has some of the labels' characters, so figures show boxes for them. For Chinese, "
            "Japanese and Korean, install Noto Sans CJK and delete matplotlib's font cache."
        )


def changed_settings() -> dict[str, Any]:
    """Those of matplotlib that are not as they were at its import, as after `sns.set_theme`."""
    now, at_first = dict.items(matplotlib.rcParams), dict(dict.items(matplotlib.rcParamsOrig))  # no backend is chosen
    return {key: value for key, value in now if key not in NO_STYLE and value != at_first[key]}


@contextmanager
def themed() -> Iterator[None]:
    """Our theme, under whatever the user has set."""
    fonts = ["DejaVu Sans", *sorted(set(WIDE_FONTS) & set(get_font_names()))]
    settings: Any = {**THEME, "font.family": fonts, **changed_settings()}
    with matplotlib.rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    for warning in caught:
        if str(warning.message).startswith("Glyph"):
            _say_a_font_is_missing()
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def keep_theme(figure: Figure) -> None:
    """Whoever saves it later gets today's settings, which ticks and a PDF's fonts take only then."""
    settings: Any = changed_settings()

    def savefig(*arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(settings):
            Figure.savefig(figure, *arguments, **options)

    vars(figure)["savefig"] = savefig


def to_png(figure: Figure, colours: int | None = 128) -> bytes:
    """With a palette, unless `colours` is None."""
    full = io.BytesIO()
    figure.savefig(full, format="png", dpi=130, facecolor="white")
    return with_palette(open_image(full.getvalue()), colours) if colours else full.getvalue()


def to_pdf(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
    return buffer.getvalue()


def panels(
    columns: int = 1, rows: int = 1, height: float = 2.9, width: float = 8.6, **shared: Any
) -> tuple[Figure, Any]:
    figure = Figure((width, height * rows))
    return figure, figure.subplots(rows, columns, squeeze=False, **shared).ravel()


def label(name: object) -> str:
    return str(name).replace("_", " ").replace("pcs", "PCs")


def colours(names: Sequence[str] | pd.Series, cycle: Sequence[str] = ANSWER_COLOURS) -> dict[str, str]:
    """A palette. Known things keep their colour; answers and models take `cycle` in alphabetical order."""
    free = sorted(set(names) - set(COLOURS))
    return COLOURS | {name: cycle[index % len(cycle)] for index, name in enumerate(free)}


def sample(table: pd.DataFrame) -> str:
    low, high = (int(size) for size in (table.n.min(), table.n.max())) if table.n.notna().any() else (0, 0)
    return f"n = {low}" if low == high else f"n = {low}–{high}"


def errors(table: pd.DataFrame, value: str) -> Any:
    if f"{value}_low" not in table:
        return None
    return np.nan_to_num([table[value] - table[f"{value}_low"], table[f"{value}_high"] - table[value]]).clip(0)


def intervals(table: pd.DataFrame, value: str) -> dict[str, Any]:
    """The arguments with which seaborn shows `value` and its stored interval, and does not estimate its own.

    Each row is given three times, with its low end, its value and its high end.
    """
    ends = [table.get(f"{value}_{end}", table[value]).fillna(table[value]) for end in ("low", "high")]
    three = np.minimum(ends[0], table[value]), table[value], np.maximum(ends[1], table[value])
    rows = pd.concat([table.assign(**{value: each}) for each in three], ignore_index=True)
    return {"data": rows, "estimator": "median", "errorbar": ("pi", 100)}


def curves(axes: Axes, table: pd.DataFrame, x: str, y: str, hue: str, palette: dict[str, str] | None = None) -> None:
    palette = palette or colours(table[hue])
    sns.lineplot(**intervals(table, y), x=x, y=y, hue=hue, palette=palette, marker="o", ax=axes)
    axes.set(xlabel="", ylabel="")


def dots(
    axes: Axes,
    table: pd.DataFrame,
    x: str,
    y: str,
    hue: str = "",
    palette: dict[str, str] | None = None,
    levels: Sequence[str] = (),
) -> None:
    """Levels of `hue` sit side by side. Without one, each row of `y` has its own colour.

    If panels share a legend and some lack a level, give all the `levels`, so that each keeps its marker.
    """
    own = list(table[hue].unique()) if hue else []
    shapes = [MARKERS[list(levels or own).index(level) % len(MARKERS)] for level in own]
    markers: dict[str, Any] = {"markers": shapes} if own else {}
    if len(own) > 1:
        markers["dodge"] = 0.3 if len(own) < 4 else 0.55
    palette = palette or colours(table[hue or y])
    looks = {"palette": palette, "legend": bool(hue), "linestyle": "", "markersize": 4, "linewidth": 1.2}
    sns.pointplot(**intervals(table, x), x=x, y=y, hue=hue or y, orient="y", **markers, **looks, ax=axes)
    axes.set_yticks(range(table[y].nunique()), map(label, table[y].unique()))
    axes.set(xlabel="", ylabel="")


def guide(axes: Axes, x: float | None = None, y: float | None = None, text: str | None = None) -> None:
    line: Any = axes.axvline if y is None else axes.axhline
    line(x if y is None else y, color=INK, linestyle=":", linewidth=0.9, label=text)


def legend(figure: Figure, where: Any = "outside right upper", **settings: Any) -> None:
    """One for the figure, in place of the one that seaborn gives each panel."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(map(label, names), handles, strict=True))
        if own := axes.get_legend():
            own.remove()
    figure.legend(entries.values(), entries.keys(), loc=where, **settings)


def force_axis(axes: Axes) -> None:
    first = -3 if axes.dataLim.xmin < -0.5 else 0  # a history has no negative force
    axes.set_xticks(range(first, 4), ["−3", "−2", "−1", "0", "+1", "+2", "+3"][first + 3 :])
    axes.set_xlabel("prior force ρ")


def rank_axis(axes: Axes, ranks: pd.Series) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xticks(sorted(set(ranks)), [str(rank) for rank in sorted(set(ranks))])
    axes.minorticks_off()
    axes.set_xlabel("rank k")


def blank(message: str) -> Figure:
    figure = Figure((8.6, 0.8))
    figure.text(0.5, 0.5, message, ha="center", va="center")
    return figure
