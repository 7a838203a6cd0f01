"""Load a model into an engine that has been checked against the plain forward, and say what was loaded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from transformers.utils import cached_file

from lockin_kit.agents import Resize
from lockin_kit.clicks import resize_of
from lockin_kit.errors import LockinError
from lockin_measure.model.checkpoints import Checkpoint, check_config, load_weights, locate, merge_adapter
from lockin_measure.model.engine import Engine
from lockin_measure.model.hooks import choose_device
from lockin_measure.model.load_errors import explained
from lockin_measure.model.prompts import Prompter, Query
from lockin_measure.model.samples import WeightSample
from lockin_measure.model.self_check import self_check
from lockin_measure.model.settings import Loaded, ModelSettings
from lockin_measure.model.weights import sample_weights

ModelInfo = dict[str, Any]  # its depth, width, revision, dtype and a sample of its weights


def choose_dtype(settings: ModelSettings) -> str:
    if settings.dtype != "auto":
        return settings.dtype
    on_cuda = choose_device(settings.device).startswith("cuda") and torch.cuda.is_available()
    return "bfloat16" if on_cuda and torch.cuda.is_bf16_supported(including_emulation=False) else "float32"


@contextmanager
def _quiet() -> Iterator[None]:
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _load_processor(settings: ModelSettings, checkpoint: Checkpoint) -> Any:
    name = settings.processor_class or "AutoProcessor"
    if not (name.endswith("Processor") and hasattr(transformers, name)):
        raise LockinError(f"`processor_class`: transformers has no processor named {name}.")
    source = checkpoint.base
    if checkpoint.adapter and Path(checkpoint.adapter.name, "processor_config.json").exists():
        source = checkpoint.adapter
    return getattr(transformers, name).from_pretrained(
        source.name, revision=source.revision, trust_remote_code=settings.trust_remote_code
    )


def _checked_prompter(processor: Any, settings: ModelSettings, queries: Sequence[Query]) -> Prompter:
    # A processor ignores a setting that it does not know, and would run at full resolution without a word.
    valid = getattr(getattr(processor, "image_processor", None), "valid_kwargs", None)
    known = set(getattr(valid, "__annotations__", ()))
    others = set(transformers.processing_utils.TextKwargs.__annotations__) | {"images_kwargs", "text_kwargs"}
    if known and (unknown := set(settings.processor) - known - others):
        raise LockinError(f"The processor has an unknown setting `{unknown.pop()}`; use {', '.join(sorted(known))}.")
    prompter = Prompter(processor, settings)
    for query in queries:
        prompter.encode(query)
    return prompter


def own_resizing(settings: ModelSettings, processor: Any = None) -> Resize | None:
    """How the model's processor resizes, under these settings, if it does so to whole patches. No weight is loaded."""
    with _quiet(), explained(settings.name):
        processor = processor or _load_processor(settings, locate(settings, {}))
    return _resizing(processor, settings)


def _resizing(processor: Any, settings: ModelSettings) -> Resize | None:
    own = vars(getattr(processor, "image_processor", processor))
    return resize_of(settings.processor, resize_of(own, Resize())) if own.get("merge_size") else None


def sample_checkpoint(settings: ModelSettings, pinned: Mapping[str, Any]) -> WeightSample | None:
    """None if the checkpoint is not on this machine: nothing is downloaded for this."""
    try:
        checkpoint = locate(settings, pinned)
        cached_file(checkpoint.base.name, "config.json", revision=checkpoint.base.revision, local_files_only=True)
    except (OSError, ValueError, LockinError):
        return None
    with _quiet(), explained(settings.name):
        return sample_weights(load_weights(checkpoint, dtype="auto"))


def _from_checkpoint(
    settings: ModelSettings, queries: Sequence[Query], pinned: Mapping[str, Any]
) -> tuple[Engine, ModelInfo]:
    """Cheap checks come before the weights."""
    checkpoint = locate(settings, pinned)
    with explained(checkpoint.base.name):
        quantised_in = check_config(checkpoint.base, settings.trust_remote_code)
        prompter = _checked_prompter(_load_processor(settings, checkpoint), settings, queries)
    dtype = pinned.get("dtype") or (settings.dtype == "auto" and quantised_in) or choose_dtype(settings)
    model = load_weights(
        checkpoint,
        dtype=getattr(torch, dtype),
        device_map=settings.device_map,
        trust_remote_code=settings.trust_remote_code,
    )
    engine = Engine(model if settings.device_map else model.to(choose_device(settings.device)), prompter, settings)
    return engine, checkpoint.commits() | {"dtype": dtype}


def _from_memory(settings: ModelSettings, queries: Sequence[Query], loaded: Loaded) -> tuple[Engine, ModelInfo]:
    model, processor = loaded
    processor = processor or _load_processor(settings, locate(settings, {}))
    engine = Engine(model, _checked_prompter(processor, settings, queries), settings)
    return engine, {"revision": None, "dtype": str(engine.model.dtype).removeprefix("torch.")}


def load_engine(
    settings: ModelSettings,
    image: Image.Image,
    queries: Sequence[Query],
    pinned: Mapping[str, Any] | None = None,
    loaded: Loaded | None = None,
    *,
    to_train: bool = False,
) -> tuple[Engine, ModelInfo]:
    """The engine, checked on `image`. An unpinned revision and an automatic dtype follow those that are `pinned`."""
    with _quiet(), explained(settings.name):
        engine, model_info = (
            _from_memory(settings, queries, loaded) if loaded else _from_checkpoint(settings, queries, pinned or {})
        )
        if not (loaded or to_train):
            merge_adapter(engine.model)
        gap = self_check(engine, image, queries)
    shape = {"depth": len(engine.decoder.layers), "width": engine.head.width, "self_check": gap}
    model_info |= {"device": engine.decoder.device.type, "weights": sample_weights(engine.model).as_json()}
    if rule := _resizing(engine.prompter.processor, settings):
        model_info |= {"resize": rule.model_dump()}
    libraries = {"torch": str(torch.__version__), "transformers": transformers.__version__}
    return engine, shape | model_info | {"token_budget": settings.token_budget, "libraries": libraries}
