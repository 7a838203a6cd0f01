"""`run.model`, on a tiny random-weight model, and the notebooks that are written with it."""

import shutil

import numpy as np
import pytest

from lockin_app.commands import cli
from lockin_measure.jobs.measurements import FORBID
from lockin_utils import Block, Edit, LockinError, Model, open_run

from .. import tiny
from ..support import MARKS, copy_of, write_params
from .test_marks import captured

ANSWERS = ["top", "bottom"]
CHAT = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Yes"},
    {"role": "user", "content": "Go"},
]


@pytest.fixture
def params(tmp_path):
    tiny.save_llava(tmp_path / "model")
    return write_params(tmp_path, model={"name": "../model"}, cohorts={"behavior": 4, "geometry": 0})


def calls(model, picture):
    edits = [None, Edit([1], head=0, reference=0, span=slice(-2, None)), Block([2], -1, "image")]
    return [
        model.score(picture, "Where is it?", ANSWERS, prefill="At the", edits=edits),
        model.score([picture, None], CHAT, ANSWERS),
        model.score(picture, "at the top", ANSWERS, edits=Edit([1]), toward="at the bottom"),
        model.attention(None, "one two", [(1, 0), (2, 1)])[0],
        model.generate(picture, "Where is it?", max_new_tokens=2),
        model.tokens(None, "one two"),
        model.heads,
    ]


def test_it_gives_what_the_engine_does_and_then_needs_no_model(params, tmp_path, monkeypatch):
    run = open_run(params)
    picture = run.screenshot(run.items.image[0])
    expected = calls(Model(tmp_path / "model"), picture)
    first = calls(run.model, picture)
    monkeypatch.setenv(FORBID, "1")
    again = calls(open_run(params).model, run.folder / run.items.image[0])  # the same pixels, as a file
    for own in (first, again):
        for found, wanted in zip(own[:4], expected[:4], strict=True):
            assert found == pytest.approx(wanted, abs=1e-3)
        assert own[4:] == expected[4:]


@pytest.mark.parametrize(
    "change",
    [
        lambda picture: {"image": picture.rotate(180)},
        lambda _: {"prompts": "Where was it?"},
        lambda _: {"answers": ANSWERS[::-1]},
        lambda _: {"prefill": "On the"},
        lambda _: {"edits": Edit([1], head=1, reference=0)},
        lambda _: {"edits": Edit([1], head=0, reference=0, span=-2)},
        lambda _: {"edits": Edit([1], head=0, reference=np.ones((1, 64)))},
    ],
)
def test_no_other_call_gets_a_stored_result(params, monkeypatch, change):
    run = open_run(params)
    picture = run.screenshot(run.items.image[0])
    call = {"image": picture, "prompts": "Where is it?", "answers": ANSWERS, "edits": Edit([1], head=0, reference=0)}
    run.model.score(**call)
    monkeypatch.setenv(FORBID, "1")
    with pytest.raises(LockinError, match=FORBID):
        open_run(params).model.score(**call | change(picture))


def test_a_study_that_came_without_its_measurements_has_its_gate(tmp_path, monkeypatch):
    monkeypatch.setenv(FORBID, "1")
    folder = copy_of(MARKS[0], tmp_path)
    shutil.rmtree(folder / "measurements", ignore_errors=True)
    assert open_run(folder).gate.passed


def test_the_notebook_on_copying_runs_on_a_model_with_no_induction_head(tmp_path, in_process):
    tiny.save_llava(tmp_path / "model")
    settings = {"task": "mark", "dataset": captured(tmp_path), "cohorts": {"behavior": 12, "geometry": 0}}
    params = write_params(tmp_path, model={"name": "../model"}, notebooks=["11_copying"], **settings)
    assert cli.main(["run", str(params)]) == 0
    tables = open_run(params).tables
    assert not tables["induction"].silenced.any()
    assert tables["copying_heads"].groupby("step").pull.nunique().max() == 1  # so every arm is the unedited one
    assert len(tables["copying_wording"]) == 7
