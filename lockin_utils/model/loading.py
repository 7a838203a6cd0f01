"""Load a model into an engine that has been checked against the plain forward, and describe it on a card."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from lockin_kit.clicks import resize_of
from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_utils.model.checkpoints import Checkpoint, check_config, load_weights, locate, merge_adapter
from lockin_utils.model.engine import Engine
from lockin_utils.model.hooks import choose_device, in_memory
from lockin_utils.model.identity import IN_MEMORY, model_identity
from lockin_utils.model.load_errors import explained
from lockin_utils.model.prompts import Prompter, Query
from lockin_utils.model.self_check import self_check
from lockin_utils.model.weight_samples import sample_weights
from lockin_utils.params import ModelParams, Resize

Card = dict[str, Any]
Loaded = tuple[Any, Any]  # a user's own model, and its processor or None


def choose_dtype(params: ModelParams) -> str:
    if params.dtype != "auto":
        return params.dtype
    on_cuda = choose_device(params.device).startswith("cuda") and torch.cuda.is_available()
    return "bfloat16" if on_cuda and torch.cuda.is_bf16_supported(including_emulation=False) else "float32"


def weights_digest(model: Any) -> str:
    """Identifies a model in memory, which may have been trained since it was loaded, by its weights."""
    running = hashlib.sha256(model.config.to_json_string().encode())
    for module in model.modules():
        with in_memory(module):
            for weight in module.parameters(recurse=False):
                running.update(weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        if hasattr(module, "scaling") and hasattr(module, "disable_adapters"):  # PEFT's switches
            running.update(repr([module.disable_adapters, module.active_adapters, module.scaling]).encode())
    return running.hexdigest()[:16]


def identity_in_memory(params: ModelParams, loaded: Loaded) -> dict[str, Any]:
    model, processor = loaded
    if not hasattr(model, "get_decoder"):
        raise LockinError(
            f"`model` must be a loaded transformers model, not {type(model).__name__}. A name goes in the params."
        )
    prompting = [processor.to_json_string(), processor.chat_template] if hasattr(processor, "to_json_string") else None
    identity = model_identity(params)
    return identity | {"name": IN_MEMORY + digest([weights_digest(model), prompting or identity["name"]])}


@contextmanager
def quietly() -> Iterator[None]:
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


def _load_processor(params: ModelParams, checkpoint: Checkpoint) -> Any:
    name = params.processor_class or "AutoProcessor"
    if not (name.endswith("Processor") and hasattr(transformers, name)):
        raise LockinError(f"model.processor_class: transformers has no processor named {name}.")
    source = checkpoint.base
    if checkpoint.adapter and Path(checkpoint.adapter.name, "processor_config.json").exists():
        source = checkpoint.adapter
    return getattr(transformers, name).from_pretrained(
        source.name, revision=source.revision, trust_remote_code=params.trust_remote_code
    )


def _checked_prompter(processor: Any, params: ModelParams, queries: Sequence[Query]) -> Prompter:
    # A processor ignores a setting that it does not know, and would run at full resolution without a word.
    valid = getattr(getattr(processor, "image_processor", None), "valid_kwargs", None)
    known = set(getattr(valid, "__annotations__", ()))
    others = set(transformers.processing_utils.TextKwargs.__annotations__) | {"images_kwargs", "text_kwargs"}
    if known and (unknown := set(params.processor) - known - others):
        raise LockinError(f"model.processor: unknown setting `{unknown.pop()}`; use {', '.join(sorted(known))}.")
    prompter = Prompter(processor, params)
    for query in queries:
        prompter.encode(query)
    return prompter


def own_resizing(params: ModelParams, processor: Any = None) -> Resize:
    """How the model's processor resizes, under these params. No weight is loaded."""
    with quietly(), explained(params.name):
        processor = processor or _load_processor(params, locate(params, {}))
    if not (rule := _resizing(processor, params)):
        raise LockinError(
            f"agent.frame: the processor of {params.name} does not resize to whole patches, as Qwen's does, so "
            "`resized` has no meaning for it. Give another frame."
        )
    return rule


def _resizing(processor: Any, params: ModelParams) -> Resize | None:
    settings = vars(getattr(processor, "image_processor", processor))
    return resize_of(params.processor, resize_of(settings, Resize())) if settings.get("merge_size") else None


def _from_checkpoint(params: ModelParams, queries: Sequence[Query], pinned: Mapping[str, Any]) -> tuple[Engine, Card]:
    """Cheap checks come before the weights."""
    checkpoint = locate(params, pinned)
    with explained(checkpoint.base.name):
        quantised_in = check_config(checkpoint.base, params.trust_remote_code)
        prompter = _checked_prompter(_load_processor(params, checkpoint), params, queries)
    dtype = pinned.get("dtype") or (params.dtype == "auto" and quantised_in) or choose_dtype(params)
    model = load_weights(
        checkpoint,
        dtype=getattr(torch, dtype),
        device_map=params.device_map,
        trust_remote_code=params.trust_remote_code,
    )
    engine = Engine(model if params.device_map else model.to(choose_device(params.device)), prompter, params)
    return engine, checkpoint.commits() | {"dtype": dtype}


def _from_memory(params: ModelParams, queries: Sequence[Query], loaded: Loaded) -> tuple[Engine, Card]:
    model, processor = loaded
    processor = processor or _load_processor(params, locate(params, {}))
    engine = Engine(model, _checked_prompter(processor, params, queries), params)
    return engine, {"revision": None, "dtype": str(engine.model.dtype).removeprefix("torch.")}


def load_engine(
    params: ModelParams,
    image: Image.Image,
    queries: Sequence[Query],
    pinned: Mapping[str, Any] | None = None,
    loaded: Loaded | None = None,
    *,
    to_train: bool = False,
) -> tuple[Engine, Card]:
    """The engine, checked on `image`. An unpinned revision and an automatic dtype follow the card `pinned`."""
    with quietly(), explained(params.name):
        engine, card = (
            _from_memory(params, queries, loaded) if loaded else _from_checkpoint(params, queries, pinned or {})
        )
        if not (loaded or to_train):
            merge_adapter(engine.model)
        gap = self_check(engine, image, queries)
    shape = {"depth": len(engine.decoder.layers), "width": engine.head.width, "self_check": gap}
    card |= {"device": engine.decoder.device.type, "weights": sample_weights(engine.model).as_json()}
    if queries[0].answers and (rule := _resizing(engine.prompter.processor, params)):
        card |= {"resize": rule.model_dump()}
    libraries = {"torch": str(torch.__version__), "transformers": transformers.__version__}
    return engine, shape | card | {"token_budget": params.token_budget, "libraries": libraries}
