"""Tracing in a study of a tiny random-weight model: what must hold of any model, and what is stored."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lockin_app.commands import cli
from lockin_app.planning import phases
from lockin_measure.jobs.measurements import FORBID
from lockin_measure.params import parse_params
from lockin_measure.stimuli import design
from lockin_measure.stimuli.spans import pieces_of
from lockin_utils import Block, Edit, Inspector, LockinError, open_run, span_states, spans, trace
from lockin_utils.study import route

from .. import tiny
from ..support import ROOT, run_notebook, write_params

ROUTE = {"choosing": 2, "testing": 6, "maps": 4, "heads": 2, "draws": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("route")
    tiny.save_llava(home / "model")
    settings = {"cohorts": {"behavior": 8, "geometry": 16}, "analysis": {"edit_anyway": True}, "route": ROUTE}
    run = open_run(write_params(home, model={"name": "../model"}, **settings))
    assert phases.measure(run)
    return run


def test_the_notebook_needs_no_more_than_was_measured_and_the_inspector_shows_a_map(run, in_process, monkeypatch):
    assert cli.main(["measure", str(run.folder)]) == 0
    monkeypatch.setenv(FORBID, "1")
    for name in ("01_behavior", "03_geometry", "05_intervention", "08_route"):
        variables = run_notebook(ROOT / f"notebooks/{name}.ipynb", run.folder, PARAMS=".")
    closed = run.tables["route_map"].set_index(["span", "layer"]).gap_closed
    assert list(closed["image"]) == [0] * 4
    assert [closed[span, 3] for span in ("place", "question", "answer")] == pytest.approx([0, 0, 1], abs=1e-3)
    hidden = variables["remedied"].query("arm == 'every layer'").pivot(index="item", columns="condition")
    assert (hidden.was_margin.stale - hidden.was_margin.valid).abs().min() > 1e-4
    assert_allclose(hidden.margin.stale, hidden.margin.valid, atol=1e-5)

    assert_allclose(run.tables["route_attention"].groupby(["layer", "head"]).weight.sum(), 1, atol=1e-3)

    inspector = Inspector(run.folder)
    inspector.order.value = "with a map first"
    assert "Δγ of each patch" in inspector.view.value
    assert "Where the chosen heads look" in inspector.view.value
    assert "the words that its top Prior Directions stand for" in inspector.view.value
    inspector.back.click()
    assert "Δγ of each patch" not in inspector.view.value


def test_heads_are_chosen_and_tested_on_different_scenes_against_as_many_others(run):
    choosing, testing = route.for_choosing(run).stale, route.for_testing(run).stale
    assert not set(choosing.scene) & set(testing.scene)
    assert list(testing.correct.value_counts()) == [3, 3]
    chosen, *drawn = route.head_sets(run).values()
    assert len(drawn) == 2
    assert all(len(set(heads)) == 2 and not set(heads) & set(chosen) for heads in drawn)


def test_the_chosen_heads_and_the_rest_together_close_the_whole_gap(run):
    sets, tested = route.head_sets(run), route.for_testing(run)
    [rest] = route.patch_of_the_rest(run, sets).values()
    chosen = route.head_patches(run, sets)["chosen heads", 0]
    assert len(rest) + len(chosen) == len(route.every_head(run))
    both = trace(run, tested.stale, {"both": rest + chosen}, tested.valid)
    assert_allclose(both.margin_change, both.gap, atol=1e-4)


def test_a_traced_edit_of_the_last_token_is_the_ordinary_one(run):
    trials = run.select("stale").head(2)
    edit = Edit([1, 2], np.random.default_rng(0).normal(size=(2, 64)))
    traced, edited = trace(run, trials, {"mine": edit}), run.edit(trials, [edit] * 2)
    assert_allclose(traced.margin, edited.margin, atol=1e-4)
    assert_allclose(traced.was_margin, trials.margin, atol=1e-4)
    assert_allclose(np.array(span_states(run, trials, None, run.layers))[:, :, 0], run.states(trials), atol=2e-2)


def test_stored_states_of_a_span_patch_as_the_other_run_does(run):
    stale, valid = run.select("stale").head(1), run.select("valid").head(1)
    [states] = span_states(run, valid, "place", [0])
    assert states.shape[1] == spans(run, valid).set_index("span").tokens["place"]
    both = {"given": Edit([0], reference=states, span="place"), "taken": Edit([0], span="place")}
    given, taken = trace(run, stale, both, valid).margin_change
    assert given == pytest.approx(taken, abs=1e-3) != 0


@pytest.mark.parametrize(
    ("attempt", "said"),
    [
        (lambda run, trials: trace(run, trials, {"a": Edit([0], span="place")}), "needs `vector` or `reference`"),
        (lambda run, trials: trace(run, trials, [Edit()]), "as a dict"),
        (lambda run, trials: trace(run, trials, {"a": Block([9], "answer", "note")}), "from 0 to 3"),
        (lambda run, trials: trace(run, trials, {"a": Edit()}, trials.iloc[::-1]), "in their order"),
        (lambda run, trials: trace(run, trials, {"a": Edit()}, names=["span", "layer"]), "a tuple of 2"),
        (lambda run, trials: span_states(run, run.select("none").head(1), "note", [0]), "has no note"),
        (lambda run, trials: span_states(run, trials, "notes", [0]), "A span is one of"),
        (lambda run, trials: run.edit(trials, [Edit([0], reference=0, head=1)] * 2), "is run by `trace"),
    ],
)
def test_a_slip_is_explained(run, attempt, said):
    with pytest.raises(LockinError, match=said):
        attempt(run, run.select("stale").head(2))


@pytest.mark.parametrize("agent", ["stand-in", "smol2operator", "ui-tars-1.5"])
@pytest.mark.parametrize("place", ["before", "after"])
def test_the_place_in_a_history_is_the_replies_about_the_target(run, agent, place):
    content = {"model": {"name": "any"}, "task": "click", "agent": agent, "history": {"place": place}}
    params = parse_params(content, "")
    items = run.items.head(1).assign(task="click", old_x1=0, old_y1=0, old_x2=8, old_y2=8, earlier="old.png")
    other = items.iloc[0].to_dict() | {"target": f"{items.target.iloc[0]} as"}
    [trial] = design.framed(params, items.assign(others=[(other,) * 3]), "stale", 2).to_dict("records")
    marks = pieces_of(params, trial)
    assert "".join(text for span, text in marks if span == "place") == 2 * trial["answers"][1].text.replace("\n", "")
    assert " ".join(text for span, text in marks if span == "question").split() == trial["question"].split()
