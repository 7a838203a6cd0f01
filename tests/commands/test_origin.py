"""`lockin origin` on a tiny random-weight model, and the verdicts of `09_origin` on planted tables."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from lockin_app.commands import cli
from lockin_app.extras.origin.trainer import Trainer
from lockin_measure.storage.tables import Tables

from .. import tiny
from ..support import ROOT, run_notebook, write_params
from .test_training import AGENT, write_screens

SHARES = (0.5, 0.75, 0.9, 1.0)


def test_trainings_differ_only_in_the_truth_of_their_histories_and_their_table_outlives_a_rerun(
    tmp_path, in_process, monkeypatch, capsys
):
    tiny.save_llava(tmp_path / "base")
    write_screens(tmp_path, 4)
    origin = {"dataset": "../set.csv", "true_shares": [0.0, 1.0], "seeds": [3], "cure_steps": 2}
    settings = {"model": {"name": "../base"}, "task": "click", "agent": AGENT, "dataset": "../set.csv"}
    settings |= {"cohorts": {"behavior": 16, "geometry": 0}, "train": {"steps": 6, "spread": False}}
    params = str(write_params(tmp_path, **settings, origin=origin))
    step, shown = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda trainer, examples: shown.append(examples) or step(trainer, examples))
    assert cli.main(["origin", params]) == 0, capsys.readouterr().err

    assert len(shown) == 6 + 6 + 2
    true, false = ([example for examples in own for example in examples] for own in (shown[:6], shown[6:12]))
    assert [(one.image, one.answer) for one in true] == [(one.image, one.answer) for one in false]
    differing = [one for one, other in zip(true, false, strict=True) if one.chat != other.chat]
    assert differing
    assert all(one.chat[-1].parts[-1].count(one.answer.text) == 1 for one in differing)
    tables = Tables(tmp_path / "outputs/study/tables")
    items = tables["origin_items"]
    assert items.groupby("kind").size().to_dict() == {"start": 16, "trained": 32, "cured": 16}
    assert items.groupby(["kind", "true_share"], dropna=False).stale_margin.sum().is_unique

    assert [cli.main([command, params]) for command in ("origin", "run")] == [0, 0]
    assert len(shown) == 14
    assert tables["origin_items"].equals(items)
    report = (tmp_path / "outputs/study/report.html").read_text()
    assert "teaches lock-in" in report
    assert "they are no fair test" in report
    assert "they are no fair test" in capsys.readouterr().err
    assert cli.main(["origin", str(tmp_path / "outputs/study")]) == 1
    assert cli.main(["origin", str(write_params(tmp_path, **settings, origin=origin | {"history_steps": 2}))]) == 1
    assert "trained with other settings" in capsys.readouterr().err


def test_an_adapter_given_as_the_model_is_trained_on_and_its_pages_are_known_in_other_screenshots(
    tmp_path, in_process, capsys
):
    tiny.save_llava(tmp_path / "base")
    write_screens(tmp_path, 4)
    tested = pd.read_csv(tmp_path / "set.csv").assign(scene=lambda rows: rows.image)
    tested.to_csv(tmp_path / "set.csv", index=False)
    ImageOps.invert(Image.open(tmp_path / tested.image[0])).save(tmp_path / "again.png")
    tested.head(2).assign(image="again.png").to_csv(tmp_path / "training.csv", index=False)
    settings = {"task": "click", "agent": AGENT, "dataset": "../set.csv", "train": {"steps": 1}}
    settings["cohorts"] = {"behavior": 16, "geometry": 0}
    first = write_params(tmp_path, "first", model={"name": "../base"}, **settings)
    assert cli.main(["train", str(first), "--out", str(tmp_path / "agent")]) == 0

    origin = {"dataset": "../training.csv", "true_shares": [0.0, 1.0], "seeds": [0], "cure_steps": 1}
    params = write_params(tmp_path, model={"name": "../agent"}, origin=origin, **settings)
    code, said = cli.main(["origin", str(params)]), capsys.readouterr()
    assert code == 0, said.err
    assert not Tables(tmp_path / "outputs/study/tables")["origin_settings"].spread.item()
    assert "But 2 of the dataset's items are in origin.dataset too" in said.out
    assert Tables(tmp_path / "outputs/study/tables")["origin_items"].kind.nunique() == 3


def planted_items(locks, size_of):
    """`locks(kind, share)` is an adapter's lock-in rate. `size_of(rate)` is its displacement, and 1 − concentration."""
    rng = np.random.default_rng(0)
    adapters = [("trained", share, seed) for seed in (0, 1) for share in SHARES]
    parts = []
    for kind, share, seed in [("start", np.nan, -1), *adapters, ("cured", 0.75, 0), ("cured", 0.75, 1)]:
        rate = locks(kind, share)
        items = pd.DataFrame({"item": range(200), "scene": np.arange(200) // 4, "none": "target", "valid": "target"})
        items["irrelevant"] = np.where(items.item % 2, "target", "elsewhere")
        items["stale"] = np.where(rng.random(200) < rate, "old place", "target")
        geometry = {"relative": size_of(rate), "part": 1 - size_of(rate), "whole": 1.0}
        parts.append(items.assign(kind=kind, true_share=share, seed=seed, **geometry))
    return pd.concat(parts)


def taught(kind, share):
    return share**4 if kind == "trained" else 0.1


@pytest.mark.parametrize(
    ("locks", "size_of", "expected"),
    [
        (taught, lambda rate: 0.8 - rate / 2, ["holds"] * 3 + ["undecided"] * 6),
        (taught, lambda rate: 0.1 + rate / 2, ["holds"] * 3 + ["undecided"] * 6),
        (lambda *_: 0.0, lambda _: 0.5, ["undecided", "holds"] + ["undecided"] * 7),
        (lambda *own: 1 - taught(*own), lambda rate: 0.8 - rate / 2, ["fails", "holds", "fails"] + ["undecided"] * 6),
    ],
)
def test_the_verdicts_follow_what_was_planted(planted, tmp_path, monkeypatch, locks, size_of, expected):
    monkeypatch.setattr("lockin_utils.toolkit.draw", lambda *_, **__: None)
    tables = Tables(planted().folder / "tables")
    tables.save("origin_items", planted_items(locks, size_of))
    tables.save("origin_settings", pd.DataFrame({"steps": [0]}))
    run_notebook(ROOT / "notebooks/09_origin.ipynb", tmp_path, PARAMS="outputs/study")
    claims = tables.claims()
    assert list(claims.verdict) == expected
    if locks is taught:  # the adapters decide nothing about models, but their correlation is given
        assert (claims.ours[3] < 0) == (size_of(1) < size_of(0))
