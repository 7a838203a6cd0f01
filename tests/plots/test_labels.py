"""What a figure's words say of each value is what its table says. The right numbers under the wrong names would lie."""

import re

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from lockin_utils import figure_of
from lockin_utils.plots.style import label

from .test_figures import PLOTTED, folder_of, panels_of

# A column, and how its axis or its panel names it.
CALLED = {
    "accuracy": r"^(?!.*blank).*accuracy",
    "angle": "degrees",
    "blank": "blank",
    "c_disp": "C_disp",
    "c_disp with_next of_halves": "top 4 directions",
    "concentration": "C_disp",
    "difference": "−",
    "gap_closed": "gap closed|margin brought back",
    "grounded": "accuracy, silent",
    "harmed": "made wrong",
    "help": "gained",
    "in_directions": "in the Prior Directions",
    "kl": "KL",
    "locked": "lock-in rate|locked in",
    "margin_change": "margin change",
    "o_state": "O_state",
    "option_mass": "option mass",
    "other": "another answer",
    "over_spread": "spread",
    "packing": "packing",
    "participation_ratio": "participation",
    "pull": "pull",
    "raw": "displacement ‖Δz‖",
    "relative": "‖Δz‖ / ‖z_ref‖|relative",
    "restored": "restored",
    "revisit lookup": "second visits",
    "right": "accuracy|stays correct",
    "s_sub s_eff": "shared",
    "share": "share of energy",
    "spoiled": "spoiled",
    "stale valid": "accuracy",
    "threshold": "score",
    "understood": "blank",
    "undone": "gap closed",
}
TITLED = {"other": "another control", "note": "stale note"}  # where a title has other words than the table


def name_of(value):
    """As a tick or a legend would have it, without the size of its sample."""
    return re.sub(r" \(n = .*| note$", "", label(value)).lower()


def wrong_captions(name, figure):
    """Axes and titles that do not name what their panel shows."""
    wrong = []
    for axes, source, columns, axis, _ in panels_of(name, figure):
        title = axes.get_title() or axes.get_title("left")
        shared = getattr(axes, f"get_shared_{axis}_axes")().get_siblings(axes)
        axis_label = next(filter(None, (getattr(own, f"get_{axis}label")() for own in [axes, *shared])))
        if not re.search(CALLED[columns], f"{title} {axis_label}".replace("\n", " ")):
            wrong.append((columns, title, axis_label))
        level = re.search(r"== '(.+)'", source)
        if level and title and TITLED.get(level[1], level[1]) not in title.lower():
            wrong.append((source, title))
    return wrong


def names_by_colour(figure):
    names = {}
    for legend in filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]):
        for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True):
            if isinstance(handle, Rectangle):
                names.setdefault(to_hex(handle.get_facecolor()), set()).add(name_of(text.get_text()))
            elif isinstance(handle, Line2D) and handle.get_marker() != "None":
                names.setdefault(to_hex(handle.get_color()), set()).add(name_of(text.get_text()))
    return names


def dots_and_bars(axes):
    """The x, the y and the colour of each. A bar's are those of its end."""
    for line in axes.lines:
        if line.get_marker() != "None":
            yield from ((x, y, line.get_color()) for x, y in line.get_xydata() if not np.isnan([x, y]).any())
    for bars in axes.containers:
        if getattr(bars, "orientation", None) == "horizontal":
            yield from ((bar.get_width(), bar.get_center()[1], bar.get_facecolor()) for bar in bars)


def as_read(figure, axes, axis):
    """Each value of the panel, with the name of its row, and the names that the legend has for its colour."""
    shared = axes.get_shared_y_axes().get_siblings(axes)
    ticks = max(([name_of(text.get_text()) for text in own.get_yticklabels()] for own in shared), key=len)
    legend = names_by_colour(figure)
    for x, y, colour in dots_and_bars(axes):
        value, row = (x, {ticks[round(y)]}) if axis == "x" else (y, set())
        yield value, row, legend.get(to_hex(colour), set())


def misnamed(name, figure):
    """Values that bear a name from the table, but not that of any row with their value."""
    wrong = []
    for axes, _, columns, axis, rows in panels_of(name, figure):
        long = rows.melt(rows.columns.difference(columns.split()), columns.split(), "column", "plotted")
        words = long.drop(columns="plotted").select_dtypes(exclude="number").map(name_of)
        known = set(words.to_numpy().ravel())
        for value, *readings in as_read(figure, axes, axis):
            readings = [names for names in readings if names & known]
            own_rows = words[np.isclose(long.plotted, value, atol=1e-9)].to_numpy()
            if readings and not any(all(names & set(row) for names in readings) for row in own_rows):
                wrong.append((value, readings))
    return wrong


@pytest.mark.parametrize("name", PLOTTED)
def test_a_figure_names_its_values_as_its_table_does(name):
    figure = figure_of(folder_of(name), name)
    assert wrong_captions(name, figure) == []
    assert misnamed(name, figure) == []


def swap(one, other):
    first, second = one.get_text(), other.get_text()
    one.set_text(second)
    other.set_text(first)


@pytest.mark.parametrize("name", ["recurrence", "intervention", "sweep", "guard", "models_sweep"])
def test_a_swapped_legend_is_noticed(name):
    figure = figure_of(folder_of(name), name)
    swap(*figure.legends[0].get_texts()[:2])
    assert misnamed(name, figure)


@pytest.mark.parametrize("name", ["controls", "defences", "transfer", "moves"])
def test_swapped_rows_are_noticed(name):
    figure = figure_of(folder_of(name), name)
    axes = figure.axes[0]
    axes.set_yticks(axes.get_yticks(), [text.get_text() for text in reversed(axes.get_yticklabels())])
    assert misnamed(name, figure)


def test_swapped_axes_and_titles_are_noticed():
    recurrence, transfer = (figure_of(folder_of(name), name) for name in ("recurrence", "transfer"))
    swap(*(axes.yaxis.label for axes in recurrence.axes))
    swap(*(axes.title for axes in transfer.axes[:2]))
    assert len(wrong_captions("recurrence", recurrence)) == len(wrong_captions("transfer", transfer)) == 2
