"""One theme, one colour per thing, and the two marks that most figures are made of."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from lockin_kit.errors import in_batch, tell
from lockin_utils.stimuli.images import open_image, with_palette

# The colours of seaborn's `colorblind` palette. Importing seaborn would add a second to every notebook.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc"
BROWN, PINK, GREY, SKY = "#ca9161", "#fbafe4", "#949494", "#56b4e9"
INK = "#222222"
# A quadrant's letters share the colours of the two-way answers.
ANSWER_COLOURS = (PURPLE, GREEN, ORANGE, SKY)
MODEL_COLOURS = (ORANGE, BLUE, GREEN, PURPLE, RED, SKY, BROWN, PINK)
COLOURS = {
    **dict.fromkeys(("prior_directions", "matched", "single_layer", "right", "valid", "paper's edit"), BLUE),
    **dict.fromkeys(("permuted", "reference_pcs", "warning"), ORANGE),
    **dict.fromkeys(("aligned", "image_change", "guard", "unseen_wording", "recheck"), GREEN),
    **dict.fromkeys(("orthogonal", "complement", "locked", "stale"), RED),
    **dict.fromkeys(("answer_axis", "margin threshold", "no coordinates"), PURPLE),
    **dict.fromkeys(("mean_displacement", "toward the mean"), BROWN),
    **dict.fromkeys(("without_answer_axis", "centred", "always seen"), PINK),
    **dict.fromkeys(("random", "covariance_draws", "other", "nothing"), GREY),
    **dict.fromkeys(("before_last", "valid_notes", "drop the note", "no history"), SKY),
    **{"chosen heads": BLUE, "random heads": GREY, "window": GREEN, "onward": ORANGE, "every layer": SKY},
    "word_priming": "#a89c00",
    "place_word": "#5b4fb3",
    "place_means": "#7a4a1d",
}
THEME = matplotlib.rc_params_from_file(Path(__file__).with_name("theme.mplstyle"), use_default_template=False)
WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")


@cache
def _say_a_font_is_missing() -> None:
    if not in_batch():
        tell(
            "No installed font has some of the labels' characters, so figures show boxes for them. For Chinese, "
            "Japanese and Korean, install Noto Sans CJK and delete matplotlib's font cache."
        )


@contextmanager
def themed() -> Iterator[None]:
    fonts = ["DejaVu Sans", *sorted(set(WIDE_FONTS) & set(get_font_names()))]
    settings: Any = {**matplotlib.rcParamsOrig, **THEME, "font.family": fonts}
    with matplotlib.rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    for warning in caught:
        if str(warning.message).startswith("Glyph"):
            _say_a_font_is_missing()
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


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
    """Known things keep their colour; answers and models take `cycle` in alphabetical order."""
    fixed = COLOURS | {"all": INK, "whole_state": INK}
    free = sorted(set(names) - set(fixed))
    return fixed | {name: cycle[index % len(cycle)] for index, name in enumerate(free)}


def sample(table: pd.DataFrame) -> str:
    low, high = (int(size) for size in (table.n.min(), table.n.max())) if table.n.notna().any() else (0, 0)
    return f"n = {low}" if low == high else f"n = {low}–{high}"


def errors(table: pd.DataFrame, value: str) -> Any:
    if f"{value}_low" not in table:
        return None
    return np.nan_to_num([table[value] - table[f"{value}_low"], table[f"{value}_high"] - table[value]]).clip(0)


def curves(axes: Axes, table: pd.DataFrame, x: str, y: str, hue: str, palette: dict[str, str] | None = None) -> None:
    """A line with a 95% band for each level of `hue`."""
    palette = palette or colours(table[hue])
    for name, rows in table.sort_values(x, kind="stable").groupby(hue, sort=False):
        colour = palette[str(name)]
        dashes = "--" if name == "whole_state" else "-"
        axes.plot(rows[x], rows[y], dashes, marker="o", markersize=3, color=colour, label=label(name))
        if f"{y}_low" in rows:
            axes.fill_between(rows[x], rows[f"{y}_low"], rows[f"{y}_high"], color=colour, alpha=0.13, linewidth=0)


def dots(
    axes: Axes,
    table: pd.DataFrame,
    value: str,
    names: str,
    shade: str | None = None,
    palette: dict[str, str] | None = None,
) -> None:
    """A dot with a 95% interval for each level of `names`. Levels of `shade` sit side by side: filled, then hollow."""
    order = list(table[names].unique())
    palette = palette or colours(table[names])
    levels = list(table[shade].unique()) if shade else [None]
    for index, level in enumerate(levels):
        rows = table[table[shade] == level] if shade else table
        offset = (index - (len(levels) - 1) / 2) * 0.27
        marker = "osD^"[index % 4]
        for position in range(len(rows)):
            row = rows.iloc[[position]]
            colour = palette[row[names].item()]
            y = order.index(row[names].item()) + offset
            face = "white" if index % 2 else colour
            axes.errorbar(row[value], [y], xerr=errors(row, value), fmt=marker, color=colour, mfc=face, ms=4.5)
        if shade:
            axes.plot([], [], marker, color=INK, mfc="white" if index % 2 else INK, ms=4.5, label=label(level))
    axes.set_yticks(range(len(order)), [label(name) for name in order])
    axes.set_ylim(len(order) - 0.5, -0.5)


def guide(axes: Axes, x: float | None = None, y: float | None = None, text: str | None = None) -> None:
    line: Any = axes.axvline if y is None else axes.axhline
    line(x if y is None else y, color=INK, linestyle=":", linewidth=0.9, label=text)


def legend(figure: Figure, where: Any = "outside right upper", **settings: Any) -> None:
    entries = {
        text: handle for axes in figure.axes for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc=where, **settings)


def force_axis(axes: Axes) -> None:
    first = -3 if axes.dataLim.xmin < 0 else 0  # a history has no negative force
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
