"""Screenshots in batches, on tiny random-weight models: the same results, from fewer calls and fewer copies."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import ImageOps

from benchmarks import gpu
from lockin_app.planning import phases
from lockin_measure.jobs import local_backend
from lockin_measure.model.batches import EDITED_RUN
from lockin_measure.model.forward import Pass
from lockin_measure.model.kv_cache import Memory, cheapest_blocks
from lockin_measure.model.prompt_runs import read
from lockin_measure.model.vision import Vision
from lockin_utils import LockinError, open_run
from lockin_utils.study import plan
from lockin_utils.study.arms import MODES
from lockin_utils.study.interventions import Experiment, edit_jobs, intervene

from .. import tiny
from ..model.test_answers import AFTER
from ..model.test_engine import IMAGES, QUERIES, after_edits, make_engine, prompt_runs_on, some_edits
from ..support import write_params

SCREENSHOTS = [IMAGES[0], ImageOps.flip(IMAGES[0]), IMAGES[0].resize((256, 256)), ImageOps.mirror(IMAGES[0])]


class Copies(torch.overrides.TorchFunctionMode):
    """Counts the calls that would bring floating-point results from a GPU to the host."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_a_copy = function.__name__ in ("cpu", "item", "tolist", "__float__", "__array__")
        self.count += is_a_copy and args[0].is_floating_point()
        return function(*args, **(kwargs or {}))


def as_on_a_gpu(engine):
    engine.decoder.most_in_a_pass = engine.decoder.budget
    return engine


def on_every_screenshot(engine, queries):
    screenshots = {str(number): image for number, image in enumerate(SCREENSHOTS)}
    named = [replace(query, image=name) for name in screenshots for query in queries]
    return engine.prompt_runs(named, screenshots | {"old": IMAGES[1]})


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_screenshots_that_are_seen_and_read_together_give_what_each_does_alone(family):
    engine, alone = as_on_a_gpu(make_engine(family)), make_engine(family)
    calls = []
    engine.model.base_model.register_forward_pre_hook(lambda *_: calls.append(1))
    together = on_every_screenshot(engine, QUERIES)
    each = [prompt_run for image in SCREENSHOTS for prompt_run in prompt_runs_on(alone, image=image)]
    assert_allclose([one.vectors for one in read(together)], [one.reading.vectors for one in each], atol=1e-4)
    assert len(calls) <= 2 * 2  # an encoding and a prefill for each shape
    edits = [some_edits()[1 + index % 3 :] for index in range(len(each))]
    at_once, in_turn = (
        [prompt_run.edited((edit,)) for prompt_run, own in zip(prompt_runs, edits, strict=True) for edit in own]
        for prompt_runs in (together, each)
    )
    for found, expected in zip(read(at_once), in_turn, strict=True):
        assert_allclose(found.logits, expected.reading.logits, atol=1e-4)
        assert_allclose(found.vectors, expected.reading.vectors, atol=1e-4)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_a_batch_is_copied_to_the_host_once(family):
    prompt_runs = on_every_screenshot(as_on_a_gpu(make_engine(family)), QUERIES)
    with Copies() as reading:
        read(prompt_runs)
    with Copies() as editing:
        read([prompt_run.edited((edit,), entry=1) for prompt_run in prompt_runs for edit in some_edits()])
    expected = (
        (1, 1) if prompt_runs[0]._tree.is_packed else (len(SCREENSHOTS), len(prompt_runs))
    )  # a sliding cache is of one prompt
    assert (reading.count, editing.count) == expected


def test_clicks_are_copied_once_for_each_token_however_many_screenshots_there_are():
    prompt_runs = on_every_screenshot(as_on_a_gpu(make_engine()), AFTER)
    with Copies() as copies:
        replies = {reading.reply for reading in read(prompt_runs)}
    assert len(replies) > 1
    assert 2 <= copies.count <= AFTER[0].longest_reply + 1


def test_a_lower_budget_holds_no_more_keys_and_edits_hold_none():
    held = []
    for budget in (4096, 5):
        prompt_runs = prompt_runs_on(make_engine(budget=budget))
        read(prompt_runs)
        after_edits(prompt_runs[0], some_edits())
        held.append(prompt_runs[0]._tree.memory.used)
    prefixes = {
        tuple(prompt_run.prompt.ids[: end + 1])
        for prompt_run in prompt_runs
        for end in range(len(prompt_run.prompt.ids))
    }
    assert held == [len(prompt_runs[0].prefix.ids) + len(prefixes)] * 2


def test_attention_leaves_out_the_keys_that_no_token_of_a_block_sees():
    branches = np.kron(np.eye(16, dtype=bool), np.tri(32, dtype=bool))
    visible = np.pad(branches, ((0, 0), (1, 0)), constant_values=True)
    blocks = cheapest_blocks(visible, np.array([80] + [1] * 512))
    assert blocks.visible.sum() == branches.sum() + 80 * 512
    assert blocks.visible.size < 512 * (80 + 512) / 3


