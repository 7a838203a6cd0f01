"""SmolVLM-256M itself: the committed numbers against plain transformers, and all that needs real weights."""

import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import transformers
import yaml
from PIL import Image

from lockin_app.extras.guard.fitting import read_out
from lockin_utils import Edit, Inspector, LockinError, load_guard, open_run
from lockin_utils.study import plan

from . import plain
from .support import LOCKIN, MEASURED, ROOT, copy_of, lockin, run_notebook

FOLDER = ROOT / "outputs" / MEASURED
DRAWN = ROOT / "outputs/smolvlm-256m"  # whose guard works
MODEL = json.loads((FOLDER / "manifest.json").read_text())["params"]["model"]


@pytest.fixture(scope="module")
def loaded():
    source = {"pretrained_model_name_or_path": MODEL["name"], "revision": MODEL["revision"]}
    model = transformers.AutoModelForImageTextToText.from_pretrained(**source, dtype="float32")
    return model, transformers.AutoProcessor.from_pretrained(**source)


@pytest.fixture(scope="module")
def margin(loaded):
    """A stored trial's margin, from its image and prompt, through transformers alone."""
    model, processor = loaded
    open_run(FOLDER)  # which copies the screenshots that git does not keep

    def measure(trial, edit):
        image = Image.open(FOLDER / trial.image).convert("RGB")
        inputs = processor(text=trial.prompt, images=[image], return_tensors="pt", **MODEL["processor"])
        [right], [wrong] = (processor.tokenizer.encode(f" {word}") for word in (trial.correct, trial.outdated))
        logits, _ = plain.forward(model, inputs, plain.applying(edit))
        return logits[0, right] - logits[0, wrong]

    return measure


def test_committed_trials_match_plain_transformers(margin):
    for _, trial in pd.read_csv(FOLDER / "tables/trials.csv").sample(2, random_state=0).iterrows():
        assert margin(trial, Edit()) == pytest.approx(trial.margin, abs=1e-3)


@pytest.mark.parametrize("mode", ["recorded", "live"])
def test_committed_edits_match_plain_transformers(margin, mode):
    run = open_run(FOLDER)  # for the stored states only
    stale, (z, z_ref) = run.select("stale"), (run.states(name) for name in ("stale", "irrelevant"))
    stored = run.tables["edits"].query(f"arm == 'prior_directions' and mode == '{mode}'").iloc[-1]
    row = stale.index[stale.item == stored["item"]][0]
    trial, train = stale.loc[row], (stale.cohort == "geometry") & (stale.fold != stale.fold[row])
    basis = np.linalg.svd((z - z_ref)[train].swapaxes(0, 1), full_matrices=False).Vh[:, :16]
    recorded = Edit(run.layers, np.einsum("lkd,lke,le->ld", basis, basis, (z - z_ref)[row]))
    edit = recorded if mode == "recorded" else Edit(run.layers, basis=basis, reference=z_ref[row])
    calibration = trial.margin_calibrated - trial.margin
    assert margin(trial, edit) + calibration == pytest.approx(stored.margin, abs=1e-3)


@pytest.mark.slow
def test_the_saved_guard_gives_the_notebooks_decisions():
    run, guard = open_run(FOLDER), load_guard(FOLDER, model=MODEL["name"])
    for condition, pick in (("stale", "idxmax"), ("valid", "idxmin")):
        trials = read_out(run, plan.family(run, "own", condition))
        trial = trials.loc[trials.score.agg(pick)]
        decision = guard.check(FOLDER / trial.image, trial.note, guard.question(trial.target))
        assert decision.score == pytest.approx(trial.score, abs=0.01)
        assert (decision.flagged, decision.answer) == (condition == "stale", trial.correct)
        assert decision.unguarded == trial.predicted_calibrated
    with pytest.raises(LockinError, match="Word yours alike"):
        guard.check(FOLDER / trial.image, "", "What is this?")
    with pytest.raises(LockinError, match="Could not read"):
        guard.check(FOLDER / "absent.png", "", guard.question("Save"))
    with pytest.raises(LockinError, match="one string, not list"):
        guard.check(FOLDER / trial.image, [trial.note], guard.question("Save"))
    with pytest.raises(LockinError, match="cannot judge a click"):
        guard.check(FOLDER / trial.image, "", "Click the Save button.", prefill="click(")

    def score(note):
        return guard.check(FOLDER / trial.image, note, guard.question(trial.target)).score

    notes = [trial.note, "", "It was at the top."]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(score, notes))
    assert together[0] == pytest.approx(trial.score, abs=0.01)
    assert together[1] == pytest.approx(score(""), abs=1e-5)


def test_a_guard_uses_a_loaded_model_and_encodes_a_screenshot_once(loaded):
    model, processor = loaded
    guard = load_guard(DRAWN, model, processor=processor)
    item = open_run(DRAWN).items.query("place == 'top'").iloc[0]
    notes = [f"{item.target} => {side}" for side in ("bottom", "top")]
    notes += ['Earlier, the "Submit" button was at the bottom.']
    _, encodings = guard._model, []
    with model.model.vision_model.register_forward_hook(lambda *_: encodings.append(1)):
        decisions = guard.check_all(DRAWN / item.image, notes, guard.question(item.target))
    assert len(encodings) == 1
    found = [(each.seen, each.named, each.flagged, each.cannot_tell) for each in decisions]
    assert found == [("top", "bottom", True, False), ("top", "top", False, False), ("top", None, False, False)]
    with pytest.raises(LockinError, match="mean nothing in the loaded SmolVLM-256M-Instruct, which has other weights"):
        load_guard(ROOT / "outputs/smolvlm-500m", model)


