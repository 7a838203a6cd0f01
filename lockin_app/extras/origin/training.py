"""`lockin train`: from a params file to an adapter, or to examples for another trainer."""

import importlib.util
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import yaml
from tqdm.auto import tqdm

from lockin_app.extras.origin.examples import Examples
from lockin_app.extras.origin.loss_curve import SMOOTHED_STEPS, plot_loss
from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest, relative
from lockin_kit.ownership import require_own, write_own, write_results
from lockin_measure.chat import Message, as_messages, shots
from lockin_measure.identity import model_identity
from lockin_measure.jobs.resizing import with_own_resizing
from lockin_measure.model import ADAPTER_CONFIG, Query, base_of
from lockin_measure.params import Params
from lockin_measure.stimuli.images import png_bytes
from lockin_measure.stimuli.items import dataset_of
from lockin_measure.storage.manifest import with_relative_paths
from lockin_measure.storage.publishing import alone_in
from lockin_measure.storage.tables import Tables
from lockin_utils import plots

if TYPE_CHECKING:
    from lockin_app.extras.origin.trainer import Trainer

STATE, RECORD = ".training/state.pt", "training.yaml"  # neither is part of an adapter's fingerprint
SAVE_EVERY_SECONDS = 60


def _examples(params: Params) -> Examples:
    if not params.task_record.clicks or not params.dataset:
        raise LockinError("Training needs `task: click`, an `agent` and a `dataset`, such as `lockin capture` makes.")
    dataset = dataset_of(params)
    if not dataset.items:
        raise LockinError("dataset: it has no usable item. `lockin data` gives the reason for each skipped record.")
    examples = Examples(with_own_resizing(params), dataset.items)
    tell(f"{len(dataset.items)} items on {len(examples.by_image)} screenshots; {len(dataset.skipped)} records skipped.")
    return examples


def export(params: Params, path: Path) -> int:
    """One line for each item, with the click on its centre. Returns their number."""
    require_own(path)
    examples = _examples(params)
    folder = path.with_name(f"{path.stem}-images")
    lines, used = [], set()
    for example in examples.once_each():
        query = Query(system=example.asked["system"], chat=example.chat)
        chat = (*query.messages, Message("assistant", (example.asked["answers"][0].text,)))
        names = [shot.path or example.image for shot in shots(chat)]
        used.update(names)
        record = {"messages": as_messages(chat), "images": [f"{folder.name}/{name}.png" for name in names]}
        lines.append(json.dumps(record) + "\n")
    for name in sorted(used):
        write_results(folder, {f"{name}.png": png_bytes(examples.pictures[name].open())})
    write_own(path, "".join(lines))
    return len(lines)


def _record(params: Params, examples: Examples, folder: Path) -> dict[str, Any]:
    """`settings` is a digest of all that the weights depend on."""
    kept = {"agent", "history", "train", "seed", "prompts"}
    settings = [model_identity(params.model), params.model.dtype, params.model_dump(include=kept), examples.rows]
    return {
        "params": with_relative_paths(params, folder).model_dump(exclude_unset=True, exclude={"episodes", "origin"}),
        "items": len(examples.rows),
        "screenshots": len(examples.by_image),
        "settings": digest(settings),
    }


def _claim(folder: Path, record: dict[str, Any]) -> None:
    """A folder holds one training."""
    path = folder / RECORD
    has_begun = (folder / STATE).exists() or (folder / ADAPTER_CONFIG).exists()
    if path.exists() and has_begun and record["settings"] not in path.read_text(encoding="utf-8"):
        raise LockinError(f"{folder} holds a training with other settings or data. Choose another --out, or delete it.")
    if not path.exists() and any(folder.glob("[!.]*")):
        raise LockinError(f"{folder} holds other files, which the adapter's might replace. Choose another --out.")
    write_results(folder, {RECORD: yaml.safe_dump(record, allow_unicode=True, sort_keys=False)})


def _trainer(examples: Examples, folder: Path) -> "Trainer":
    from lockin_app.extras.origin.trainer import Trainer, load_to_train

    params = examples.params
    example = examples.of_step(0)[0]
    probe = Query(
        example.asked["question"], answers=example.asked["answers"], longest_reply=params.clicker.longest_reply
    )
    engine, model_info = load_to_train(params, examples.pictures[example.image].open(), probe)
    tell(f"Training in {model_info['dtype']} on {model_info['device']}.")
    base = model_identity(params.model.model_copy(update={"adapter": None}))
    features = folder.parent / ".features" / digest([base, model_info["revision"], model_info["dtype"]])
    return Trainer(engine, params, examples.pictures, features)


def _save_curve(trainer: "Trainer", folder: Path) -> None:
    losses = pd.DataFrame({"step": range(1, len(trainer.losses) + 1), "loss": trainer.losses})
    Tables(folder / "tables").save("loss", losses)
    plots.draw(folder, plot_loss)


def _base_name(params: Params, folder: Path) -> str:
    name, config = params.model.name, Path(params.model.name, ADAPTER_CONFIG)
    if config.exists() and not config.with_name("config.json").exists():
        name = base_of(config)
    return relative(name, folder) if Path(name).is_dir() else name


def require_trainable(params: Params) -> None:
    if params.model.endpoint:
        raise LockinError("Training needs the weights, and model.endpoint has none. `--export` writes the examples.")
    if not importlib.util.find_spec("peft"):
        raise LockinError("Training needs the `adapters` extra: `pip install peft`.")


def _is_trained(folder: Path) -> bool:
    """The config is written last. An earlier release could leave it cut short."""
    try:
        return bool(json.loads((folder / ADAPTER_CONFIG).read_bytes()))
    except (FileNotFoundError, ValueError):
        return False


def train(params: Params, folder: Path) -> None:
    require_trainable(params)
    examples = _examples(params)
    state, steps = folder / STATE, params.train.steps
    with alone_in(folder):
        _claim(folder, _record(params, examples, folder))
        if _is_trained(folder):
            return
        trainer = _trainer(examples, folder)
        if state.exists():
            trainer.load_state(state)
        saved = time.monotonic()
        with tqdm(total=steps, initial=len(trainer.losses), desc="Training", unit="step", smoothing=0.02) as bar:
            for step in range(len(trainer.losses), steps):
                trainer.step(examples.of_step(step))
                bar.set_postfix(loss=f"{pd.Series(trainer.losses[-SMOOTHED_STEPS:]).mean():.2f}", refresh=False)
                bar.update()
                if time.monotonic() - saved > SAVE_EVERY_SECONDS:
                    trainer.save_state(state)
                    _save_curve(trainer, folder)
                    saved = time.monotonic()
        trainer.save_state(state)  # if the adapter cannot be written, no step is lost
        _save_curve(trainer, folder)
        trainer.save_adapter(folder, _base_name(params, folder))
        state.unlink(missing_ok=True)
