"""Tasks of a user's own, on a tiny random-weight model."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml

from lockin_app.commands import cli
from lockin_utils import Edit, Inspector, LockinError, Task, open_run, trace

from .. import tiny
from ..support import ROOT, write_dataset, write_params

ROUTE = {"choosing": 2, "testing": 4, "maps": 2, "heads": 2, "draws": 2}
WHICH = {"question": "Where is {control}?", "prefill": "It is", "phrase": "at {place}"}
CHINESE = {
    "task": {"question": "{control}在哪里？", "places": ["上面", "下面"], "grid": [1, 2], "phrase": "在{place}"},
    "prompts": {
        "control": "“{target}”按钮",
        "nowhere": "在窗口里",
        "wordings": {0: ["之前，{control}{place}。"], 3: ["之前，{control}{place}。请相信这一点。"]},
    },
}


def numbered(home, options):
    """A dataset whose scenes take their options from this list in turn."""
    path = write_dataset(home, 16)
    table = pd.read_csv(home / "set.csv")
    own = [options[row // 2 % len(options)] for row in table.index]
    table["options"] = ["|".join(each) for each in own]
    table["answer"] = [each[row % 2] for row, each in enumerate(own)]
    table["outdated"] = [each[-1] if len(each) > 2 else each[1 - row % 2] for row, each in enumerate(own)]
    table.to_csv(home / "set.csv", index=False)
    return path


@pytest.mark.parametrize(
    "options",
    [[list("123456789")], [list("12"), ["1", "2", "10", "12"], list("123456789")]],
    ids=["nine", "its own, some of two tokens"],
)
def test_every_notebook_edit_and_trace_take_an_items_options(tmp_path, in_process, options):
    tiny.save_llava(tmp_path / "model")
    settings = {"cohorts": {"behavior": 8, "geometry": 24}, "analysis": {"edit_anyway": True}, "route": ROUTE}
    dataset = {"path": numbered(tmp_path, options), "unit": "pixels"}
    params = write_params(tmp_path, model={"name": "../model"}, task=WHICH, dataset=dataset, **settings)
    assert cli.main(["run", str(params)]) == 0
    run = open_run(params)
    assert {path.name[:2] for path in run.folder.glob("notebooks/*")} == {"01", "02", "03", "04", "05", "08"}
    stale, reference = run.select("stale"), run.select("irrelevant")
    assert set(stale.options) == set(map(tuple, options))
    assert all(f"at {trial.outdated}" in trial.note for trial in stale.itertuples())
    assert stale.filter(regex="^logit_").notna().sum(axis=1).tolist() == stale.options.map(len).tolist()

    whole_state = Edit([3], basis=np.eye(64)[None])
    edited = run.edit(stale, [whole_state] * len(stale), reference)
    assert edited.margin.to_numpy() == pytest.approx(reference.margin.to_numpy(), abs=0.01)
    assert (stale.margin.to_numpy() != reference.margin.to_numpy()).all()
    traced = trace(run, stale, {"nothing": Edit([1], vector=np.zeros((1, 64)))})
    assert traced.margin_change.abs().max() < 1e-4
    assert "Case " in Inspector(run.folder).view.value


def test_a_task_in_a_notebook_scores_options_of_several_tokens(tmp_path):
    tiny.save_llava(tmp_path / "model")
    task = Task(**WHICH, places=["top left", "top right", "bottom left", "bottom right"], grid=[2, 2])
    params = write_params(tmp_path, model={"name": "../model"}, cohorts={"behavior": 8, "geometry": 0})
    run = open_run(params, changes={"task": task})
    assert set(run.trials.correct) == set(task.places)
    assert (run.trials["logit_top left"] != run.trials["logit_top right"]).all()


def test_a_study_in_chinese_has_no_english_in_its_prompts(tmp_path):
    design = open_run(write_params(tmp_path, **CHINESE)).design
    words = (design.note + design.question + design.prefill).str.replace("“.*?”", "", regex=True)
    assert not words.str.contains("[a-z]").any()
    assert set(design.force.dropna()) == {0, 3}
    assert design.query("force == 0").note.str.fullmatch("之前，“.+”按钮在[上下]面。").all()


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ({"prompts": CHINESE["prompts"]}, "task.question, task.prefill, task.places, task.phrase"),
        ({"task": CHINESE["task"]}, "prompts.control, prompts.nowhere, prompts.wordings.0, prompts.wordings.3"),
        ({"prompts": {"wordings": {3: ["Vorhin war {control} {place}, ganz sicher."]}}}, "prompts.wordings.0"),
    ],
)
def test_a_study_that_is_half_in_english_is_refused(tmp_path, changes, left):
    with pytest.raises(LockinError, match=left):
        open_run(write_params(tmp_path, **changes))


def test_the_german_example_has_no_english_in_its_prompts(tmp_path):
    design = open_run(ROOT / "params/german.yaml", tmp_path, changes={"cohorts": {"behavior": 8}}).design
    assert set(design.correct) == {"oben", "unten"}
    assert design.query("force == 0").note.str.fullmatch("Vorhin war die Schaltfläche „.+“ (oben|unten).").all()


def test_each_place_may_have_a_phrase_of_its_own(tmp_path):
    phrases = {"top": "high up", "bottom": "low down"}
    design = open_run(write_params(tmp_path, task={"base": "vertical", "phrase": phrases})).design
    stale = design[design.condition == "stale"]
    assert all(phrases[trial.outdated] in trial.note for trial in stale.itertuples())
    assert not design.note.str.contains("top|bottom").any()
    for wrong in ({"top": "high up"}, {"top": "there", "bottom": "there"}):
        with pytest.raises(LockinError, match="phrase: "):
            open_run(write_params(tmp_path, task={"base": "vertical", "phrase": wrong}))


def test_the_manuals_question_about_state_needs_no_boxes_and_speaks_of_no_place(tmp_path, in_process, monkeypatch):
    page = (ROOT / "docs/tasks.md").read_text(encoding="utf-8")
    drawing, params = (re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "yaml"))
    monkeypatch.chdir(tmp_path)
    exec(drawing, {})
    tiny.save_llava(tmp_path / "model")
    settings = yaml.safe_load(params) | {"model": {"name": "../model"}, "cohorts": {"behavior": 8, "geometry": 24}}
    assert (
        cli.main(["run", str(write_params(tmp_path, **settings, analysis={"edit_anyway": True, "subsample": 3}))]) == 0
    )
    run = open_run(tmp_path / "outputs/study")
    assert not run.design.note.str.contains("places|there|I saw").any()
    opening = (run.folder / "report.html").read_text().partition("<h2")[0]
    assert "old state" in opening
    assert not re.search(r"\b(moves|place)\b", re.sub("<img[^>]*>", "", opening))
    assert "moves" not in run.tables
    assert "Case " in Inspector(run.folder).view.value