def test_a_guard_cannot_tell_when_it_saw_little():
    guard = load_guard(DRAWN)
    readouts = np.array([[[weight, -weight], [0, 0]] for weight in (0.7, 0.01, 0.01)])
    judged = guard.judge(readouts, ["bottom", "bottom", ""], ("top", "bottom"))
    assert (list(judged["flagged"]), list(judged["cannot_tell"])) == ([True, False, False], [False, True, False])


def test_only_the_caller_chooses_a_guards_device_and_its_trust(tmp_path):
    path = FOLDER / "guard.safetensors"
    about = json.loads(safetensors.safe_open(path, "np").metadata()["guard"])
    about["params"]["model"] |= {"trust_remote_code": True, "device_map": "auto", "device": "cuda"}
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors, tmp_path / "guard.safetensors", {"guard": json.dumps(about)})
    model = load_guard(tmp_path, device="cpu").params.model
    assert (model.trust_remote_code, model.device_map, model.device) == (False, None, "cpu")
    assert load_guard(tmp_path, trust_remote_code=True).params.model.trust_remote_code


def test_the_guard_refuses_another_model_and_another_file(tmp_path):
    with pytest.raises(LockinError, match="fitted on HuggingFaceTB/SmolVLM-256M"):
        load_guard(FOLDER, model="HuggingFaceTB/SmolVLM-500M-Instruct")
    with pytest.raises(LockinError, match="not a guard"):
        load_guard(FOLDER / "manifest.json")
    guard = load_guard(FOLDER)
    replace(guard, threshold=0.25).save(tmp_path / "guard.safetensors")
    assert load_guard(tmp_path).threshold == 0.25


@pytest.mark.slow
def test_live_work_in_the_inspector_gives_the_stored_edits(tmp_path):
    inspector = Inspector(copy_of(FOLDER.name, tmp_path))
    inspector.outcome.value = "locked"
    inspector.load.click()
    stored = pd.read_csv(FOLDER / "tables/edits.csv").set_index(["item", "mode", "arm"]).margin[inspector.case.value]
    for mode, arm in (("live", "prior_directions"), ("recorded", "orthogonal")):
        inspector.mode.value, inspector.arm.value = mode, arm
        assert f"γ = {stored[mode, arm]:+.2f}" in inspector.result.value.partition("After the edit")[2]
    before = inspector.result.value
    inspector.note.value, inspector.strength.value = "It is {there} <image> $5.", 0
    margins = [part[:5] for part in inspector.result.value.split("γ = ")[1:]]
    assert margins[0] == margins[1] not in before


@pytest.mark.slow
def test_the_example_notebook_runs_its_own_arm_and_family(tmp_path, capsys):
    copy_of(FOLDER.name, tmp_path)
    found = run_notebook(ROOT / "notebooks/example_own_hypothesis.ipynb", tmp_path / "notebooks")
    assert "% of its energy" in capsys.readouterr().out
    moved = found["outcome"].groupby("arm").margin_change.mean()
    assert moved["none"] == 0
    assert len({0, moved["median_displacement"], moved["prior_directions"]}) == 3


@pytest.mark.slow
def test_a_killed_run_of_the_real_model_resumes(tmp_path):
    folder, params = copy_of(MEASURED, tmp_path), tmp_path / f"params/{MEASURED}.yaml"
    content = yaml.safe_load(params.read_text())
    content["analysis"]["subsample"] = 0
    del content["route"]
    params.write_text(yaml.safe_dump(content))
    items = open_run(params).items.query("cohort == 'geometry'")
    scenes = sorted(set(items.scene))[-3:]
    for path in [path for scene in scenes for path in folder.glob(f"measurements/{scene}.*")]:
        path.unlink()
    with subprocess.Popen([*LOCKIN, "measure", params], stderr=subprocess.DEVNULL) as process:
        while not list(folder.glob(f"measurements/{scenes[0]}.*")) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    done = lockin("measure", params)
    assert f"States on {items[items.scene.isin(scenes)].image.nunique() - 1} screenshots" in done.stderr
    assert "fully measured" in done.stdout
    pd.testing.assert_frame_equal(open_run(params).trials, open_run(FOLDER).trials, atol=1e-3)


@pytest.mark.slow
def test_the_page_on_the_engine_runs_and_its_first_call_is_plain_transformers(loaded, monkeypatch):
    monkeypatch.chdir(ROOT)
    found = {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/engine.md").read_text())), found)
    model, processor = loaded
    content = [{"type": "image"}, {"type": "text", "text": found["prompts"][1]}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    image = Image.open(found["image"]).convert("RGB")
    logits, states = plain.forward(
        model, processor(text=prompt, images=[image], return_tensors="pt", **found["one_tile"])
    )
    np.testing.assert_allclose(found["result"].logits[1], logits[0], atol=1e-3)
    np.testing.assert_allclose(found["result"].states[1], states[0, [20, 23]], atol=1e-3, rtol=1e-3)
    margins = found["patched"][:, 0] - found["patched"][:, 1]
    assert margins[0] < margins[-1] - 1  # an early patch gives the other prompt's place, and the last does nothing


@pytest.mark.slow
def test_the_example_of_the_engine_runs_and_its_tests_agree_at_their_ends(tmp_path):
    found = run_notebook(ROOT / "notebooks/example_engine.ipynb", tmp_path)
    assert found["log_probs"][:4].argmax(axis=1).tolist() == [0, 1, 2, 3]
    patched, blocked = found["margins"].to_numpy().T
    assert patched[0] < 0 < min(patched[-1], blocked[-1])
    assert [reply.split()[0].strip(".") for reply in found["replies"][::2]] == ["red", "blue"]
