"""Each figure plots its table's numbers. nbval does not look at pictures, so nothing else would notice `1 - y`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import Rectangle

from lockin_app.extras.origin.loss_curve import plot_loss
from lockin_measure.storage.tables import Tables
from lockin_utils import LockinError, figure_of, plots

from ..support import CLICKS, MARKS, PAGES, PARAPHRASES, ROOT

GROUPS = ("pages", "pages, paraphrased", "marks")  # of the committed comparison
# figure: for each panel in turn, its table, its column, and the axis that shows it. None is a heat map, or its scale
PLOTTED = {
    "grounding": [("grounding", "accuracy", "x"), ("grounding", "blank", "x")],
    "moves": [("moves", "accuracy", "x"), ("moves", "locked", "x")],
    "lock_in": [("lock_in", outcome, "x") for outcome in ("locked", "right")],
    "sweep": [
        (f"sweep:rule == '{rule}'", column, "y")
        for column in ("locked", "margin_change")
        for rule in ("raw", "calibrated")
    ],
    "sweep_wordings": [("sweep_wordings", column, "y") for column in ("locked", "margin_change")],
    "displacement": [
        ("displacement", column, "y")
        for column in ("raw", "relative", "over_spread", "participation_ratio", "concentration", "packing")
    ],
    "spectrum": [("spectrum", "share", "y")],
    "locked_or_not": [(f"geometry_items:correct == '{answer}'", "relative", "y") for answer in ("bottom", "top")],
    "layers": [("layers", "relative", "y"), None, ("layers", "c_disp with_next of_halves", "y"), None],
    "recurrence_references": [
        (f"recurrence_references:test == '{test}'", "c_disp", "y")
        for test in ("fillers held out", "centred", "true notes", "another control")
    ],
    "recurrence": [("recurrence", "c_disp", "y"), ("recurrence", "o_state", "y")],
    "recurrence_controls": [
        (f"recurrence_controls:fit.str.match('{start}')", "c_disp", "y")
        for start in ("(?!redirected|scrambled)", "redirected", "scrambled")
    ],
    "intervention": [
        (f"intervention:rule == '{rule}'", column, "x")
        for rule in ("raw", "calibrated")
        for column in ("restored", "margin_change")
    ],
    "subspaces": [("subspaces", "s_sub s_eff", "y"), ("angles", "angle", "y")],
    "controls": [("controls", "gap_closed", "x"), ("controls", "difference", "x")],
    "dose": [("dose", "gap_closed", "y"), ("rank", "gap_closed", "y")],
    "depth": [("depth", "gap_closed", "y")],
    "transfer": [
        (f"transfer:setting == '{name}'", "gap_closed", "x") for name in ("reverse", "unseen wordings", "other task")
    ],
    "side_effects": [("side_effects", column, "x") for column in ("option_mass", "kl", "harmed")],
    "guard_detection": [
        (f"guard_detection:family == '{name}'", "threshold", "x") for name in ("own", "unseen", "history")
    ],
    "guard": [(f"guard:family == '{name}'", "stale valid", "x") for name in ("own", "unseen", "history")],
    "guard_styles": [(f"guard_styles:condition == '{name}'", "accuracy", "x") for name in ("stale", "valid", "other")],
    "route_map": [None, ("route_map", "gap_closed", "y"), None],
    "route_blocks": [
        (f"route_blocks:source == '{source}'", column, "y")
        for column in ("right", "margin_change")
        for source in ("note", "image")
    ],
    "route_heads": [None, ("route_carried", "gap_closed", "x"), ("route_carried", "in_directions", "x"), None],
    "route_attention": [None, None],
    "route_remedies": [("route_remedies", "right", "x")],
    "other_fits": [("other_fits", column, "x") for column in ("undone", "restored")],
    "shared_heads": [(f"shared_heads:carried == '{name}'", "gap_closed", "x") for name in ("number", "place")],
    "defences": [(f"defences:setting == '{name}'", "revisit lookup", "x") for name in ("after a move", "with no move")],
    "origin_shares": [("origin_shares", column, "y") for column in ("locked", "spoiled", "help")],
    "origin_geometry": [
        ("origin_geometry:scope == 'all items'", column, "y") for column in ("relative", "concentration", "packing")
    ],
    "copying_wording": [("copying_wording", column, "x") for column in ("locked", "pull", "understood")],
    "copying_heads": [("copying_heads", column, "x") for column in ("pull", "right", "grounded")],
    "other_words": [("other_words", column, "x") for column in ("restored", "gap_closed")],
    "paper_recurrence": [("paper_recurrence", "c_disp", "x")],
    "paper_intervention": [(f"paper_intervention:screens == '{name}'", "restored", "x") for name in GROUPS],
    "models_equal_margin": [(f"models_equal_margin:n >= 5 and screens == '{name}'", "locked", "x") for name in GROUPS],
    "models_copying": [
        (f"models_copying:step not in ('impossible', 'other speaker') and screens == '{name}'", "locked", "x")
        for name in ("pages", "marks")
    ],
    "models_lock_in": [(f"models_lock_in:screens == '{name}'", "locked", "x") for name in GROUPS],
    "models_sweep": [
        (f"models_sweep:screens == '{name}'", column, "y") for name in GROUPS for column in ("locked", "margin_change")
    ],
    "models_geometry": [
        (f"models_geometry:screens == '{name}'", column, "y")
        for name in GROUPS
        for column in ("relative", "concentration", "packing")
    ],
}


def drawn(axes, axis):
    """The values of all lines, dots and bars along one axis."""
    values = [np.asarray(getattr(line, f"get_{axis}data")(), object) for line in axes.lines]
    numbers = [value for each in values for value in each if not isinstance(value, str)]
    numbers += [point["xy".index(axis)] for each in axes.collections for point in each.get_offsets() if point.any()]
    size = Rectangle.get_width if axis == "x" else Rectangle.get_height
    return np.array([*numbers, *(size(bar) for bar in axes.patches if isinstance(bar, Rectangle))], float)


def panels_of(name, figure):
    """Each one's axes, its entry in `PLOTTED`, and the rows that it shows."""
    for axes, panel in zip(figure.axes, PLOTTED[name], strict=True):
        if panel:
            table_name, _, condition = panel[0].partition(":")
            table = Tables(folder_of(name) / "tables")[table_name]
            yield axes, *panel, table.query(condition) if condition else table


