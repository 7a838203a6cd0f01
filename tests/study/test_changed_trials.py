"""A change to a trial reaches the model, or is refused. The models are the planted one and a tiny random one."""

import numpy as np
import pytest

from lockin_utils import Edit, LockinError, open_run, trace

from .. import tiny
from ..support import write_params

NOTHING = Edit([1], np.zeros((1, 48)))


@pytest.mark.parametrize(
    "use",
    [
        lambda run, trials: run.states(trials),
        lambda run, trials: run.measure(trials),
        lambda run, trials: run.edit(trials, [NOTHING] * len(trials)),
        lambda run, trials: run.edit(run.select("stale").head(2), [Edit([1])] * 2, toward=trials),
        lambda run, trials: trace(run, trials, {"nothing": NOTHING}),
    ],
)
def test_a_change_that_would_not_reach_the_model_is_refused(planted, use):
    run = planted()
    stale, valid = run.select("stale").head(2), run.select("valid").head(2)
    for column, changed in (
        ("prompt", stale.assign(prompt=stale.prompt + " Look again.")),
        ("prompt", stale.assign(prompt=valid.prompt)),
        ("prompt", stale.assign(prompt="Where?", note="Mine.", condition="mine")),
        ("target", stale.assign(target="Cancel")),
    ):
        with pytest.raises(LockinError, match=f"The `{column}` of item .* would not reach the model"):
            use(run, changed)


def test_a_new_note_comes_back_with_its_own_prompt_and_results(planted):
    run = planted()
    stale, valid = run.select("stale").head(2), run.select("valid").head(2)
    for changed in (stale.assign(note=valid.note), stale.assign(note=valid.note, condition="mine")):
        assert np.array_equal(run.states(changed), run.states(valid))
        for result in (run.measure(changed), run.edit(changed, [NOTHING] * 2)):
            assert result.prompt.tolist() == valid.prompt.tolist()
            assert result.margin.tolist() == pytest.approx(valid.margin.tolist())
    assert run.edit(stale.assign(note="Mine."), [NOTHING] * 2).prompt.str.startswith("Mine.").all()


@pytest.mark.parametrize("column", ["note", "question"])
def test_the_words_that_only_describe_a_conversation_cannot_change_it(tmp_path, column):
    tiny.save_llava(tmp_path / "model")
    settings = {"model": {"name": "../model"}, "history": {"steps": 3}, "cohorts": {"behavior": 8, "geometry": 0}}
    run = open_run(write_params(tmp_path, **settings))
    with pytest.raises(LockinError, match="change their `chat`"):
        run.measure(run.select("stale").assign(**{column: "Save"}))


def test_an_item_with_another_target_is_refused(planted):
    run = planted()
    with pytest.raises(LockinError, match="`target`"):
        run.ask("It was {outdated}.", run.items.head(2).assign(target="Cancel"))


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_note_is_no_note(planted, missing):
    run = planted()
    stale = run.select("stale").head(2)
    assert list(run.measure(stale.assign(note=missing)).prompt) == list(run.measure(stale.assign(note="")).prompt)
