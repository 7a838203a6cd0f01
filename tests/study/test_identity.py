"""Two models, or two datasets, are the same by their content. The models are tiny random-weight ones."""

import json
import shutil

import pandas as pd
import peft
import pytest
import safetensors.numpy
import torch
import transformers
from PIL import Image

from lockin_app.commands import cli
from lockin_app.extras.guard import fitting as guard_fit
from lockin_measure import recognition
from lockin_measure.jobs.measurements import FORBID
from lockin_measure.stimuli.images import open_image
from lockin_utils import LockinError, load_guard, open_run, remove_directions

from .. import tiny
from ..support import snapshot, write_dataset, write_params

BEHAVIOR_ALONE = {"cohorts": {"geometry": 0}}
SMALL = {"cohorts": {"behavior": 4, "geometry": 16}}
load = transformers.AutoModelForImageTextToText.from_pretrained


def dataset_in(folder, labels=("Save", "Open")):
    folder.mkdir(parents=True)
    write_dataset(folder, 6, labels)
    return f"../{folder.name}/set.csv"


@pytest.fixture
def shop(finished, no_figures, tmp_path):
    return finished(dataset=dataset_in(tmp_path / "shop"), **BEHAVIOR_ALONE)[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"dataset": "bank/set.csv"},
        {"dataset": {"path": "../shop/set.csv", "images": "../nowhere"}},
        {"model": {"name": "../models/planted/model"}},
        {"model": {"adapter": "./mistyped"}},
    ],
)
def test_what_the_user_names_must_exist(shop, tmp_path, capsys, changes):
    params = write_params(tmp_path, **{"dataset": "../shop/set.csv", **BEHAVIOR_ALONE, **changes})
    for command in ("run", "measure", "check"):
        assert cli.main([command, str(params)]) == 1
        assert "does not exist" in capsys.readouterr().err
    with pytest.raises(LockinError, match="does not exist"):
        open_run(shop, changes=changes)


def test_only_a_folder_falls_back_on_its_own_screenshots(shop, tmp_path):
    for path in tmp_path.glob("shop/*.png"):
        path.unlink()
    with pytest.raises(LockinError, match="no usable item"):
        open_run(tmp_path / "params/study.yaml")
    shutil.rmtree(tmp_path / "shop")
    with pytest.raises(LockinError, match="give the study's folder"):
        open_run(tmp_path / "params/study.yaml")
    for refresh in (False, True):
        assert open_run(shop, refresh=refresh).folder == shop


def test_a_dataset_is_known_by_its_content_by_every_route(shop, tmp_path):
    dataset_in(tmp_path / "bank", ("Pay", "Stop"))
    for source, path in ((shop, "../../bank/set.csv"), (tmp_path / "params/study.yaml", "../bank/set.csv")):
        assert set(open_run(source, changes={"dataset": path}).items.target) == {"Pay", "Stop"}
    (tmp_path / "shop/set.csv").rename(tmp_path / "shop/renamed.csv")
    assert open_run(write_params(tmp_path, dataset="../shop/renamed.csv", **BEHAVIOR_ALONE)).folder == shop


def test_a_folder_and_a_model_of_the_hub_with_its_name_are_two_models(planted, tmp_path):
    (tmp_path / "tuned/model").mkdir(parents=True)
    (tmp_path / "tuned/model/config.json").write_text("{}")
    tuned = planted(model={"name": "../tuned/model"}, **BEHAVIOR_ALONE)
    tuned.tables.save("trials", tuned.trials)
    published = planted({"prior": 0.0}, model={"name": "planted/model"}, **BEHAVIOR_ALONE)
    assert published.folder != tuned.folder
    assert not set(published.measurements.keys(published.design)) & set(tuned.measurements.keys(tuned.design))
    assert published.select("stale").margin.mean() > 0 > tuned.select("stale").margin.mean()


def test_nothing_is_measured_under_the_keys_of_a_checkpoint_that_has_changed_or_gone(planted, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    first = planted(model={"name": "../model"}, **BEHAVIOR_ALONE)
    margins, opened_before = first.trials.margin, open_run(first.folder)
    (tmp_path / "model/config.json").write_text("{ }")
    with pytest.raises(LockinError, match="has changed, or is not here"):
        opened_before.ask("It was {outdated}.")
    shutil.rmtree(tmp_path / "model")
    assert open_run(first.folder).trials.margin.equals(margins)
    with pytest.raises(LockinError, match="has changed, or is not here"):
        open_run(first.folder).ask("It was {outdated}.")


def adapted(base, seed):
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, target_modules=["down_proj"], init_lora_weights=False)
    return peft.get_peft_model(load(base), config)


def tuned(base):
    model = load(base)
    with torch.no_grad():
        weight = model.get_decoder().layers[1].mlp.up_proj.weight
        weight += 0.05 * weight.std() * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    return model


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("identity")
    tiny.save_llava(home / "base")
    adapted(home / "base", seed=1).save_pretrained(home / "adapter")
    return home


def handed_on(home, name, model, in_memory=None):
    """The file of directions and the guard of a study."""
    params = write_params(home, name, model=model, analysis={"subsample": 2, "edit_anyway": True}, **SMALL)
    run = open_run(params, model=in_memory)
    run.save_directions(run.folder / "directions.safetensors")
    guard_fit.fit_guard(run).save(run.folder / "guard.safetensors")
    return run.folder


def is_accepted(folder, model):
    outcomes = set()
    for use in (
        lambda: remove_directions(model, folder / "directions.safetensors", "mean"),
        lambda: load_guard(folder, model),
    ):
        try:
            outcomes.add(bool(use()))
        except LockinError as error:
            assert "mean nothing in" in str(error)
            outcomes.add(False)
    [outcome] = outcomes
    return outcome


