"""Checkpoints as people save them, on tiny random weights: adapters, gaps, offloading, and a model in memory."""

import importlib.util
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from numpy.testing import assert_allclose

from lockin_app.extras.guard.fitted import Guard
from lockin_measure import identity
from lockin_measure.params import ModelParams, Params
from lockin_utils import LockinError, load_guard, open_run

from .. import plain, tiny
from ..support import write_params
from .test_engine import IMAGES, QUERIES, after_edits, prompt_runs_on, some_edits
from .test_loading import load


@pytest.fixture
def base(tmp_path):
    tiny.save_llava(tmp_path / "base")
    return tmp_path / "base"


def adapted(base, targets=("q_proj", "down_proj", "lm_head")):
    model = transformers.AutoModelForImageTextToText.from_pretrained(base)
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=list(targets), init_lora_weights=False))


def logits(engine):
    return prompt_runs_on(engine)[1].reading.logits


def rewrite(path, change):
    safetensors.torch.save_file(change(safetensors.torch.load_file(path)), path, {"format": "pt"})


@pytest.mark.parametrize("route", ["name", "adapter", "beside"])
def test_an_adapter_is_applied_and_keyed(base, tmp_path, route):
    model, folder = adapted(base), tmp_path / "adapter"
    if route == "beside":
        shutil.copytree(base, folder)
    model.save_pretrained(folder, save_embedding_layers=False)
    settings = {"name": str(base), "adapter": str(folder)} if route == "adapter" else {"name": str(folder)}
    engine, _ = load(settings["name"], adapter=settings.get("adapter"))
    [primed] = prompt_runs_on(engine, QUERIES[1:2])
    expected, _ = plain.forward(model.merge_and_unload(), engine.prompter.inputs(IMAGES[0], primed.prompt.text))
    assert_allclose(primed.reading.logits, expected[0, primed.prompt.axis_tokens], atol=1e-4)
    assert np.abs(primed.reading.logits - logits(load(base)[0])).max() > 0.01

    before = identity.model_identity(ModelParams(**settings))
    rewrite(folder / "adapter_model.safetensors", lambda weights: {key: 2 * value for key, value in weights.items()})
    assert identity.model_identity(ModelParams(**settings)) != before


def test_an_adapter_with_a_bias_of_its_own_is_applied(base, tmp_path):
    model = transformers.AutoModelForImageTextToText.from_pretrained(base)
    config = peft.LoraConfig(r=2, target_modules=["down_proj"], lora_bias=True, init_lora_weights=False)
    with pytest.warns(match="lora_bias"):
        model = peft.get_peft_model(model, config)
        model.save_pretrained(tmp_path / "adapter")
        engine, _ = load(tmp_path / "adapter")
    prompt_run = prompt_runs_on(engine)[1]
    expected, _ = plain.forward(model.get_base_model(), engine.prompter.inputs(IMAGES[0], prompt_run.prompt.text))
    assert_allclose(prompt_run.reading.logits, expected[0, prompt_run.prompt.axis_tokens], atol=1e-4)


@pytest.mark.quantised
@pytest.mark.parametrize("method", ["torchao", "int8", "nf4"])
def test_a_quantised_checkpoint_runs_on_a_cpu_with_no_setting(base, tmp_path, method):
    if method == "torchao":
        from torchao.quantization import Int8WeightOnlyConfig

        config, dtype = transformers.TorchAoConfig(Int8WeightOnlyConfig(version=2)), torch.float32
    else:
        bits = {"load_in_8bit": True} if method == "int8" else {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
        # With AVX-512, four bits are packed by 64 columns, which these tiny layers do not have.
        bits["llm_int8_skip_modules"] = ["model.vision_tower", "model.multi_modal_projector", "down_proj", "lm_head"]
        config, dtype = transformers.BitsAndBytesConfig(**bits, bnb_4bit_compute_dtype="bfloat16"), torch.bfloat16
    model = transformers.AutoModelForImageTextToText.from_pretrained(base, quantization_config=config, dtype=dtype)
    folder = shutil.copytree(base, tmp_path / "quantised")
    model.save_pretrained(folder)
    engine, model_info = load(folder)
    assert model_info["dtype"] == str(dtype).removeprefix("torch.")
    assert_allclose(logits(engine), logits(load(base)[0]), atol=0.1 if method != "nf4" else 1)


def test_an_adapter_is_refused_without_peft_or_with_a_gap(base, tmp_path, monkeypatch):
    adapted(base, ["q_proj"]).save_pretrained(tmp_path / "adapter")
    rewrite(tmp_path / "adapter/adapter_model.safetensors", lambda weights: dict(list(weights.items())[1:]))
    with pytest.raises(LockinError, match=r"missing weights.*lora_A"):
        load(tmp_path / "adapter")
    shutil.copytree(tmp_path / "adapter", base, dirs_exist_ok=True)
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: name != "peft" and find_spec(name, *more))
    with pytest.raises(LockinError, match="pip install peft"):
        load(base)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("q_proj.", "q_proj.base_layer.", "q_proj.weight.*saved unmerged"), ("up_proj", "upper", "up_proj.weight.*upper")],
)
def test_missing_weights_are_named(base, old, new, message):
    rewrite(
        base / "model.safetensors", lambda weights: {key.replace(old, new): value for key, value in weights.items()}
    )
    with pytest.raises(LockinError, match=f"missing weights.*{message}"):
        load(base)


