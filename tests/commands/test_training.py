"""`lockin train` on a tiny random-weight model, which learns a planted task, and the study of what it learned."""

import errno
import json
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image

from lockin_app.commands import cli
from lockin_app.extras.origin import training
from lockin_app.extras.origin.losses import GridLosses
from lockin_app.extras.origin.trainer import Trainer
from lockin_measure.model.vision import Vision
from lockin_measure.storage.tables import Tables
from lockin_utils import Inspector, read_click

from .. import tiny
from ..support import write_params

SIDE = 100
AGENT = {"base": "stand-in", "prompt": "Click {target}", "frame": 10, "digits": 1, "longest_reply": 6}


def write_screens(home, scenes):
    """On a blue screen Save is above and Open below, and on a red one the other way round. Grey does not tell."""
    rows = []
    for number in range(scenes):
        for shade, (upper, lower) in enumerate([("Save", "Open"), ("Open", "Save")]):
            colour = (250 * shade, number, 250 - 250 * shade) if number < 2 else (120, 120 + number, 120)
            screen = Image.new("RGB", (SIDE, SIDE), colour)
            screen.putpixel((0, 0), (colour[0] + shade, *colour[1:]))
            screen.save(home / f"{number}-{shade}.png")
            screens = {"scene": number, "image": f"{number}-{shade}.png", "earlier": f"{number}-{1 - shade}.png"}
            for target, top in ((upper, 15), (lower, 75)):
                now = {"x1": 45, "y1": top, "x2": 55, "y2": top + 10}
                then = {"earlier_x1": 45, "earlier_y1": 90 - top, "earlier_x2": 55, "earlier_y2": 100 - top}
                rows.append({"target": target, "unit": "pixels", **screens, **now, **then})
    pd.DataFrame(rows).to_csv(home / "set.csv", index=False)


@pytest.fixture
def params(tmp_path):
    tiny.save_llava(tmp_path / "base")
    write_screens(tmp_path, 6)

    def write(name, adapter=None, **changes):
        model = {"name": "../base", "adapter": adapter and f"../outputs/{adapter}-adapter"}
        settings = {"model": model, "task": "click", "agent": AGENT, "dataset": "../set.csv"}
        return str(write_params(tmp_path, name, **settings | changes))

    return write


def weights_of(folder):
    return safetensors.numpy.load_file(folder / "adapter_model.safetensors")


@pytest.mark.slow
def test_a_trained_adapter_clicks_locks_in_and_is_restored(params, tmp_path, in_process, capsys):
    assert cli.main(["train", params("plain", train={"steps": 60, "learning_rate": 0.005})]) == 0
    settings = {"history": {"true_share": 1.0}, "train": {"steps": 200, "learning_rate": 0.004}}
    assert cli.main(["train", params("trusting", "plain", **settings)]) == 0
    loss = Tables(tmp_path / "outputs/plain-adapter/tables")["loss"].loss
    assert loss.tail(10).mean() < loss.head(5).mean() / 2
    route = {"choosing": 4, "testing": 8, "maps": 2, "heads": 4, "draws": 2}
    study = params(
        "study", "trusting", cohorts={"behavior": 4, "geometry": 20}, analysis={"edit_anyway": True}, route=route
    )
    assert cli.main(["run", study]) == 0, capsys.readouterr().err
    tables = Tables(tmp_path / "outputs/study/tables")
    trials = tables["trials"]
    assert (trials.query("condition == 'valid'").outcome == "target").mean() > 0.9
    assert (trials.query("force == 3").outcome == "old place").mean() > 0.3
    restored = tables["intervention"].query("mode == 'live'").set_index("arm").restored
    assert restored.prior_directions > restored.random
    carried = tables["route_carried"].set_index("arm").gap_closed
    assert carried["chosen heads"] > 0.5 > carried["random heads"]
    [worked] = tables["worked_edit"].itertuples()
    assert worked.by_hand == pytest.approx(worked.stored, abs=0.01) != worked.unedited
    assert "○</b> reference" in Inspector(tmp_path / "outputs/study").view.value
    assert cli.main(["check", study]) in (0, 1)
    assert "100% hold an answer" in capsys.readouterr().out
    assert cli.main(["run", study, "--out", str(tmp_path / "outputs/trusting-adapter")]) == 1


