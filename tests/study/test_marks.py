"""Studies of numbered marks, on a tiny random-weight model and on a planted endpoint."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lockin_app.commands import cli
from lockin_measure.stimuli.annotations import CORNERS, EARLIER
from lockin_measure.stimuli.datasets import read_dataset
from lockin_utils import Inspector, LockinError, open_run

from .. import tiny
from ..endpoint import serving
from ..support import write_dataset, write_params

LABELS = ["Save", "Open", "Help", "Exit"]
YELLOW = (255, 255, 0)


def box_of(row):
    return [4, 4 + 30 * row, 44, 28 + 30 * row]


def captured(home, scenes=16):
    """As `lockin capture` writes it. Each page's list of controls has turned by one, two or three places."""
    rows, marks = [], {}
    for scene in range(scenes):
        orders = {"now": LABELS, "then": list(np.roll(LABELS, scene % 3 + 1))}
        for name, order in orders.items():
            Image.new("RGB", (96, 128), (scene, 90, len(name))).save(home / f"{name}{scene}.png")
            marks[f"{name}{scene}.png"] = [{"number": row + 1, "box": box_of(row)} for row in range(len(order))]
        for label in (LABELS[scene % 2], LABELS[2 + scene % 2]):
            boxes = [*box_of(LABELS.index(label)), *box_of(orders["then"].index(label))]
            row = {"image": f"now{scene}.png", "earlier": f"then{scene}.png", "target": label, "unit": "pixels"}
            rows.append(row | dict(zip(CORNERS + EARLIER, boxes, strict=True)))
    pd.DataFrame(rows).to_csv(home / "set.csv", index=False)
    (home / "marks.json").write_text(json.dumps(marks))
    return "../set.csv"


def test_every_notebook_runs_on_marks(tmp_path, in_process):
    tiny.save_llava(tmp_path / "model")
    settings = {"cohorts": {"behavior": 8, "geometry": 24}, "analysis": {"edit_anyway": True, "subsample": 3}}
    settings["route"] = {"choosing": 2, "testing": 4, "maps": 2, "heads": 2, "draws": 2}
    params = write_params(tmp_path, model={"name": "../model"}, task="mark", dataset=captured(tmp_path), **settings)
    assert cli.main(["run", str(params)]) == 0
    run = open_run(params)
    executed = {path.name.partition("_")[0] for path in run.folder.glob("notebooks/*")}
    assert executed == {"01", "02", "03", "04", "05", "06", "08"}
    assert set(run.tables["grounding"].dropna(subset=["blank", "unmarked"]).answer) == {"all"}
    assert set(run.tables["shared_heads"].carried) == {"number", "place"}
    assert "from other old numbers" in set(run.tables.claims().scope)
    assert "Case " in Inspector(run.folder).view.value
    for fit, parity in (("odd_numbers", 1), ("even_numbers", 0)):
        fitted_on = run.subspaces.pairs(fit, fold=0)[0]
        assert (set(fitted_on.outdated.astype(int) % 2), 0 in set(fitted_on.fold)) == ({parity}, False)


def test_the_history_has_the_number_that_the_control_really_had(tmp_path):
    run = open_run(write_params(tmp_path, task="mark", dataset=captured(tmp_path)))
    for item in run.items.itertuples():
        assert (int(item.place), int(item.outdated_place)) == ((item.y1 + 26) / 30, (item.earlier_y1 + 26) / 30)
        trials = run.design[run.design.item == item.item]
        for trial in trials[trials.condition != "none"].itertuples():
            replies = [message.parts[0] for message in trial.chat if message.role == "assistant"]
            number = item.outdated_place if trial.condition == "stale" else item.place
            about_it = [reply for reply in replies if item.target in reply]
            count = {"irrelevant": 0, "valid": 3}.get(trial.condition, max(trial.force, 1))
            assert (len(replies), about_it) == (3, [f'The number beside "{item.target}" is {number}.'] * int(count))


@pytest.mark.parametrize(("style", "left"), [({}, 47), ({"at": "corner"}, 4)])
def test_marks_are_drawn_in_the_params_style(tmp_path, style, left):
    run = open_run(write_params(tmp_path, task="mark", dataset=captured(tmp_path), marks=style | {"most": 3}))
    item = run.items.iloc[0]
    marked, unmarked = (np.array(Image.open(run.folder / item[name])) for name in ("image", "unmarked"))
    rows, columns = np.nonzero((marked == YELLOW).all(axis=2))
    assert (columns.min(), set(rows // 30), item.places) == (left, {0, 1, 2}, "1|2|3")
    assert not (unmarked == YELLOW).all(axis=2).any()
    assert "not among the 3 that are marked" in (run.folder / "scenes/skipped.csv").read_text()


def test_other_marks_or_another_style_give_other_screenshots(tmp_path):
    def images(**style):
        return set(open_run(write_params(tmp_path, task="mark", dataset="../set.csv", marks=style)).items.image)

    captured(tmp_path)
    first = images()
    assert not first & images(size=12)
    (tmp_path / "marks.json").write_text((tmp_path / "marks.json").read_text().replace('"number": 4', '"number": 7'))
    assert not first & images()


def test_a_dataset_with_no_marks_says_what_it_lacks(tmp_path):
    captured(tmp_path)
    (tmp_path / "marks.json").write_text("[]")
    with pytest.raises(LockinError, match="must hold an object"):
        read_dataset(tmp_path / "set.csv", "mark")
    (tmp_path / "marks.json").unlink()
    assert "no marks.json beside the file" in read_dataset(tmp_path / "set.csv", "mark").skipped[1]


def test_a_users_own_marks_of_three_digits_and_their_agents_reply(tmp_path, in_process):
    def reply(messages):
        """It copies its last turn about the control, and otherwise knows."""
        label = re.search("Find (\\w+)", messages[-1]["content"][-1]["text"])[1]
        turns = [
            own["content"] for asked, own in zip(messages[::2], messages[1::2], strict=False) if label in str(asked)
        ]
        known = {"Save": "Click [12]", "Open": "Click [120]"}[label]
        return f"Of 3 buttons, not [99]. {turns[-1] if turns else known}"

    dataset = {"path": write_dataset(tmp_path, 12), "unit": "pixels"}
    table = pd.read_csv(tmp_path / "set.csv")
    table.assign(options="0..130", answer=[12, 120] * 12, outdated=[1, 12] * 12).to_csv(
        tmp_path / "set.csv", index=False
    )
    task = {"base": "mark", "question": "Find {target}.", "prefill": "Click [", "ending": "]"}
    with serving(reply) as server:
        params = write_params(tmp_path, model={"endpoint": server.address}, task=task, dataset=dataset)
        assert cli.main(["run", str(params)]) == 0
        run = open_run(params)
        assert run.select("irrelevant").eval("predicted == correct").all()
        assert run.select("stale").eval("predicted == outdated").all()
    assert {"role": "assistant", "content": "Click [1]"} in [
        own for sent in server.requests for own in sent["messages"]
    ]
    assert not run.gate.passed  # it answers from the label, as well on a blank image