@pytest.mark.parametrize("settings", [{"quant_method": "exl9"}, {"bits": 4, "group_size": 64}])
def test_an_unknown_quantisation_is_named(base, settings):
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    with pytest.raises(LockinError, match=r"quantised with .*(exl9|group_size)"):
        load(base)


@pytest.mark.parametrize("embeddings", ["cpu", "disk"])
def test_an_offloaded_head_and_norm_give_the_same_results(base, embeddings):
    places = {"model.vision_tower": "cpu", "model.multi_modal_projector": "cpu", "model.image_newline": "cpu"}
    places |= {f"model.language_model.layers.{layer}": "cpu" if layer < 2 else "disk" for layer in range(4)}
    places |= {"model.language_model.rotary_emb": "cpu", "model.language_model.embed_tokens": embeddings}
    places |= {"model.language_model.norm": "disk", "lm_head": "disk"}
    offloaded, whole = load(base, device_map=places)[0], load(base)[0]
    assert offloaded.model.lm_head.weight.is_meta
    results = []
    for engine in (offloaded, whole):
        primed = prompt_runs_on(engine)[1]
        edited = [reading.logits for reading in after_edits(primed, some_edits())]
        results.append(np.concatenate([np.ravel(edited), engine.head.answer_axes(primed.prompt.axis_tokens)[0]]))
    assert_allclose(*results, atol=1e-5)


def test_a_fingerprint_sees_one_byte_of_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(identity, "REMEMBER_ABOVE", 1000)
    content = bytearray(20_000_000)
    (tmp_path / "model.safetensors").write_bytes(content)
    sampled, whole = identity.sampled_fingerprint(tmp_path), identity.fingerprint(tmp_path)
    assert identity.fingerprint(tmp_path) == whole
    content[5000] = 1
    (tmp_path / "model.safetensors").write_bytes(content)
    assert identity.sampled_fingerprint(tmp_path) == sampled
    assert identity.fingerprint(tmp_path) != whole


def test_a_model_in_memory_is_used_and_keyed_by_its_weights(base, tmp_path):
    params = write_params(tmp_path, model={"name": "../base"}, cohorts={"behavior": 4, "geometry": 0})
    model = transformers.AutoModelForImageTextToText.from_pretrained(base).train()
    margins = open_run(params).trials.margin
    assert_allclose(open_run(params, model=model).trials.margin, margins, atol=1e-5)
    assert model.training and all(weight.requires_grad for weight in model.parameters())
    with torch.no_grad():
        model.lm_head.weight *= 2
    assert_allclose(open_run(params, model=model).trials.margin, 2 * margins, atol=1e-4)


@pytest.fixture
def guard_file(base, tmp_path):
    """A guard of random readouts, whose file asks for what only a caller may."""
    params = Params(model=ModelParams(name=str(base)))
    weights, path = np.random.default_rng(0).normal(size=(64, 2, 2)), tmp_path / "guard.safetensors"
    Guard(params, identity.model_identity(params.model), (3,), weights, np.zeros((2, 2)), np.zeros(2), 0.5).save(path)
    about = json.loads(safetensors.safe_open(path, "np").metadata()["guard"])
    about["params"]["model"] |= {"trust_remote_code": True, "device_map": "cuda:7"}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"guard": json.dumps(about)})
    return path


def test_a_guards_file_decides_neither_remote_code_nor_the_device(guard_file):
    model = load_guard(guard_file, device="cpu").params.model
    assert (model.trust_remote_code, model.device_map, model.device) == (False, None, "cpu")
    assert load_guard(guard_file, trust_remote_code=True).params.model.trust_remote_code


def test_a_guard_gives_the_same_scores_from_four_threads(guard_file):
    guard, notes = load_guard(guard_file), ["Save " * count for count in range(40)]

    def score(note):
        return guard.check(IMAGES[0], note, guard.question("Save")).score

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(score, notes))
    assert together == list(map(score, notes))
    assert len(set(together)) == len(notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", "b"], 'Where is the "Save" button in the screenshot?'), "`note` must be one string, not list"),
        (("", 'Click the "Save" button.', "It is at the"), "cannot judge a click"),
        (("", "What is this?", "It is"), "not about to name a place"),
    ],
)
def test_a_guard_refuses_what_it_cannot_judge(guard_file, arguments, message):
    with pytest.raises(LockinError, match=message):
        load_guard(guard_file).check(IMAGES[0], *arguments)
