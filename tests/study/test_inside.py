"""The lens, attention and exported directions, against plain transformers on tiny random-weight models."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from numpy.testing import assert_allclose

from lockin_measure.jobs.measurements import FORBID
from lockin_measure.model.generation import removing
from lockin_measure.model.prompt_runs import feed
from lockin_measure.model.prompts import Query
from lockin_measure.stimuli.images import open_image
from lockin_utils import Edit, LockinError, attention, lens, load_directions, open_run, remove_directions
from lockin_utils.study.attention import by_span

from .. import tiny
from ..model.test_answers import plain_inputs
from ..model.test_engine import make_engine, prompt_runs_on
from ..model.test_tracing import BASIS, VECTORS, after_a_step, noted, traced
from ..support import write_params


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("inside")
    tiny.save_llava(home / "model")
    return open_run(write_params(home, model={"name": "../model"}, cohorts={"behavior": 8, "geometry": 16}))


@pytest.fixture(scope="module")
def model(run):
    return transformers.AutoModelForImageTextToText.from_pretrained(run.params.model.name, attn_implementation="eager")


def inputs_of(run, trial):
    processor = transformers.AutoProcessor.from_pretrained(run.params.model.name)
    [row] = trial.itertuples()
    return processor(text=[row.prompt], images=[open_image(run.folder / row.image)], return_tensors="pt")


def test_the_lens_is_the_final_norm_and_the_head_and_is_stored(run, model, monkeypatch):
    vectors = np.concatenate([run.basis()[-1, :2], run.states("stale")[:1, -1]])
    with torch.no_grad():
        expected = model.lm_head(model.get_decoder().norm(torch.tensor(vectors).float())).topk(4)
    found = lens(run, torch.tensor(vectors), top=4)
    assert found.id.tolist() == expected.indices.flatten().tolist()
    assert_allclose(found.logit, expected.values.flatten(), atol=1e-4)
    assert found.token.tolist() == [tiny.tokenizer().decode([token]) for token in found.id]

    monkeypatch.setenv(FORBID, "1")
    assert lens(open_run(run.folder), vectors[0] * (1 + 1e-12), top=4).equals(found.head(4))
    with pytest.raises(LockinError, match=r"\[64\] or \[n, 64\]"):
        lens(run, run.basis())


def test_the_lens_on_a_last_state_gives_the_trials_own_logits(run):
    trial = run.select("stale").head(1)
    logits = lens(run, run.states(trial)[0, -1], top=300).set_index("token").logit
    assert_allclose([logits["top"], logits["bottom"]], trial[["logit_top", "logit_bottom"]].iloc[0], atol=5e-3)


@pytest.mark.parametrize("side", [noted("top"), after_a_step("1 2 3")], ids=["note", "history"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_attention_equals_the_models_own(family, side):
    engine = make_engine(family, attn_implementation="eager")
    prompt_run, _ = traced(engine, side, noted("bottom"))
    fed = engine.prompter.tokenizer.encode("(35,", add_special_tokens=False) if side[0].answers else ()
    expected = []
    for layer in (1, 3):
        engine.decoder.layers[layer].self_attn.register_forward_hook(lambda *call: expected.append(call[2][1]))
    with torch.no_grad():
        engine.model(**plain_inputs(engine, side[0], fed))
    last_token = torch.stack(expected)[:, 0, :, -1]
    heads = [(layer, head) for layer in (1, 3) for head in range(4)]
    assert_allclose(prompt_run.watching(heads).attention(heads), last_token.flatten(0, 1), atol=1e-5)


def test_a_runs_attention_has_each_token_once_and_is_stored(run, model, monkeypatch):
    trials, heads = run.select("stale").head(2), [(3, 1), (1, 0)]
    looks = attention(run, trials, heads)
    with torch.no_grad():
        expected = model(**inputs_of(run, trials.tail(1)), output_attentions=True).attentions
    own = looks[looks.item == trials.item[1]]
    assert_allclose(own.weight, torch.cat([expected[layer][0, head, -1] for layer, head in heads]), atol=1e-5)
    assert own.query("layer == 3 and span == 'place'").token.tolist()[1:] == ["the", trials.outdated[1]]

    spans = by_span(looks)
    assert_allclose(spans.filter(regex="^on_").sum(axis=1), 1, atol=1e-5)
    assert spans.top_weight.tolist() == looks.groupby(["item", "layer"], sort=False).weight.max().tolist()
    swept = run.trials.query("item == 'b000-1' and condition == 'stale'")
    assert_allclose(by_span(attention(run, swept, heads[:1])).filter(regex="^on_").sum(axis=1), [1] * 7, atol=1e-5)
    with pytest.raises(LockinError, match="heads of layer 1 are 0 to 3"):
        attention(run, trials, [(1, 9)])
    monkeypatch.setenv(FORBID, "1")
    assert attention(open_run(run.folder), trials, heads).equals(looks)


def test_directions_of_any_layer_are_the_top_singular_vectors(run):
    moved = np.subtract(*(run.states(run.select(name, "geometry"), [0]) for name in ("stale", "irrelevant")))
    [found], expected = run.basis(rank=2, layers=[0]), np.linalg.svd(moved[:, 0])[2][:2]
    assert_allclose(np.abs((found * expected).sum(axis=1)), 1, atol=1e-6)


def test_exported_directions_edit_generate_as_the_study_does(run, model, tmp_path):
    path = tmp_path / "directions.safetensors"
    run.save_directions(path, rank=2)
    assert_allclose(safetensors.numpy.load_file(path)["basis"], run.basis(rank=2), atol=1e-6)
    about = {name: json.loads(text) for name, text in safetensors.safe_open(path, "np").metadata().items()}
    assert (about["layers"], about["model"]["title"]) == (list(run.layers), "model")
    assert about["wording"]["reference"] == run.params.prompts.fillers
    assert str(tmp_path.parent) not in json.dumps(about)

    stale, reference = run.select("stale").head(1), run.select("irrelevant").head(1)
    options = tiny.tokenizer().convert_tokens_to_ids(["top", "bottom"])

    def logits():
        settings = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
        return model.generate(**inputs_of(run, stale), **settings).logits[0][0, options]

    directions = load_directions(path)
    live = Edit(run.layers, basis=directions.basis, strength=4)
    to_mean = Edit(run.layers, basis=directions.basis, reference=directions.mean_reference, strength=4)
    for given, edited in (
        (inputs_of(run, reference), run.edit(stale, [live], toward=reference)),
        ("mean", run.edit(stale, [to_mean])),
    ):
        with remove_directions(model, path, given, strength=4):
            assert_allclose(logits(), edited[["logit_top", "logit_bottom"]].iloc[0], atol=1e-4)
        assert abs(edited.margin_change.item()) > 1e-3
    assert_allclose(logits(), stale[["logit_top", "logit_bottom"]].iloc[0], atol=1e-4)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_token_that_generate_writes_is_edited_toward_the_reference(family):
    engine = make_engine(family)
    queries = [Query(text, longest_reply=5) for text in ("Save was in the top. Where is Save?", "Where is Save?")]
    own, other = prompt_runs_on(engine, queries)
    edited = own.edited((Edit([1, 2], basis=BASIS),), other)
    inputs, reference = (plain_inputs(engine, query, ()) for query in queries)
    settings = {"min_new_tokens": 4, "max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    with removing(engine.model, [1, 2], BASIS, reference, 1.0):
        found = engine.model.generate(**inputs, **settings)
    reply = tuple(found.sequences[0, -4:].tolist())
    feed([(edited, reply)])
    for end, logits in enumerate(found.logits):
        expected, unedited = (
            engine.head.logits_of(prompt_run.at(reply[:end]).final, range(300)) for prompt_run in (edited, own)
        )
        assert_allclose(logits[0], expected, atol=1e-4)
        assert np.abs(expected - unedited).max() > 1e-3


def test_directions_are_refused_where_they_would_be_wrong(run, model, tmp_path):
    path, inputs = tmp_path / "directions.safetensors", inputs_of(run, run.select("stale").head(1))
    path.write_text("mine")
    for call, reason in ((run.save_directions, "is not as lockin wrote it"), (load_directions, "holds no directions")):
        with pytest.raises(LockinError, match=reason):
            call(path)
    path.unlink()
    run.save_directions(path)
    with pytest.raises(LockinError, match="mean nothing in"):
        remove_directions(tiny.build("qwen3_vl"), path, "mean")
    with pytest.raises(LockinError, match="the processor's output"):
        remove_directions(model, path, VECTORS)
    unplain = {"one beam": {"num_beams": 2}, "use_cache": {"use_cache": False}}
    for reason, settings in (unplain | {"drafted": {"prompt_lookup_num_tokens": 3}}).items():
        with pytest.raises(LockinError, match=reason), remove_directions(model, path, inputs):
            model.generate(**inputs, max_new_tokens=9, **settings)
    assert not model._forward_pre_hooks
