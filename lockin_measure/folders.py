"""Which folder holds the study of some params: the one that was named, or a variant if that has other settings."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_measure.identity import IN_MEMORY, identity_in_memory, model_identity, sampled_fingerprint
from lockin_measure.jobs.keys import model_info_key
from lockin_measure.model import Loaded
from lockin_measure.params import ModelParams, Params
from lockin_measure.stimuli.items import (
    copy_scenes,
    is_current,
    is_same_dataset,
    is_stored,
    load_items,
    require_dataset_elsewhere,
    screens_digest,
    spec_of,
)
from lockin_measure.storage.manifest import (
    FIRST_DEFAULTS,
    Settings,
    home_of,
    read_manifest,
    stored_settings,
    with_first_defaults,
)
from lockin_measure.storage.publishing import VARIANTS, has_results
from lockin_measure.storage.store import Store


class Located(NamedTuple):
    settings: Settings
    items: pd.DataFrame
    folder: Path
    store: Store


def variant_folder(home: Path, changes: Mapping[str, Any], settings: Settings, salt: object = None) -> Path:
    """As in `variants/rank-4-1c9e02`: what differs, and a digest of all the settings."""
    words = []
    for key, value in changes.items():
        words.append(key.rpartition(".")[2])
        if isinstance(value, str | int | float):
            words.append(str(value).rpartition("/")[2])
    label = re.sub(r"[^\w.]+", "-", "-".join(words))[:40].strip("-")
    return home / VARIANTS / f"{label}-{digest([settings.facts(), salt])[:6]}"


def _as_first_named(identity: dict[str, Any], checkpoint: Path, store: Store) -> dict[str, Any]:
    """A store that knows the checkpoint by its sampled fingerprint keeps that name, until the checkpoint changes."""
    first = identity | {"name": sampled_fingerprint(checkpoint)}
    dtypes = get_args(ModelParams.model_fields["dtype"].annotation)
    if not any(model_info_key(first, dtype) in store.records for dtype in dtypes):
        return identity
    link = digest(["checkpoint", first["name"]])
    with contextlib.suppress(LockinError):  # the study may be read-only
        store.put("model", {link: {"fingerprint": identity["name"]}})
    linked = store.records.get(link, {}).get("fingerprint", identity["name"])
    return first if linked == identity["name"] else identity


def _identity(params: ModelParams, store: Store) -> dict[str, Any]:
    identity = model_identity(params)
    if not params.endpoint and Path(params.name).is_dir():
        return _as_first_named(identity, Path(params.name), store)
    return identity


def _with_absent_model(identity: dict[str, Any], params: ModelParams, stored: Settings) -> dict[str, Any]:
    """A study that is opened by its folder keeps the model that it measured, if that did not come along."""
    for key in ("name", "adapter"):
        name, measured = getattr(params, key), stored.identity.get(key)
        is_absent = name and (not Path(name).is_dir() or str(measured).startswith(IN_MEMORY))
        if is_absent and name == getattr(stored.params.model, key):
            identity = identity | {key: measured}
    return identity


def _drop_unused_model_infos(store: Store) -> Store:
    """`lockin check` of release 0.1 recorded the model, which would pin the dtype of a study that has not begun."""
    is_only_model_infos = all("depth" in record and "token_budget" not in record for record in store.records.values())
    if not (store.records and is_only_model_infos):
        return store
    for path in store.folder.glob("model.*.safetensors"):
        path.unlink(missing_ok=True)
    return Store(store.folder)


def _as_first_measured(params: Params, stored: Settings) -> Params:
    """A default that has changed since does not change a study: only the user does, by naming the key."""
    facts = stored.facts()
    return with_first_defaults(params, [key for key, value in FIRST_DEFAULTS.items() if facts[".".join(key)] == value])


def _what_differs(settings: Settings, folder: Path, spec: dict[str, Any]) -> dict[str, Any]:
    """The settings that keep this run from the results in `folder`."""
    if not has_results(folder):
        return {}
    if not read_manifest(folder):
        return {"manifest": None}
    stored = stored_settings(folder)
    if changes := settings.changes_from(stored):
        return changes
    if is_stored(folder) and not is_current(folder, settings.params, spec):
        return {"screenshots": None}
    screens = screens_digest(load_items(settings.params, folder, spec), folder)
    return Settings(settings.params, settings.identity, screens).changes_from(stored)


def locate(params: Params, folder: Path, own_screens: bool, own_model: bool, loaded: Loaded | None) -> Located:
    """Fix a study's settings, and gather its items.

    `own_screens` takes the study's own screenshots, without a look at whether their dataset has changed. `own_model`
    lets its record of the model stand in for one that is not here.
    """
    checkpoints = [Path(name).resolve() for name in (params.model.name, params.model.adapter) if name]
    if folder.resolve() in checkpoints:
        raise LockinError(f"{folder} holds the model, which is known by its files. Choose another --out for the study.")
    home = home_of(folder)
    require_dataset_elsewhere(params, home)
    store = _drop_unused_model_infos(Store(home / "measurements"))
    stored = stored_settings(folder) if read_manifest(folder) else None
    if loaded:
        identity = identity_in_memory(params.model, loaded)
    else:
        identity = _identity(params.model, store)
        if stored and own_model:
            identity = _with_absent_model(identity, params.model, stored)
    spec = spec_of(params, look_at_source=not own_screens)
    if stored and (store.records or has_results(folder)):
        is_same_study = (identity, params.task) == (stored.identity, stored.params.task)
        if is_same_study and is_same_dataset(folder, spec):
            params = _as_first_measured(params, stored)

    settings = Settings(params, identity)
    while changes := _what_differs(settings, folder, spec):
        salt = [folder.resolve().name, spec] if "screenshots" in changes or "manifest" in changes else None
        variant = variant_folder(home, changes, settings, salt)
        if not is_stored(variant):
            copy_scenes(folder, variant)
        folder = variant

    items = load_items(params, folder, spec)
    return Located(Settings(params, identity, screens_digest(items, folder)), items, folder, store)