def as_release_03_wrote_them(folder):
    """With no sample of the weights."""
    for name, key, forget in (
        ("directions", "model", lambda about: about.pop("pinned")),
        ("guard", "guard", lambda about: about["pinned"].pop("weights")),
    ):
        path = folder / f"{name}.safetensors"
        metadata = safetensors.safe_open(path, "np").metadata()
        forget(about := json.loads(metadata[key]))
        safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata | {key: json.dumps(about)})


@pytest.mark.parametrize("route", ["folder", "memory", "an earlier release"])
def test_the_studys_own_weights_are_accepted_and_no_others(home, route):
    base = home / "base"
    folder = handed_on(home, route, {"name": "../base"}, load(base) if route == "memory" else None)
    if route == "an earlier release":
        as_release_03_wrote_them(folder)
    elsewhere = shutil.copytree(base, home / f"copy for {route}")
    for own in (load(base), load(base, dtype=torch.bfloat16), load(base, dtype=torch.float16), load(elsewhere)):
        assert is_accepted(folder, own)
    for other in (tuned(base), adapted(base, seed=1), adapted(base, seed=1).merge_and_unload()):
        assert not is_accepted(folder, other)


@pytest.mark.parametrize("model", [{"name": "../adapter"}, {"name": "../base", "adapter": "../adapter"}], ids=len)
def test_an_adapter_is_known_by_its_weights_however_it_is_loaded(home, model):
    base, folder = home / "base", handed_on(home, f"adapter-{len(model)}", model)
    wrapped = peft.PeftModel.from_pretrained(load(base), home / "adapter")
    with wrapped.disable_adapter():
        assert not is_accepted(folder, wrapped)
    for own in (wrapped, load(home / "adapter"), adapted(base, seed=1).merge_and_unload()):
        assert is_accepted(folder, own)
    for other in (load(base), adapted(base, seed=2)):
        assert not is_accepted(folder, other)


def test_a_commit_that_is_not_on_this_machine_is_not_the_loaded_one(home, monkeypatch):
    monkeypatch.setattr(recognition, "sample_checkpoint", lambda *_: None)
    model, params = load(home / "base"), recognition.ModelParams(name="org/model")
    model.name_or_path = "org/model"
    with pytest.raises(LockinError, match="at revision abc123"):
        recognition.require_same_model(model, params, {"name": "org/model"}, {"revision": "abc123"}, "Not")


def test_directions_are_removed_however_the_model_is_called(home, monkeypatch):
    folder = handed_on(home, "called", {"name": "../adapter"})
    monkeypatch.setenv(FORBID, "1")
    trial = open_run(folder).select("stale").iloc[0]
    processor = transformers.AutoProcessor.from_pretrained(home / "base")
    inputs = processor(text=[trial.prompt], images=[open_image(folder / trial.image)], return_tensors="pt")
    model = adapted(home / "base", seed=1).eval()
    inner = model.get_base_model()
    unedited = model(**inputs).logits[0, -1]
    with remove_directions(model, folder / "directions.safetensors", "mean", strength=4):
        edited = [call(**inputs).logits[0, -1] for call in (inner, model, inner.forward)]  # the last as peft 0.19 does
        with pytest.raises(LockinError, match="a call of the whole model"):
            inner.model(**inputs)
    assert not torch.allclose(edited[0], unedited, atol=1e-3)
    assert all(torch.equal(own, edited[0]) for own in edited)
    assert torch.equal(model(**inputs).logits[0, -1], unedited)


def test_a_screenshot_in_two_scenes_joins_them_and_0_is_a_scene(planted, tmp_path):
    write_dataset(tmp_path, 8)
    table = pd.read_csv(tmp_path / "set.csv")
    scenes = [0, 0, 0.0, "0", 1, 2, 2, 2, "Home", "home", " HOME", "Home", None, None, None, None]
    records = [row | {"scene": scene} for row, scene in zip(table.to_dict("records"), scenes, strict=True)]
    (tmp_path / "set.json").write_text(json.dumps(records))
    run = planted(dataset="../set.json", **BEHAVIOR_ALONE)
    shade = run.items.image.map(lambda name: Image.open(run.folder / name).getpixel((0, 0))[0])
    assert sorted(map(sorted, shade.groupby(run.items.scene).unique())) == [[0, 1], [2, 3], [4, 5], [6], [7]]


def test_a_study_never_takes_items_from_a_dataset_that_has_changed(shop, tmp_path):
    write_dataset(tmp_path / "shop", 6, ("Pay", "Stop"))
    with pytest.raises(LockinError, match="has changed since"):
        open_run(shop, changes={"seed": 1})
    for path in (tmp_path / "shop").glob("*.png"):
        Image.new("RGB", (60, 40), (int(path.stem), 1, 1)).save(path)
    next((shop / "scenes/images").iterdir()).unlink()
    before = snapshot(shop)
    with pytest.raises(LockinError, match="has changed since"):
        open_run(shop)
    assert snapshot(shop) == before


def test_a_model_in_memory_that_is_trained_on_adds_nothing_to_its_earlier_study(home):
    model = load(home / "base")
    run = open_run(write_params(home, "trained on", model={"name": "../base"}, **SMALL), model=model)
    assert len(run.ask("It was {outdated}."))
    model.load_state_dict(tuned(home / "base").state_dict())
    with pytest.raises(LockinError, match="weights have changed"):
        run.ask("It used to be {outdated}.")
