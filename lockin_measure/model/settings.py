"""Which model to load, and how."""

import json
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import JsonValue

from lockin_kit.errors import LockinError
from lockin_kit.sections import AnyCase, Count, Section

ADAPTER_CONFIG = "adapter_config.json"
TOKEN_BUDGET = 4096
Loaded = tuple[Any, Any]  # a caller's own model, and its processor or None


class ModelSettings(Section):
    name: str
    revision: str | None = None
    adapter: str | None = None
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], AnyCase] = "auto"
    device: str = "auto"
    device_map: str | dict[str, int | str] | None = None
    trust_remote_code: bool = False
    processor_class: str | None = None
    processor: dict[str, JsonValue] = {}
    chat_template: dict[str, JsonValue] = {}
    token_budget: Count = TOKEN_BUDGET

    @property
    def title(self) -> str:
        """What to call the model: no folder of this machine is part of it."""
        names = [PurePath(name).name for name in (self.name, self.adapter) if name]
        return " + ".join(names)


def base_of(adapter_config: Path) -> str:
    """The model that an adapter was trained on. A relative path starts from the adapter's folder, or beside it."""
    try:
        name = json.loads(adapter_config.read_bytes())["base_model_name_or_path"]
    except (ValueError, LookupError, TypeError):
        name = None
    if not name:
        raise LockinError(
            f"{adapter_config} names no base model. Give the base as the model, and this as its `adapter`."
        )
    folders = (adapter_config.parent / name, adapter_config.parent.parent / name)
    return next((str(folder.resolve()) for folder in folders if folder.is_dir()), str(name))
