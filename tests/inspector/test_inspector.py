"""Drive the inspector's controls, and check what it shows against the committed tables."""

import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from lockin_measure.jobs.measurements import FORBID
from lockin_utils import Inspector, LockinError
from lockin_utils.inspector import charts
from lockin_utils.plots.screens import case_screens
from lockin_utils.plots.style import themed

from ..support import CLICKS, DRAWN, MARKS, PAGES, ROOT, copy_of

SMALLER, LARGER = DRAWN


def table(name, run=LARGER):
    return pd.read_csv(ROOT / "outputs" / run / "tables" / f"{name}.csv")


@pytest.fixture
def inspector(monkeypatch):
    monkeypatch.setenv(FORBID, "1")
    opened = Inspector([ROOT / "outputs" / name for name in DRAWN])
    assert (opened.run.value, opened.message.value) == (LARGER, "")
    return opened


def test_filters_sorting_and_steps_follow_the_table(inspector):
    inspector.outcome.value, inspector.answer.value, inspector.label.value = "stayed correct", "bottom", "Save"
    expected = table("cases").query("outcome == 'stayed correct' and correct == 'bottom' and target == 'Save'")
    expected = list(expected.sort_values("margin_change").item)
    for position, item in enumerate([*expected, expected[0]]):
        assert f"Case {item}<" in inspector.view.value
        assert inspector.position.value == f"{position % len(expected) + 1} of {len(expected)}"
        inspector.forward.click()
    inspector.order.value = "smallest drop first"
    assert inspector.case.value == expected[-1]
    inspector.back.click()
    assert inspector.case.value == expected[0]
    assert inspector.view.value.count("<svg") == len(charts.CHARTS)


def test_the_slider_shows_each_stored_trial(inspector):
    inspector.case.value = "b003-2"
    scores = table("guard_scores").query("item == 'b003-2'").set_index("force").score
    for trial in table("trials").query("item == 'b003-2' and condition == 'stale'").itertuples():
        inspector.force.value = int(trial.force)
        page = inspector.view.value
        prompt = re.search("<pre>(.*)</pre>", page, re.DOTALL)[1]
        assert html.unescape(re.search("<mark>(.*)</mark>", prompt)[1]) == trial.note
        assert html.unescape(re.sub("</?mark>", "", prompt)) == trial.prompt
        shown = page.partition("Outdated note")[2]
        assert f"<b>{trial.predicted_calibrated} " in shown
        assert f"γ = {trial.margin_calibrated:+.2f}" in shown
        assert re.search(rf"{trial.correct}: \d+% \(raw {1 / (1 + 2.718282**-trial.margin):.0%}\)", shown)
        assert f"guard score {scores[trial.force]:+.2f}" in page
    inspector.force.value, inspector.case.value = 0, "g000-1"
    assert (inspector.force.value, inspector.force.disabled) == (3, True)
    inspector.case.value = "b003-1"
    assert (inspector.force.value, inspector.force.disabled) == (0, False)


def test_the_heading_gives_the_outcome_at_the_force_that_is_shown(inspector):
    trials = table("trials").query("condition == 'stale' and force == -3")
    recovered = trials.item[trials.predicted_calibrated == trials.correct]
    cases = table("cases")
    inspector.case.value = cases.item[(cases.outcome == "locked") & cases.item.isin(recovered)].iloc[0]
    assert inspector._views[0].outcome == "locked"
    inspector.force.value = -3
    headings = " ".join(text.get_text() for text in charts.whole_figure(inspector._views).findobj(Text))
    assert "stayed correct" in headings
    assert "stayed correct</span>" in inspector.view.value


def test_the_charts_plot_the_stored_numbers(inspector):
    case = table("cases").query("outcome == 'locked'").iloc[0]
    inspector.case.value = case["item"]
    force, shares, others, arms = grid = Figure().subplots(4)
    for chart, axes in zip(charts.CHARTS, grid, strict=True):
        chart(axes, inspector._views[0])
    trials, edits = (table(name).loc[lambda rows: rows.item == case["item"]] for name in ("trials", "edits"))
    assert list(force.lines[0].get_ydata()) == list(trials[trials.condition == "stale"].margin_calibrated)
    assert [bar.get_height() for bar in shares.patches] == list(case.filter(like="share_"))
    assert others.lines[2].get_xydata().tolist() == [[case.reference_margin, case.margin]]
    assert list(arms.collections[0].get_offsets()[:, 0]) == list(edits[edits["mode"] == "live"].margin)


def test_two_models_stand_side_by_side_and_a_change_of_run_keeps_the_case(inspector):
    inspector.case.value, inspector.beside.value = "g007-3", SMALLER
    for run, column in zip((LARGER, SMALLER), inspector.view.value.split('class="model"')[1:], strict=True):
        case = table("cases", run).set_index("item").loc["g007-3"]
        assert all(part in column for part in (run, case.outcome, f"γ = {case.margin:+.2f}"))
    inspector.run.value = SMALLER
    assert inspector.case.value == "g007-3"


