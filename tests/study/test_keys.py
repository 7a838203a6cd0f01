"""Nothing that a result depends on is left out of its key."""

from dataclasses import fields, replace

import numpy as np

from lockin_app.planning import phases
from lockin_measure.identity import NOT_KEYED, model_identity
from lockin_measure.jobs import keys
from lockin_measure.params import ModelParams
from lockin_utils import Block, Edit
from lockin_utils.study import plan
from lockin_utils.study.arms import Arm, key_of
from lockin_utils.study.tracing import trace_jobs


def test_every_column_of_a_trial_is_keyed_or_listed_as_bookkeeping(planted):
    words = planted(prompts={"prefill": "It is <box>"}, spacing="by_width").design
    clicks = planted(task="click", agent="holo2").design
    assert {*words, *clicks, "places"} == {*keys.KEYED_COLUMNS, *keys.BOOKKEEPING_COLUMNS}
    assert {field.name for field in fields(keys.KeyedTrial)} == {"model", "dtype", "older", "path", *keys.KEYED_COLUMNS}


def test_every_field_of_a_request_changes_its_key(planted):
    run = planted()
    [keyed] = run.measurements.keyed_trials(run.design.head(1))
    for field in fields(keyed):
        is_same = replace(keyed, **{field.name: "other"}).key == keyed.key
        assert is_same == (field.name in ("path", "spacing")), field.name
    for commands in ((), ("<box>",)):  # spacing counts where it changes the prompt
        korean = replace(keyed, prefill="위치는", commands=commands)
        assert replace(korean, spacing="by_width").key != korean.key


def test_every_setting_of_a_model_is_keyed_or_listed_with_a_reason():
    params = ModelParams(name="a/b")
    for name in ModelParams.model_fields.keys() - {"concurrency", "timeout"}:
        changed = model_identity(params.model_copy(update={name: {"a": 1} if getattr(params, name) == {} else "other"}))
        assert (changed == model_identity(params)) == (name in NOT_KEYED), name
    assert set(NOT_KEYED) == {
        "dtype",
        "device",
        "device_map",
        "token_budget",
        "trust_remote_code",
        "concurrency",
        "timeout",
    }
    assert model_identity(params.model_copy(update={"concurrency": 1, "timeout": 1.0})) == model_identity(params)


def test_every_field_of_an_edit_and_of_an_arm_is_in_its_key(planted):
    assert len(Edit().content()) == len(fields(Edit)) - 2  # only a trace takes a span or a head
    run = planted()
    edit, block = Edit([1], reference=0), Block([1], "answer", "note")
    others = {"layers": [2], "vector": np.ones((1, 48)), "basis": np.eye(48)[None, :2], "reference": np.zeros((1, 48))}
    others |= {"strength": 0.5, "complement": True, "span": "note", "head": 0}
    assert others.keys() == {field.name for field in fields(Edit)}
    parts = [edit, *(replace(edit, **{name: value}) for name, value in others.items()), block]
    parts += [replace(block, **change) for change in ({"layers": [2]}, {"readers": "place"}, {"source": "image"})]
    assert len({trace_jobs(run, run.design.head(1), {"name": part})[0].keys for part in parts}) == len(parts)

    [arm] = plan.arms(run, ["prior_directions"])
    changes = {"name": "complement", "mode": "recorded", "rank": 1, "strength": 0.5, "layers": (1,)}
    assert {*changes, "own_recipe"} == {field.name for field in fields(Arm)}
    for name, value in changes.items():
        assert key_of(replace(arm, **{name: value}), run.subspaces, 0) != key_of(arm, run.subspaces, 0)


def test_a_study_is_made_of_three_kinds_of_work(planted):
    run = planted(analysis={"subsample": 2}, notebooks=["06_controls", "07_guard"])
    kinds = set()
    while jobs := phases.next_phase(run)[1]:
        kinds |= {type(job.work).__name__ for job in jobs}
        run.measurements.measure(jobs)
    assert kinds == {"ReadTrial", "Evaluate", "ReadGuard"}
    assert np.isfinite(run.trials.margin).all()
