"""From a model's name to its weights, adapter included. A checkpoint that would load with gaps is refused."""

import importlib.util
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
from transformers.quantizers.auto import AutoHfQuantizer
from transformers.utils import cached_file, find_adapter_config_file

from lockin_kit.errors import LockinError
from lockin_measure.model.kernels import is_plain_linear
from lockin_measure.model.settings import ADAPTER_CONFIG, ModelSettings, base_of


@dataclass(frozen=True)
class Source:
    """A folder, or a repository of the Hub."""

    name: str
    revision: str | None = None

    def commit(self, file: str) -> str | None:
        """The commit that the Hub gave `file` from."""
        if Path(self.name).is_dir():
            return None
        return Path(str(cached_file(self.name, file, revision=self.revision, local_files_only=True))).parent.name


@dataclass(frozen=True)
class Checkpoint:
    base: Source
    adapter: Source | None

    def commits(self) -> dict[str, Any]:
        """What a loaded checkpoint adds to what is recorded of the model."""
        commits = {"revision": self.base.commit("config.json")}
        return commits | {"adapter": {"revision": self.adapter.commit(ADAPTER_CONFIG)}} if self.adapter else commits


def locate(settings: ModelSettings, pinned: Mapping[str, Any]) -> Checkpoint:
    """`pinned` is what earlier measurements recorded of the model, or empty."""
    base, adapter = Source(settings.name, settings.revision), None
    if adapter_config := find_adapter_config_file(settings.name, revision=settings.revision):
        if settings.adapter:
            raise LockinError(f"{settings.name} holds an adapter already, so `adapter` would be a second. Keep one.")
        adapter = base
        if not Path(settings.name, "config.json").exists():
            base = Source(base_of(Path(adapter_config)))
    elif settings.adapter:
        adapter = Source(settings.adapter)
        if not find_adapter_config_file(settings.adapter):
            raise LockinError(f"`adapter`: {settings.adapter} has no {ADAPTER_CONFIG}, so it is not a PEFT adapter.")
    if adapter and not importlib.util.find_spec("peft"):
        raise LockinError(f"{adapter.name} holds a PEFT adapter, which needs the `adapters` extra: `pip install peft`.")
    if adapter and "adapter" in pinned:
        adapter = Source(adapter.name, pinned["adapter"]["revision"])
    return Checkpoint(Source(base.name, pinned.get("revision", base.revision)), adapter)


def check_config(source: Source, trust_remote_code: bool) -> str | None:
    """Returns the dtype that a quantised checkpoint was saved in, which its scales need."""
    config = transformers.AutoConfig.from_pretrained(
        source.name, revision=source.revision, trust_remote_code=trust_remote_code
    )
    if config.model_type not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and not hasattr(config, "auto_map"):
        raise LockinError(
            f"{source.name} is a {config.model_type} model, which does not read images and text "
            "together. Choose an image-text-to-text model."
        )
    for part in (config, config.get_text_config()):
        settings = getattr(part, "quantization_config", None) or getattr(part, "quantization", None)
        if isinstance(settings, dict) and not _is_known_quantisation(settings):
            raise LockinError(
                f"{source.name} is quantised with {settings.get('quant_method') or settings}, a quantisation that "
                "transformers does not know, so its weights would be misread. Use the unquantised checkpoint."
            )
    dtype = str(getattr(config, "dtype", None)).removeprefix("torch.")
    return dtype if getattr(config, "quantization_config", None) and dtype in ("bfloat16", "float16") else None


def _is_known_quantisation(settings: dict[str, Any]) -> bool:
    try:
        return bool(AutoHfQuantizer.supports_quant_method(settings))
    except ValueError:  # it names no method
        return False


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")


def _refuse_gaps(name: str, missing: Iterable[str], unused: Iterable[str]) -> None:
    missing, unused = list(missing), list(unused)
    is_unmerged = any(".base_layer." in key for key in unused)
    if not missing and not is_unmerged:
        return
    message = f"{name} is missing weights, which would be random: {_some(missing)}."
    if unused:
        message += f" It has others that the model does not use: {_some(unused)}."
    if is_unmerged:
        raise LockinError(
            f"{message} Its LoRA layers were saved unmerged: save `merge_and_unload()`, or the adapter alone."
        )
    raise LockinError(f"{message} Save it again from the model's own class, with `save_pretrained`.")


@contextmanager
def _without_adapter(source: Source) -> Iterator[str]:
    """transformers would apply an adapter that lies beside the weights, and then not report the base's gaps."""
    folder = Path(source.name)
    if not (folder / ADAPTER_CONFIG).exists():
        yield source.name
        return
    with tempfile.TemporaryDirectory() as links:
        for path in folder.iterdir():
            if not path.name.startswith("adapter_"):
                Path(links, path.name).symlink_to(path.resolve())
        yield links


def _with_adapter(model: Any, source: Source) -> Any:
    import peft

    config = peft.PeftConfig.from_pretrained(source.name, revision=source.revision)
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise LockinError(f"{source.name} is an adapter that works through the prompt. Only adapters of weights load.")
    wrapped = peft.PeftModel(model, config)
    report = wrapped.load_adapter(source.name, "default", revision=source.revision)
    _refuse_gaps(source.name, report.missing_keys, report.unexpected_keys)
    if report.unexpected_keys:
        raise LockinError(f"{source.name} has weights for layers that its base lacks: {_some(report.unexpected_keys)}.")
    return wrapped.get_base_model()


def merge_adapter(model: Any) -> None:
    """A LoRA layer then costs what a plain one does. Half precision would round much of a small adapter away."""
    for layer in model.modules():
        if hasattr(layer, "lora_A") and is_plain_linear(layer.base_layer):
            weight = layer.base_layer.weight
            is_tied = weight is model.get_input_embeddings().weight
            has_no_room = layer.base_layer.bias is None and any(getattr(layer, "lora_bias", {}).values())  # for a bias
            if weight.dtype == torch.float32 and not (weight.is_meta or is_tied or has_no_room):
                layer.merge()


def load_weights(checkpoint: Checkpoint, **settings: Any) -> Any:
    base = checkpoint.base
    loader: Any = transformers.AutoModelForImageTextToText
    with _without_adapter(base) as name:
        model, report = loader.from_pretrained(
            name, revision=base.revision, output_loading_info=True, ignore_mismatched_sizes=True, **settings
        )
    if misshapen := [key for key, *_ in report["mismatched_keys"]]:
        raise LockinError(f"{base.name} has weights of other shapes than its config.json says: {_some(misshapen)}.")
    _refuse_gaps(base.name, report["missing_keys"], report["unexpected_keys"])
    return _with_adapter(model, checkpoint.adapter) if checkpoint.adapter else model
