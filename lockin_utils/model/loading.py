"""Load a model into an engine that has been checked against the plain forward, or say in words why not."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import errors as hub
from PIL import Image
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from lockin_utils.errors import LockinError
from lockin_utils.model.edits import Edit
from lockin_utils.model.engine import OUT_OF_MEMORY, Engine, is_out_of_memory
from lockin_utils.model.hooks import on_outputs
from lockin_utils.model.prompting import Prompter, Query
from lockin_utils.params import ModelParams

# The most that an option logit may differ from the plain forward's. Half precision rounds each path differently.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.5}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _diagnose(name: str, error: Exception) -> str:
    causes, text = list(_causes(error)), str(error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if any(isinstance(cause, hub.GatedRepoError) for cause in causes):
        return f"{name} is gated. Accept its licence at https://huggingface.co/{name}, then run `hf auth login`."
    if any(isinstance(cause, hub.RevisionNotFoundError) for cause in causes):
        return f"model.revision: {name} has no such revision. Give a commit, branch or tag of it."
    if "trust_remote_code" in text:
        return f"{name} runs code from its own repository. If you trust it, set model.trust_remote_code: true."
    if "torchvision" in text.lower() or (
        isinstance(error, ImportError) and not importlib.util.find_spec("torchvision")
    ):
        return (
            f"The processor of {name} needs torchvision, in the release that matches your torch. "
            "Run `pip install torchvision`, or use the conda environment of environment.yml."
        )
    missing = hub.HfHubHTTPError | hub.LocalEntryNotFoundError | hub.HFValidationError
    if any(isinstance(cause, missing) for cause in causes):
        return (
            f"model.name: {name} is neither a folder (relative to the params file) nor a model that can be fetched "
            "from the Hugging Face Hub. Check the spelling and the connection; for a private model, `hf auth login`."
        )
    return f"Could not load {name}: {text.strip().splitlines()[0] if text.strip() else type(error).__name__}"


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except LockinError:
        raise
    except Exception as error:
        raise LockinError(_diagnose(name, error)) from error


def choose_device(params: ModelParams) -> str:
    if params.device != "auto":
        return params.device
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def choose_dtype(params: ModelParams) -> str:
    if params.dtype != "auto":
        return params.dtype
    on_cuda = choose_device(params).startswith("cuda") and torch.cuda.is_available()
    return "bfloat16" if on_cuda and torch.cuda.is_bf16_supported() else "float32"


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "transformers": transformers.__version__}


def resolved_revision(params: ModelParams) -> str | None:
    """The commit that a loaded Hub model came from."""
    if Path(params.name).is_dir():
        return None
    config = transformers.utils.cached_file(params.name, "config.json", revision=params.revision, local_files_only=True)
    return Path(str(config)).parent.name


def load_engine(params: ModelParams, image: Image.Image, queries: Sequence[Query]) -> tuple[Engine, float]:
    """The engine, and how far it is from the plain forward on `image`. Cheap checks come before the weights."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source: dict[str, Any] = {"revision": params.revision, "trust_remote_code": params.trust_remote_code}
    with _explained(params.name):
        config = transformers.AutoConfig.from_pretrained(params.name, **source)
        if config.model_type not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and not hasattr(config, "auto_map"):
            raise LockinError(
                f"model.name: {params.name} is a {config.model_type} model, which does not read images and text "
                "together. Choose an image-text-to-text model."
            )
        prompter = Prompter(_processor_class(params).from_pretrained(params.name, **source), params)
        _check_processor_settings(prompter)
        for query in queries:
            prompter.option_ids(query)
        model = transformers.AutoModelForImageTextToText.from_pretrained(
            params.name, dtype=getattr(torch, choose_dtype(params)), device_map=params.device_map, **source
        )
        engine = Engine(model if params.device_map else model.to(choose_device(params)), prompter, params)
        return engine, self_check(engine, image, queries)


def _processor_class(params: ModelParams) -> Any:
    name = params.processor_class or "AutoProcessor"
    if not (name.endswith("Processor") and hasattr(transformers, name)):
        raise LockinError(f"model.processor_class: transformers has no processor named {name}.")
    return getattr(transformers, name)


def _check_processor_settings(prompter: Prompter) -> None:
    """A processor ignores a setting that it does not know, and would run at full resolution without a word."""
    valid = getattr(getattr(prompter.processor, "image_processor", None), "valid_kwargs", None)
    known = set(getattr(valid, "__annotations__", ()))
    others = set(transformers.processing_utils.TextKwargs.__annotations__) | {"images_kwargs", "text_kwargs"}
    if known and (unknown := set(prompter.params.processor) - known - others):
        raise LockinError(f"model.processor: unknown setting `{unknown.pop()}`; use {', '.join(sorted(known))}.")


def self_check(engine: Engine, image: Image.Image, queries: Sequence[Query]) -> float:
    """Compare the fast path with one plain forward, edited in its middle layer, and stop if they disagree."""
    query, model = queries[0], engine.model
    middle, raw, states = len(engine.layers) // 2, list[Tensor](), list[Tensor]()

    def halve(layer: int, output: Tensor) -> Tensor | None:
        if layer != middle:
            return None
        states.append(output[0, -1].float().cpu())
        return torch.cat([output[:, :-1], output[:, -1:] / 2], dim=1)

    inputs = engine.prompter.inputs(image, engine.prompter.render(query)).to(engine.device, model.dtype)
    with (
        on_outputs(engine.layers, halve),
        engine.head.linear.register_forward_hook(lambda _module, _args, output: raw.append(output[0, -1].clone())),
    ):
        plain = model(**inputs, logits_to_keep=1).logits[0, -1].float()
    engine.head.learn_finish(raw[0], plain)
    case = engine.read(engine.see(image), queries)[0]
    [edited] = engine.replay(case, [Edit((middle,), vector=case.reading.vectors[None, middle] / 2)])
    state_gap = np.linalg.norm(case.reading.vectors[middle] - states[0].numpy()) / float(states[0].norm())
    gap = float(np.max([np.abs(edited.logits - plain[case.options].cpu().numpy()).max(), state_gap]))
    if not gap <= TOLERANCE[model.dtype]:
        raise LockinError(
            f"The fast path differs from a plain forward of this model by {gap:.2g} (the limit is "
            f"{TOLERANCE[model.dtype]}), so nothing was measured. Try model.dtype: float32; if it still differs, "
            "this architecture is not supported."
        )
    return gap
