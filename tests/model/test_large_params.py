"""Each large params file with its model's real processor class, on tiny random weights. These need torchvision."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import transformers
from PIL import Image

from lockin_kit.clicks import resize_of, resized
from lockin_measure.model.engine import Engine
from lockin_measure.model.prompts import Prompter
from lockin_measure.model.self_check import self_check
from lockin_measure.params import load_params
from lockin_utils import open_run

from .. import tiny
from ..support import ROOT
from .test_engine import QUERIES
from .test_loading import TORCHVISION

FULL_HD = Image.fromarray(np.random.default_rng(0).integers(256, size=(1080, 1920, 3), dtype=np.uint8))
# params file: its family, its image processor's class, and its real patch size
PATCHED = {
    "qwen3-vl-8b": ("qwen3_vl", "Qwen2VLImageProcessor", 16),
    "marks-qwen3-vl-8b": ("qwen3_vl", "Qwen2VLImageProcessor", 16),
    "paper-qwen3-vl-8b": ("qwen3_vl", "Qwen2VLImageProcessor", 16),
    "paper-holo2-8b": ("qwen3_vl", "Qwen2VLImageProcessor", 16),
    "glm-4.6v-flash": ("glm4v", "Glm46VImageProcessor", 14),
    "llava-onevision-1.5-8b": ("llava_onevision1_5", "Qwen2VLImageProcessor", 14),
}
TILED = ("internvl3.5-8b", "paper-internvl3.5-8b")
CLICKING = [
    f"clicks-{agent}-{data}" for agent in ("qwen3-vl-8b", "ui-tars-1.5-7b") for data in ("pages", "screenspot-pro")
]


def test_every_large_params_file_is_tested_here():
    large = {path.stem for path in ROOT.glob("params/*.yaml") if "SmolVLM" not in load_params(path).model.name}
    assert large == {*PATCHED, *CLICKING, *TILED, "marks-endpoint"}


def test_make_paper_asks_for_the_dataset_and_then_runs_and_compares_on_the_same_items(tmp_path):
    def make_paper():
        return subprocess.run(
            ["make", "-n", "-f", ROOT / "Makefile", "paper"], cwd=tmp_path, capture_output=True, text=True
        )

    assert "Download ScreenSpot-Pro first" in make_paper().stderr
    home = tmp_path / "data/ScreenSpot-Pro"
    for part in ("annotations", "images"):
        (home / part).mkdir(parents=True)
    records = []
    for number in range(80):
        Image.new("RGB", (64, 36), (number, 0, 0)).save(home / f"images/{number}.png")
        x, y = 4 + 32 * (number % 2), 2 + 18 * (number // 2 % 2)
        box = {"bbox": [x, y, x + 20, y + 10], "img_size": [64, 36]}
        records.append({"img_filename": f"{number}.png", "instruction": f"open file {number}", **box})
    (home / "annotations/editor.json").write_text(json.dumps(records))

    names = re.search(r"lockin compare (.*) --out", make_paper().stdout)[1].replace("outputs/", "").split()
    assert set(names) == {path.stem for path in ROOT.glob("params/paper-*.yaml")}
    shutil.copytree(ROOT / "params", tmp_path / "params")
    runs = [open_run(tmp_path / f"params/{name}.yaml") for name in names]
    assert {(run.params.analysis.rank, len(run.items)) for run in runs} == {(32, 80)}
    assert all(run.design.equals(runs[0].design) for run in runs)


@pytest.mark.parametrize("name", CLICKING)
def test_a_clicking_agent_sees_full_hd_in_the_frame_that_is_assumed(name):
    params, patch = load_params(ROOT / f"params/{name}.yaml"), 16 if "qwen3" in name else 14
    processor = transformers.Qwen2VLImageProcessorPil(patch_size=patch)
    [[_, rows, columns]] = processor(FULL_HD, **params.model.processor).image_grid_thw
    rule = resize_of(params.model.processor, resize_of(vars(processor), params.agent.resize))
    assert resized(FULL_HD.size, rule) == (columns * patch, rows * patch) >= FULL_HD.size


@pytest.mark.parametrize("name", PATCHED)
def test_full_hd_is_not_shrunk(name):
    _, kind, patch = PATCHED[name]
    processor = getattr(transformers, kind if TORCHVISION else f"{kind}Pil")(patch_size=patch)
    [[_, rows, columns]] = processor(
        FULL_HD, **load_params(ROOT / f"params/{name}.yaml").model.processor
    ).image_grid_thw
    assert 1920 <= columns * patch < 1920 + 2 * patch
    assert 1080 <= rows * patch < 1080 + 2 * patch


def real_processor(name):
    tokenizer = tiny.tokenizer()
    tokenizer.image_token, tokenizer.video_token = tiny.MARKERS[tiny.IMAGE], tiny.MARKERS[tiny.VIDEO]
    shared = {"tokenizer": tokenizer, "chat_template": tiny.TEMPLATE}
    if name in TILED:
        for role, index in {"start_image": tiny.START, "end_image": tiny.END, "context_image": tiny.IMAGE}.items():
            setattr(tokenizer, f"{role}_token", tiny.MARKERS[index])
            setattr(tokenizer, f"{role}_token_id", index)
        images = transformers.GotOcr2ImageProcessor(size={"height": 16, "width": 16})
        videos = transformers.InternVLVideoProcessor()
        return transformers.InternVLProcessor(images, video_processor=videos, image_seq_length=4, **shared)
    family, kind, patch = PATCHED[name]
    classes = {"qwen3_vl": ("Qwen3VL", "Qwen3VL"), "glm4v": ("Glm46V", "Glm46V")}
    own, videos = classes.get(family, ("Exaone4_5_", "Qwen2VL"))
    frames = 1 if name.startswith("llava") else 2
    images = getattr(transformers, kind)(patch_size=patch, temporal_patch_size=frames)
    videos = getattr(transformers, f"{videos}VideoProcessor")()
    return getattr(transformers, f"{own}Processor")(images, video_processor=videos, **shared)


@pytest.mark.skipif(not TORCHVISION, reason="these processors need torchvision; environment.yml has it")
@pytest.mark.parametrize("name", [*PATCHED, *TILED])
def test_the_engine_equals_the_plain_forward_behind_the_real_processor(name):
    family, _, patch = PATCHED.get(name, ("internvl", "", 4))
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {family}")
    params = load_params(ROOT / f"params/{name}.yaml").model
    model = tiny.build(
        family, {"patch_size": patch, "image_size": 4 * patch} if "glm" in name else {"patch_size": patch}
    )
    engine = Engine(model, Prompter(real_processor(name), params), params)
    assert self_check(engine, FULL_HD, QUERIES) < 1e-3
    assert len(engine.prompt_runs(QUERIES, {"": FULL_HD})[0].prefix.ids) > (2000 if name in PATCHED else 4 * 8)
