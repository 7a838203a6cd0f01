"""The manifest: the settings that the results in a folder came from."""

import json
import platform
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lockin_kit.errors import LockinError
from lockin_kit.files import relative, write_atomic
from lockin_measure.params import COMMAND_SECTIONS, NEVER_STORED, Params, parse_params, with_changes
from lockin_measure.spacing import BY_WIDTH, is_open, spacings_differ
from lockin_measure.storage.publishing import MANIFEST, finish_publishing
from lockin_measure.storage.store import FORMAT, check_format

LIBRARIES = ("visual-lockin", "numpy", "scipy", "pandas", "pillow", "matplotlib")
# Params that say where and how to compute, or where a file lies. Every other one is a setting of the results.
NOT_SETTINGS = (
    *("model.device", "model.device_map", "model.token_budget", "model.trust_remote_code"),
    *("dataset.path", "dataset.images", "slurm"),
    *("model.concurrency", "model.timeout", "notebooks", *COMMAND_SECTIONS),
)
# What a manifest means when it does not name one of these. A new manifest always names them.
FIRST_DEFAULTS = {("prompts", "nowhere"): "in the window", ("analysis", "inside"): 0}


def _with_paths(params: Params, move: Callable[[str], str], base: Path) -> Params:
    """The params with `move` applied to each path. A model's name is a path if it is a folder under `base`."""
    names = {"name": params.model.name, "adapter": params.model.adapter}
    folders = {key: move(name) for key, name in names.items() if name and (base / _path(name)).is_dir()}
    if params.model.endpoint:  # the server's name for its model
        folders = {}
    update: dict[str, Any] = {"model": params.model.model_copy(update=folders)}
    if source := params.dataset:
        paths = {"path": source.path, "images": source.images}
        update["dataset"] = source.model_copy(update={key: move(path) for key, path in paths.items() if path})
    return params.model_copy(update=update)


def _path(text: str) -> Path:
    return Path(text.replace("\\", "/")).expanduser()


def with_absolute_paths(params: Params, base: Path) -> Params:
    return _with_paths(params, lambda path: str((base / _path(path)).resolve()), base)


def with_relative_paths(params: Params, folder: Path) -> Params:
    return _with_paths(params, lambda path: relative(path, folder), Path())


@dataclass(frozen=True)
class Settings:
    """All that a study's results depend on."""

    params: Params  # with absolute paths
    identity: dict[str, Any]  # of the model: a local one is known by its content
    screens: str | None = None  # a digest of the items and their screenshots, where it is known

    def facts(self) -> dict[str, Any]:
        """Each setting under its dotted key."""
        facts: dict[str, Any] = {}
        for section, content in self.params.model_dump().items():
            if isinstance(content, dict) and section not in NOT_SETTINGS:
                facts |= {f"{section}.{key}": value for key, value in content.items()}
            elif content is not None:
                facts[section] = content
        facts |= {"model.name": self.identity["name"], "model.adapter": self.identity.get("adapter")}
        return {key: value for key, value in facts.items() if key not in NOT_SETTINGS}

    def changes_from(self, other: "Settings") -> dict[str, Any]:
        """The settings that differ, with their values here."""
        own, others = self.facts(), other.facts()
        changes = {key: own.get(key) for key in own | others if own.get(key) != others.get(key)}
        if not changes and self.screens and other.screens and self.screens != other.screens:
            return {"screenshots": None}
        return changes


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if the folder has none."""
    finish_publishing(folder)
    path = folder / MANIFEST
    if not path.exists():
        return {}
    damaged = LockinError(f"{path} is damaged. Delete it and run the params file again; no measurement is lost.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        check_format(manifest.get("format", FORMAT), path)
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise damaged from None
    if not manifest.keys() >= {"params", "identity"}:
        raise damaged
    return manifest


def _as_data(params: Any) -> Any:
    """A folder may come from anyone, so its manifest cannot ask for code to be run, or for pages to be visited."""
    if not (isinstance(params, dict) and isinstance(params.get("model"), dict)):
        return params
    model = {key: value for key, value in params["model"].items() if key != "trust_remote_code"}
    return {key: value for key, value in params.items() if key not in NEVER_STORED} | {"model": model}


def with_first_defaults(params: Params, keys: Iterable[tuple[str, str]] = FIRST_DEFAULTS) -> Params:
    """For those of `keys` that the params do not name."""
    for section, key in keys:
        if key not in getattr(params, section).model_fields_set:
            params = with_changes(params, {section: {key: FIRST_DEFAULTS[section, key]}})
    return params


def _spacing_matters(params: Params) -> bool:
    """Whether the rule of spacing changes any prompt. Its question stands in for answers that only the dataset has."""
    task = params.task_record
    prefill = "" if params.model.endpoint else task.prefill
    words = params.prompts.options or task.letters or task.places or ["1", *re.findall(r"\w+", task.question)]
    is_in_replies = params.has_history and any(spacings_differ(prefill, word, task.ending) for word in words)
    return not task.clicks and (is_in_replies or is_open(prefill) != is_open(prefill, BY_WIDTH))


def stored_settings(folder: Path) -> Settings:
    if not (manifest := read_manifest(folder)):
        raise LockinError(f"{folder} holds no study. Give a params file, or run one with `lockin run`.")
    params = with_first_defaults(parse_params(_as_data(manifest["params"]), folder / MANIFEST))
    if "spacing" not in manifest and _spacing_matters(params):
        params = with_changes(params, {"spacing": BY_WIDTH})
    return Settings(with_absolute_paths(params, folder), manifest["identity"], manifest.get("screens"))


def home_of(folder: Path) -> Path:
    """The folder whose measurements a study uses: its own, unless it is a variant of another."""
    home = read_manifest(folder).get("home")
    above = (folder / home).resolve() if isinstance(home, str) else None
    return above if above and above in folder.resolve().parents else folder


@cache
def _library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def manifest_of(settings: Settings, model_info: dict[str, Any] | None, folder: Path, home: Path) -> dict[str, Any]:
    """The manifest for `folder`. `model_info` is None until the model has been loaded."""
    params = with_relative_paths(settings.params, folder)
    content = params.model_dump(exclude_unset=True)
    for section, key in FIRST_DEFAULTS:
        content.setdefault(section, {})[key] = getattr(getattr(params, section), key)
    manifest = {
        "format": FORMAT,
        "params": _as_data(content),
        "identity": settings.identity,
        "screens": settings.screens,
        "spacing": params.spacing,  # a manifest without it is older than that setting
        "model": model_info
        and {key: value for key, value in model_info.items() if key != "weights"},  # a sample, for no reader
        "libraries": _library_versions(),
    }
    return manifest if home.resolve() == folder.resolve() else manifest | {"home": relative(home, folder)}


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_atomic(folder / MANIFEST, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def copy_manifest(source: Path, folder: Path) -> None:
    """Give a folder inside a study that study's manifest, if it has one."""
    if manifest := read_manifest(source):
        moved = manifest_of(stored_settings(source), manifest.get("model"), folder, home_of(source))
        write_manifest(folder, moved)