def missing(name, figure):
    """The table's values that the figure does not show in their panel."""
    absent = []
    for axes, _, columns, axis, rows in panels_of(name, figure):
        wanted = rows[columns.split()].stack().dropna()
        assert len(wanted)
        absent += [value for value in wanted if not np.isclose(drawn(axes, axis), value, atol=1e-9).any()]
    return absent


def dots_of(axes):
    points = [point for line in axes.lines if line.get_marker() != "None" for point in line.get_xydata().tolist()]
    return [point for point in points if not np.isnan(point).any()]


def folder_of(name):
    studies = {
        "models": "compare",
        "paper": "compare",
        "origin": CLICKS,
        **dict.fromkeys(("other", "shared", "defences"), MARKS[0]),
    }
    if name == "other_words":
        return ROOT / "outputs" / PARAPHRASES[0]
    return ROOT / "outputs" / studies.get(name.partition("_")[0], PAGES[0])


def test_every_figure_but_the_screenshots_is_tested():
    assert {*PLOTTED, "clicks"} == set(plots.definitions()) - {"example", "episode"}


def test_the_figures_of_clicks_and_of_training_plot_their_tables():
    shares = {"target": 0.11, "old place": 0.52, "elsewhere": 0.3, "no click": 0.07}
    outcomes = pd.DataFrame(
        [{"condition": "stale", "n": 100, "right": 0.11, "locked": 0.52, "elsewhere": 0.3, "no_click": 0.07}]
    )
    pull = pd.DataFrame({"condition": "stale", "axis": ["line", "x", "y"], "pull": [0.6, 0.2, 0.9], "n_moved": 4})
    bars, dots = plots.definitions()["clicks"].function(outcomes, pull).axes
    assert {each.get_label(): each[0].get_width() for each in bars.containers} == pytest.approx(shares)
    assert dots_of(dots) == [[0.6, 0], [0.2, 1], [0.9, 2]]
    [axes] = plot_loss(pd.DataFrame({"step": [1, 2], "loss": [4.0, 2.0]})).axes
    assert [line.get_ydata().tolist() for line in axes.lines] == [[4, 2], [4, 3]]


@pytest.mark.parametrize("name", PLOTTED)
def test_a_figure_plots_its_table(name):
    assert missing(name, plots.figure_of(folder_of(name), name)) == []