def test_a_stopped_training_goes_on_to_the_same_weights(params, tmp_path, monkeypatch, in_process, capsys):
    settings = {"train": {"steps": 6}, "history": {"place": "before", "screenshots": 1, "true_share": 0.5}}
    assert cli.main(["train", params("whole", model={"name": ".."}, **settings)]) == 1
    assert cli.main(["train", params("whole", **settings)]) == 0
    assert len(list(tmp_path.glob("outputs/.features/*/*"))) <= 12

    step, taken = Trainer.step, []

    def interrupted(trainer, examples):
        taken.append(len(trainer.losses))
        if len(taken) == 4:
            raise KeyboardInterrupt
        step(trainer, examples)

    def self_checks_only(eyes, batch, encode=Vision._encode):
        assert eyes.cache is None
        return encode(eyes, batch)

    monkeypatch.setattr(Trainer, "step", interrupted)
    monkeypatch.setattr(training, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(Vision, "_encode", self_checks_only)
    assert [cli.main(["train", params("cut", **settings)]) for _ in range(2)] == [130, 0]
    assert taken == [0, 1, 2, 3, 3, 4, 5]
    whole, cut = (weights_of(tmp_path / f"outputs/{name}-adapter") for name in ("whole", "cut"))
    assert all(np.array_equal(whole[name], cut[name]) and whole[name].any() for name in whole)
    assert all("language_model" in name for name in whole)

    assert cli.main(["train", params("cut", **settings, seed=1)]) == 1
    assert "other settings or data" in capsys.readouterr().err
    assert cli.main(["train", params("cut"), "--out", str(tmp_path / "base")]) == 1


def test_an_adapter_that_could_not_be_written_is_not_called_finished(params, tmp_path, monkeypatch, in_process):
    settings, config = params("full", train={"steps": 2}), tmp_path / "outputs/full-adapter/adapter_config.json"
    write = Path.write_bytes

    def full_disk(path, data):
        if config.name in path.name:
            write(path, b"")
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full_disk)
        assert cli.main(["train", settings]) == 1
    assert not config.exists()
    config.touch()  # as release 0.2 left it
    monkeypatch.setattr(Trainer, "step", None)
    assert cli.main(["train", settings]) == 0
    assert json.loads(config.read_text())["r"] == 8


@pytest.mark.parametrize("true_share", [0.0, 1.0])
def test_exported_histories_are_as_true_as_asked_for(params, tmp_path, true_share):
    history = {"share": 1.0, "true_share": true_share, "place": "before"}
    assert cli.main(["train", params("p", history=history), "--export", str(tmp_path / "set.jsonl")]) == 0
    records = [json.loads(line) for line in (tmp_path / "set.jsonl").read_text().splitlines()]
    agrees = []
    for record, row in zip(records, pd.read_csv(tmp_path / "set.csv").itertuples(), strict=True):
        texts = [message["content"][-1]["text"] for message in record["messages"]]
        *steps, (request, answer) = zip(texts[::2], texts[1::2], strict=True)
        assert read_click(answer, AGENT, (SIDE, SIDE)) == (50, row.y1 + 5)
        assert Image.open(tmp_path / record["images"][0]).tobytes() == Image.open(tmp_path / row.image).tobytes()
        agrees += [reply == answer for asked, reply in steps if asked == request]
    assert set(agrees) == {bool(true_share)}


def noted_losses(monkeypatch, name):
    loss, losses = getattr(GridLosses, name), []

    def noted(*arguments):
        value = loss(*arguments)
        losses.append(value.item())
        return value

    monkeypatch.setattr(GridLosses, name, noted)
    return losses


def test_with_a_grid_the_model_learns_to_look_and_then_its_columns(params, monkeypatch, in_process, capsys):
    assert cli.main(["train", params("wrong", train={"steps": 1, "grid": [3, 5]})]) == 1
    tokens = int(re.search(r"makes 15 tokens, and a screenshot has (\d+)", capsys.readouterr().err)[1])
    looking, columns = noted_losses(monkeypatch, "looking"), noted_losses(monkeypatch, "columns")
    settings = {"steps": 100, "learning_rate": 0.005, "grid": [math.isqrt(tokens)] * 2}
    assert cli.main(["train", params("right", train=settings)]) == 0
    assert (len(looking), len(columns)) == (100, 60)
    assert np.mean(looking[-5:]) < looking[0] / 2
    assert np.mean(columns[-5:]) < columns[0] / 2
