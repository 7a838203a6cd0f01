"""The token budget bounds what is held, on a tiny random-weight model whose images take real numbers of tokens."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from lockin_measure.model import vision
from lockin_measure.model.batches import BESIDE_A_LARGE_PREFIX
from lockin_measure.model.kv_cache import Memory
from lockin_measure.model.tree import Tree
from lockin_utils import Edit, Model, open_run
from lockin_utils.study import plan
from lockin_utils.study.interventions import Experiment, intervene

from .. import tiny
from ..support import write_params

SMALL, LARGE = (256, 256), (2048, 2048)  # 2 and 128 tokens
PROMPTS = [f"{'Save ' * count}Where is Open?" for count in range(3)] + ["Open " * 60, "top " * 60]


def screens(*sizes):
    return [Image.new("RGB", size, (number, 9, 9)) for number, size in enumerate(sizes)]


@pytest.fixture
def watched(monkeypatch):
    """A model with a given budget. It notes the keys that each batch `held`, and each prefix that was `run`."""
    clear, take = Tree.clear, Memory.take_prefixes

    def make(budget):
        model = Model(tiny.build("qwen3_vl"), tiny.StandInProcessor("qwen3_vl"), token_budget=budget)
        held, run = [], []
        monkeypatch.setattr(Tree, "clear", lambda tree, **how: held.append(tree.memory.used) or clear(tree, **how))
        monkeypatch.setattr(Memory, "take_prefixes", lambda *given: run.append(given[2]) or take(*given))
        return model, held, run

    return make


@pytest.mark.parametrize("budget", [250, 700])
def test_no_batch_is_above_the_budget_and_no_prefix_is_run_twice(watched, budget):
    images = screens(SMALL, *[LARGE] * 4, SMALL)
    rows = [(image, prompt) for prompt in PROMPTS for image in images]
    expected = watched(10**5)[0].run(*map(list, zip(*rows, strict=True))).logits
    model, held, run = watched(budget)
    assert_allclose(model.run(*map(list, zip(*rows, strict=True))).logits, expected, atol=1e-4)
    assert budget / 2 < max(held) <= budget
    assert sum(run) == len(images)


def test_a_screenshot_above_the_budget_goes_alone_and_is_run_once(watched):
    model, held, run = watched(100)
    model.run(*screens(LARGE), [f"{word} " * 200 for word in ("top", "left", "Save", "Open", "A")])
    assert 128 < max(held) <= 132 + BESIDE_A_LARGE_PREFIX
    assert sum(run) == 1 < len(held)


def test_features_are_kept_by_their_size(watched, monkeypatch):
    model, _, _ = watched(200)
    one = 128 * 64 * 4 * 3  # bytes: tokens, width and float32, for the first layer and two more
    monkeypatch.setattr(vision, "SPARE_FEATURES", 1.5 * one)
    model.run(screens(*[LARGE] * 5), "Save")
    assert sum(map(vision.bytes_of, model._engine.vision._recent.values())) == 2 * one  # the last, and one to spare


def test_a_finished_batch_is_freed_with_no_help_from_the_garbage_collector(tmp_path, monkeypatch):
    tiny.save_llava(tmp_path / "model")
    model = {"name": "../model", "token_budget": 400}
    run = open_run(write_params(tmp_path, model=model, cohorts={"behavior": 4, "geometry": 16}))
    stale, reference = run.select("stale"), run.select("irrelevant")
    prefixes, alive, make = [], [], vision.Vision._prefix

    def noting(*given):
        alive.append(sum(prefix() is not None for prefix in prefixes))
        prefixes.append(weakref.ref(prefix := make(*given)))
        return prefix

    monkeypatch.setattr(vision.Vision, "_prefix", noting)
    gc.disable()
    try:
        intervene(run, Experiment(stale, reference, plan.arms(run, plan.PAPER_ARMS * 3)))
        run.edit(stale, [Edit([1], np.ones((1, 64)))] * len(stale))
    finally:
        gc.enable()
    assert len(prefixes) >= 10
    assert max(alive[:5]) == 0
    assert all(prefix() is None for prefix in prefixes)
