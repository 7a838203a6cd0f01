"""The design, the API and the arms, on the planted model."""

import re

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

from lockin_app.commands.check import check
from lockin_app.extras.guard.fitting import training_trials
from lockin_app.planning import phases
from lockin_measure.jobs.keys import query_of
from lockin_measure.model.prompt_runs import read
from lockin_measure.stimuli.datasets import read_dataset
from lockin_measure.stimuli.images import open_image
from lockin_utils import Edit, LockinError, estimate, open_run
from lockin_utils.analysis.geometry import captured, centred, energy, project
from lockin_utils.study import plan
from lockin_utils.study.arms import MODES
from lockin_utils.study.interventions import Experiment, arm_prompt_runs, intervene
from lockin_utils.study.subspaces import FITS
from lockin_utils.toolkit import Family, Fit, Recipe

from ..planted import HEAD, NAMED, WRITING_LAYER


@pytest.mark.parametrize("task", ["vertical", "horizontal", "quadrant"])
def test_answers_are_balanced_over_wordings_and_targets_really_moved(planted, task):
    run = planted(task=task)
    stale = run.design[run.design.force == 3]
    for side in ("correct", "outdated"):
        assert (
            np.ptp(pd.crosstab([stale.cohort == "geometry", stale.wording], stale[side]).to_numpy(), axis=1).max() == 0
        )
    assert (stale.correct != stale.outdated).all()
    assert run.design.groupby("cohort").size().to_dict() == {"behavior": 16 * 10, "geometry": 32 * 3}
    for item in run.items.head(8).itertuples():
        now = open_image(run.folder / item.image).crop((item.x1 + 12, item.y1, item.x2 - 12, item.y2))
        box = (item.earlier_x1 + 12, item.earlier_y1, item.earlier_x2 - 12, item.earlier_y2)
        assert open_image(run.folder / item.earlier).crop(box).tobytes() == now.tobytes()


@pytest.mark.parametrize(("level", "size"), [("medium", (1024, 768)), ("hard", (1920, 1080))])
def test_harder_scenes_are_ordinary_datasets(planted, level, size):
    run = planted(task="quadrant", scenes={"level": level}, cohorts={"behavior": 4, "geometry": 16})
    dataset = read_dataset(run.folder / "scenes/annotations.csv", "quadrant")
    assert (len(dataset.items), dataset.skipped, dataset.items[0].picture.size) == (20, {}, size)


def test_no_scene_is_on_both_sides_of_a_split(planted):
    run = planted(analysis={"subsample": 3})
    assert (run.items.groupby("scene")[["cohort", "fold"]].nunique() == 1).all(axis=None)
    for fold, held_out in run.items[run.items.cohort == "geometry"].groupby("fold"):
        for source in FITS.keys() - {"odd_numbers", "even_numbers"}:  # test_marks.py has those
            fitted_on = set(pd.concat(run.subspaces.pairs(source, fold)).scene)
            assert fitted_on
            assert fitted_on.isdisjoint(held_out.scene)
    assert set(pd.concat(run.subspaces.pairs("stale", -1)).cohort) == {"geometry"}
    assert set(training_trials(run).scene).isdisjoint(plan.subsample(run).scene)


def test_a_model_with_one_answer_fails_the_gate_under_both_rules(planted):
    for rule in ("raw", "calibrated"):
        run = planted({"sight": 0, "lean": 9}, rule=rule)
        assert set(run.select("irrelevant").predicted) == {"top"}
        assert not run.gate.passed


def test_calibration_recovers_a_model_that_sees_but_leans(planted):
    assert not planted({"lean": 4}).gate.passed
    assert planted({"lean": 4}, rule="calibrated").gate.passed


def test_the_fitted_directions_are_the_planted_ones(planted):
    basis, truth = planted().basis(rank=4), (NAMED + HEAD)[:2, None] / np.sqrt(2)
    assert energy(project(basis, truth.repeat(len(basis), axis=1))).min() > 0.97