def test_no_screenshot_is_encoded_twice_in_a_study_or_for_another_rank(tmp_path, monkeypatch):
    tiny.save_llava(tmp_path / "model")
    params = write_params(tmp_path, model={"name": "../model"}, analysis={"edit_anyway": True})
    encode, batches = Vision._encode, []
    monkeypatch.setattr(Vision, "_encode", lambda eyes, batch: batches.append(batch) or encode(eyes, batch))
    assert phases.measure(run := open_run(params))
    assert sum(map(len, batches)) == run.items.image.nunique() + 1  # and the blank one
    assert max(map(len, batches)) > 1
    batches.clear()
    other = open_run(params, changes={"analysis": {"rank": 2}})
    stale, reference = (other.select(name, "geometry") for name in ("stale", "irrelevant"))
    intervene(other, Experiment(stale, reference, plan.arms(other, ["prior_directions"])))
    assert len(batches) == 1  # the self-check's, which trusts no file


def test_the_edits_of_several_screenshots_share_their_replays_and_give_what_each_does_alone(tmp_path, monkeypatch):
    tiny.save_llava(tmp_path / "model")
    params = write_params(tmp_path, model={"name": "../model"}, cohorts={"behavior": 4, "geometry": 20})
    finish, screens = Pass.finish, []

    def counted(forward, head):
        screens.append(len({node.prefix for node in forward.nodes if node.original}))
        return finish(forward, head)

    monkeypatch.setattr(Pass, "finish", counted)
    tables = []
    for is_alone in (True, False):
        run = open_run(params, tmp_path / str(is_alone))
        arms = plan.arms(run, plan.PAPER_ARMS, MODES)
        experiment = Experiment(run.select("stale"), run.select("irrelevant"), arms, kl=True)
        for job in edit_jobs(run, experiment) if is_alone else ():
            run.measurements.measure([job])
        tables.append(intervene(run, experiment)[["margin", "kl"]])
        assert (max(screens) == 1) == is_alone
    assert_allclose(*tables, atol=1e-3)
    assert tables[0].margin.std() > 0.1


def test_a_batchs_edits_count_toward_the_budget(tmp_path, monkeypatch):
    tiny.save_llava(tmp_path / "model")
    budget = 2048
    model = {"name": "../model", "token_budget": budget}
    run = open_run(write_params(tmp_path, model=model, cohorts={"behavior": 4, "geometry": 40}))
    stale, irrelevant = run.select("stale"), run.select("irrelevant")
    [whole_state] = plan.arms(run, ["whole_state"])
    arms = [replace(whole_state, strength=step / 10) for step in range(100)]
    results, batches = local_backend._results, []
    monkeypatch.setattr(local_backend, "_results", lambda prompts: batches.append(list(prompts)) or results(prompts))
    run.measurements.measure(edit_jobs(run, Experiment(stale, irrelevant, arms)))
    assert max(len({job.image for job in jobs}) for jobs in batches) > 1
    most_edits = max(sum(job.edits for job in jobs) for jobs in batches)
    assert most_edits * EDITED_RUN < budget


def test_screens_that_do_not_fit_together_are_run_in_smaller_groups(tmp_path, monkeypatch):
    tiny.save_llava(tmp_path / "model")
    params = write_params(tmp_path, model={"name": "../model"}, cohorts={"behavior": 4, "geometry": 20})
    expected = open_run(params, tmp_path / "roomy").trials.margin
    add_screen, refused = Memory.take_prefixes, []

    def room_for_one(memory, *screen):
        if memory.used or screen[1] > 1:
            refused.append(screen)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return add_screen(memory, *screen)

    monkeypatch.setattr(Memory, "take_prefixes", room_for_one)
    assert_allclose(open_run(params).trials.margin, expected, atol=1e-4)
    assert refused
    halved = open_run(params, tmp_path / "half", changes={"model": {"dtype": "bfloat16"}})
    with pytest.raises(LockinError, match="In bfloat16, smaller batches would round differently"):
        _ = halved.trials
    lowered = open_run(params, tmp_path / "half", changes={"model": {"dtype": "bfloat16", "token_budget": 64}})
    assert lowered.measurements.local.model._engine.decoder.budget == 4096


def test_the_gpu_benchmark_runs_on_a_tiny_shape():
    study = {"cohorts": {"behavior": 4, "geometry": 16}}
    results = gpu.measure(gpu.Shape({}, {}, (4, 6), study), "cpu")
    assert results["screenshots"] == 5
    assert results["items"] == {"all": 20, "edited": 10}
    assert results["prompts_and_edits"] > 4 * 10 + 16 * 3 + 10 * 2 * len(plan.PAPER_ARMS)
    assert {"qwen3_vl", "gemma3"} <= results["bfloat16_gaps"].keys()
    assert all(0 < gap < 0.5 for gap in results["bfloat16_gaps"].values())