@pytest.mark.parametrize(("name", "row"), [("route_map", "span"), ("route_heads", "head")])
def test_a_heat_map_has_each_value_at_its_layer_and_its_name(name, row):
    axes = plots.figure_of(folder_of(name), name).axes[0]
    names, cells = [label.get_text() for label in axes.get_yticklabels()], axes.images[0].get_array()
    table = Tables(folder_of(name) / "tables")[name]
    shown = [cells[names.index(str(own)), layer] for own, layer in zip(table[row], table.layer, strict=True)]
    assert shown == list(table.gap_closed)


def test_the_maps_of_overlap_and_of_attention_have_each_value_in_its_place():
    tables = Tables(folder_of("layers") / "tables")
    cells, overlap = (
        plots.figure_of(folder_of("layers"), "layers").axes[1].images[0].get_array(),
        tables["layer_overlap"],
    )
    assert list(cells[overlap.layer, overlap.other]) == list(overlap.overlap)
    figure = plots.figure_of(folder_of("route"), "route_attention")
    for axes, (_, rows) in zip(figure.axes, tables["route_attention"].groupby("arm", sort=False), strict=True):
        heads, spans = ([label.get_text() for label in own] for own in (axes.get_yticklabels(), axes.get_xticklabels()))
        cells = axes.collections[0].get_array()
        shown = [cells[heads.index(f"{row.layer}.{row.head}"), spans.index(row.span)] for row in rows.itertuples()]
        assert shown == list(rows.weight)


def test_a_flipped_curve_is_noticed():
    figure = plots.figure_of(folder_of("depth"), "depth")
    line = figure.axes[0].lines[0]
    line.set_ydata(1 - np.asarray(line.get_ydata()))
    assert missing("depth", figure)


def test_a_curve_keeps_each_value_with_its_place_and_its_name():
    table = Tables(folder_of("dose") / "tables")["dose"]
    lines = plots.figure_of(folder_of("dose"), "dose").axes[0].lines
    [named] = [line for line in lines if line.get_label() == "answer_axis"]
    [curve] = [line for line in lines if line.get_color() == named.get_color() and line is not named]
    rows = table[table.arm == "answer_axis"].sort_values("strength")
    assert curve.get_xydata().tolist() == rows[["strength", "gap_closed"]].to_numpy().tolist()


def test_a_dot_stands_in_its_own_row():
    table = Tables(folder_of("controls") / "tables")["controls"]
    axes = plots.figure_of(folder_of("controls"), "controls").axes[0]
    names = [label.get_text().replace(" ", "_").lower() for label in axes.get_yticklabels()]
    assert {names[round(y)]: x for x, y in dots_of(axes)} == dict(zip(table.arm, table.gap_closed, strict=True))


def test_whiskers_and_bands_are_the_stored_intervals():
    controls, dose = (Tables(folder_of("dose") / "tables")[name] for name in ("controls", "dose"))
    whiskers = drawn(figure_of(folder_of("controls"), "controls").axes[0], "x")
    bands = figure_of(folder_of("dose"), "dose").axes[0].collections
    edges = np.concatenate([band.get_paths()[0].vertices[:, 1] for band in bands])
    for table, shown in ((controls, whiskers), (dose, edges)):
        assert all(np.isclose(shown, end).any() for end in [*table.gap_closed_low, *table.gap_closed_high])


def test_a_figure_is_restyled_and_saved_as_a_pdf(tmp_path):
    figure = figure_of(str(folder_of("sweep")), "sweep")
    figure.axes[0].set_title("mine")
    figure.savefig(tmp_path / "sweep.pdf")
    assert (tmp_path / "sweep.pdf").read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in (tmp_path / "sweep.pdf").read_bytes()  # which publishers refuse
    with pytest.raises(LockinError, match=r"begin with \.\./outputs"):
        figure_of("outputs/no-such-study", "sweep")
    with pytest.raises(LockinError, match=r"Choose from .*, sweep,"):
        figure_of(folder_of("sweep"), "swep")


def test_a_model_has_one_marker_in_all_panels_that_share_a_legend():
    figure = plots.figure_of(folder_of("models"), "models_equal_margin")
    lines = [line for axes in figure.axes for line in axes.lines if line.get_marker() != "None"]
    looks = {(to_hex(line.get_color()), line.get_marker()) for line in lines}
    assert len(looks) == len(dict(looks)) == len(PAGES)