def test_live_edits_close_the_gap_and_recorded_ones_overshoot_once_per_layer(planted):
    run = planted()
    sides = run.select("stale", "geometry"), run.select("irrelevant", "geometry")
    edits = intervene(run, Experiment(*sides, plan.arms(run, ["whole_state", "before_last"], MODES)))
    closed = (edits.margin_change / edits.gap).groupby([edits.arm, edits["mode"]]).median()
    assert closed["whole_state", "live"] == pytest.approx(1, abs=0.01)
    assert closed["whole_state", "recorded"] == pytest.approx(len(run.layers), abs=0.1)
    assert closed["before_last", "recorded"] == pytest.approx(len(run.layers) - 1, abs=0.1)
    assert closed["none", "live"] == 0


@pytest.mark.parametrize("mode", MODES)
def test_each_arm_removes_what_its_name_says(planted, mode):
    run = planted()
    trials = pd.concat([run.select(name).tail(1) for name in ("stale", "irrelevant")])
    prompts = run.measurements.local.prompt_runs([query_of(trial) for _, trial in trials.iterrows()])
    names, fold = [*plan.PAPER_ARMS, "complement", "without_answer_axis"], trials.fold.iloc[0]
    prompt_runs = arm_prompt_runs(run, plan.arms(run, names, [mode]), fold, run.measurements.keys(trials), *prompts)
    read([prompt_run for draws in prompt_runs for prompt_run in draws])
    e = {
        name: np.array([draw.at(()).vectors for draw in draws]) for name, draws in zip(names, prompt_runs, strict=True)
    }
    basis, axis = run.basis(fold), (HEAD[0] - HEAD[1]) / np.sqrt(2)
    for name in ("random", "aligned", "orthogonal"):
        assert_allclose(energy(e[name]), energy(e["prior_directions"]).repeat(len(e[name]), axis=0))
    for name in ("prior_directions", "aligned"):
        assert_allclose(project(basis, e[name]), e[name], atol=1e-9)
    for name in ("orthogonal", "complement"):
        assert_allclose(project(basis, e[name]), 0, atol=1e-9)
    assert_allclose(energy(e["answer_axis"]), (e["answer_axis"] @ axis) ** 2)
    assert_allclose(e["without_answer_axis"] @ axis, 0, atol=1e-7)
    assert not e["before_last"][:, -1].any()
    assert not np.allclose(*e["random"])


def test_own_notes_layers_and_edits_are_measured_on_demand_and_once(planted):
    run = planted()
    asked = run.ask("{Control} {{was}} {outdated}")
    assert asked.note[0] == f'The "{asked.target[0]}" button {{was}} at the {asked.outdated[0]}'
    early, late = (run.states(asked, [layer]) for layer in (WRITING_LAYER - 1, WRITING_LAYER))
    assert energy(late - early).min() > 9
    edits = [Edit((4,), -HEAD[:1], strength=0.5)] * len(asked)
    assert_allclose(run.edit(asked, edits).margin_change, np.where(asked.correct == "top", 0.5, -0.5), atol=1e-5)
    again = planted()
    again.edit(again.ask("{Control} {{was}} {outdated}"), edits)
    assert not planted.engines
    assert list(run.ask("x", run.select("stale").tail(2)).item) == ["g007-3", "g007-4"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.ask("{button}"), "not a placeholder"),
        (lambda run: run.ask([]), "at least one note"),
        (lambda run: run.states("stale", [6]), "layers are 0 to 5"),
        (lambda run: run.basis(4), "folds are 0 to 3"),
        (lambda run: run.basis(0, 25), "from 1 to the 24 pairs"),
        (lambda run: run.edit(run.trials[:1], [Edit((4,), None, 3 * HEAD[None], HEAD[:1])]), "orthonormal"),
        (lambda run: run.ask("{target:d}"), "format that this text cannot have"),
        (lambda run: run.ask("x" * 10**6), "1,000,000 characters"),
        (lambda run: plan.arms(run, ["prior_direction"]), "no arm named"),
        (lambda run: Experiment(run.select("stale")[:2], run.select("irrelevant")[1:3], []), "only one has b000-1"),
        (lambda run: Experiment(run.trials, run.trials, []), "several trials of item"),
        (lambda run: estimate(run.trials, "force"), "missing values"),
    ],
)
def test_a_slip_in_the_api_is_refused(planted, call, message):
    with pytest.raises(LockinError, match=message):
        call(planted())