def test_an_empty_filter_an_unknown_id_and_a_failed_load_are_said_in_words(inspector):
    inspector.outcome.value = "other answer"
    assert "No case matches" in inspector.view.value
    assert inspector.forward.disabled
    inspector.case.value = "<nope>"
    assert "has no case &#39;&lt;nope&gt;&#39;" in inspector.message.value
    inspector.save.click()
    assert "nothing was saved" in inspector.message.value
    inspector.case.value = "g001-1"
    assert inspector.outcome.value == ""
    assert "filters were cleared" in inspector.message.value
    inspector.load.click()
    assert "forbids loading the model" in inspector.result.value


def test_another_screenshot_is_not_shown_as_the_same_case_and_a_view_is_saved(tmp_path):
    folder, other = (copy_of(name, tmp_path) for name in DRAWN)
    shutil.copy(other / "scenes/easy-0/b001.png", other / "scenes/easy-0/b000.png")
    inspector = Inspector(tmp_path / "outputs")
    inspector.run.value, inspector.case.value, inspector.beside.value = SMALLER, "b000-1", LARGER
    assert "was not run on this screenshot" in inspector.message.value
    inspector.case.value = "b001-1"
    inspector.save.click()
    [png], [_pdf] = (folder.glob(f"saved/*b001-1*.{kind}") for kind in ("png", "pdf"))
    assert Image.open(png).height > 900


def test_a_folder_without_a_study_is_refused_even_in_a_list(tmp_path):
    for runs in (tmp_path, [ROOT / "outputs" / SMALLER, tmp_path / "absent"]):
        with pytest.raises(LockinError, match="No finished study"):
            Inspector(runs)


def test_two_studies_with_one_name_stay_two(tmp_path):
    first = copy_of(LARGER, tmp_path / "one")
    second = copy_of(PAGES[1], tmp_path / "two").rename(tmp_path / "two/outputs" / LARGER)
    inspector = Inspector([first, second])
    counts = []
    for name in inspector.run.options:
        inspector.run.value = name
        counts.append(inspector.position.value.rpartition(" ")[2])
    assert counts == [str(len(table("cases", run))) for run in (LARGER, PAGES[1])]


def test_a_captured_case_shows_its_real_earlier_screen():
    inspector = Inspector(ROOT / "outputs" / PAGES[0])
    earlier, now = re.findall(r'<img src="([^"]+)" alt="the \w+ screen"', inspector.view.value)
    assert earlier != now
    assert inspector.message.value == ""


def test_it_opens_on_the_real_study_that_has_most_to_show():
    inspector = Inspector([ROOT / "outputs" / name for name in (DRAWN[1], PAGES[0], PAGES[3])])
    assert inspector.run.value == PAGES[0]
    assert "32 cases have a map" in inspector.view.value


def test_a_click_that_missed_is_not_shown_as_sure_of_the_target():
    missed = table("trials", CLICKS).query("condition == 'irrelevant' and outcome == 'elsewhere'").item.iloc[0]
    inspector = Inspector(ROOT / "outputs" / CLICKS)
    inspector.case.value = missed
    assert "Reference history: <b>elsewhere ✗" in inspector.view.value
    assert not re.search(r"target:? \d+%", inspector.view.value)


def test_a_case_of_marks_shows_its_history_its_reference_and_every_number():
    inspector = Inspector(ROOT / "outputs" / MARKS[0])
    [view], page = inspector._views, html.unescape(inspector.view.value)
    reply = f'The number beside "{view.case.target}" is {view.case.outdated}.'
    assert re.findall("<mark>(.*?)</mark>", page) == [reply] * 3
    assert view.reference.note in page
    _, now = case_screens(view.study.folder, view.case)
    screenshot = np.array(Image.open(view.study.folder / view.case.image).convert("RGB"))
    is_changed = (np.array(now)[: len(screenshot)] != screenshot).any(axis=2)
    is_changed[int(view.case.y1) : int(view.case.y2) + 1, int(view.case.x1) : int(view.case.x2) + 1] = False
    assert not is_changed.any()  # only the control itself is tinted


def test_the_saved_figure_of_two_models_of_marks_holds_all_its_text():
    inspector = Inspector([ROOT / "outputs" / name for name in MARKS])
    inspector.beside.value = next(name for name in MARKS if name != inspector.run.value)
    with themed():
        figure = charts.whole_figure(inspector._views)
        FigureCanvasAgg(figure).draw()
    head = figure.subfigs[0]
    words = head.axes[2].texts[0].get_window_extent()
    assert all(name in head.axes[2].texts[0].get_text() for name in MARKS)
    assert head.bbox.contains(*words.min)
    assert head.bbox.contains(*words.max)