def test_own_conditions_and_wordings_replace_the_built_in_ones(planted):
    run = planted(prompts={"wordings": {3: ["Sure: {place}."]}, "conditions": {"shout": ["{outdated}!"]}})
    assert set(run.select("stale").note) == {"Sure: at the top.", "Sure: at the bottom."}
    assert set(run.select("shout").note) == {"at the top!", "at the bottom!"}


def test_a_study_opens_from_its_folder(planted):
    run = planted(prompts={"wordings": {3: ["Sure: {place}."]}})
    phases.measure(run)
    run.write_manifest()
    pd.testing.assert_frame_equal(open_run(run.folder).trials, run.trials)


@pytest.mark.parametrize(("weights", "said"), [({}, "seems to ground"), ({"sight": 0, "lean": 9}, "does not seem")])
def test_check_tells_a_hopeless_study_from_a_good_one(planted, capsys, weights, said):
    assert check(planted(weights)) == (not weights)
    out = capsys.readouterr().out
    assert all(part in out for part in (said, "fast path", "geometry items", "MB of disk"))


def test_an_experiment_pairs_trials_by_item(planted):
    run = planted()
    stale, reference, arms = run.select("stale"), run.select("irrelevant"), plan.arms(run, ["whole_state"])
    in_order, shuffled = (intervene(run, Experiment(stale, rows, arms)) for rows in (reference, reference[::-1]))
    pd.testing.assert_frame_equal(shuffled, in_order)


def test_a_users_arm_and_family_need_no_change_to_the_package(planted):
    run = planted(analysis={"subsample": 3})
    hearsay = Family("hearsay", ["They say that {control} is {place}."])
    sides = [plan.family(run, hearsay, condition) for condition in ("stale", "irrelevant")]
    assert sides[0].note[0].startswith("They say that the")

    def closed(fit):
        edits = intervene(run, Experiment(*sides, plan.arms(run, [Recipe("mine", fit)]))).query("arm == 'mine'")
        return edits.margin_change.sum() / edits.gap.sum()

    assert closed(Fit("mine", notes="It was {outdated}.")) == pytest.approx(1, abs=0.05)
    # The same names with another function must not find the stored edits.
    assert closed(Fit("mine", vectors=lambda sample: np.tile(NAMED[7], (1, len(sample.layers), 1)))) < 0.01
    with pytest.raises(LockinError, match="must give vectors"):
        closed(Fit("flat", vectors=lambda sample: sample.noted[0]))


def test_place_means_span_the_planted_directions(planted):
    run = planted()
    basis, truth = run.subspaces.basis("place_means", 0, 4, run.layers), (NAMED + HEAD)[:2, None] / np.sqrt(2)
    assert energy(project(basis, truth.repeat(len(basis), axis=1))).min() > 0.97
    assert not basis[:, 2:].any()


def test_a_rank_above_the_models_width_is_refused_before_anything_is_measured(planted):
    run = planted(cohorts={"geometry": 96}, analysis={"rank": 49})
    with pytest.raises(LockinError, match="above the model's width, 48"):
        phases.measure(run)
    assert not list(run.folder.glob("measurements/*"))


def test_a_long_measurement_says_how_long_before_it_stores_anything(planted, capsys, monkeypatch):
    run = planted()
    monkeypatch.setattr(run.measurements.store, "put", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        _ = run.trials
    assert re.search(r"on 12 screenshots will take about \d+ seconds", capsys.readouterr().err)


def test_check_pins_no_dtype(planted, monkeypatch):
    check(planted(model={"dtype": "auto"}))
    monkeypatch.setattr("lockin_measure.model.loading.choose_dtype", lambda _params: "bfloat16")
    phases.measure(run := planted(model={"dtype": "auto"}))
    assert open_run(run.folder).measurements.model_info["dtype"] == "bfloat16"


def test_the_arrays_that_a_run_hands_out_are_saved_as_they_are(planted):
    run = planted()
    basis, states = run.basis(rank=2), run.states("stale")
    arrays = {"basis": basis, "states": states, "projected": project(basis, states)}
    arrays |= {"captured": captured(basis, states), "centred": centred(states)}
    for name, saved in safetensors.numpy.load(safetensors.numpy.save(arrays)).items():
        np.testing.assert_array_equal(saved, arrays[name])
