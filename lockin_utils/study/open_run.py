"""From a params file or a folder to a run, whose settings are then fixed."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_measure.identity import IN_MEMORY, identity_in_memory, model_identity, sampled_fingerprint
from lockin_measure.jobs.keys import model_info_key
from lockin_measure.model import Loaded
from lockin_measure.params import ModelParams, Params, load_params, require_one_language, with_changes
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
    with_absolute_paths,
    with_first_defaults,
    write_manifest,
)
from lockin_measure.storage.publishing import has_results
from lockin_measure.storage.store import Store
from lockin_measure.storage.tables import announce
from lockin_utils.study.run import Run
from lockin_utils.study.variants import variant_folder

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")  # any other name of a model is a path


def default_folder(params_file: Path) -> Path:
    """`outputs/<name>`, beside the `params` folder if the file is in one, and otherwise beside the file."""
    base = params_file.parent
    project = Path(os.path.normpath(base / "..")) if base.resolve().name == "params" else base
    return project / "outputs" / params_file.stem


def study_folder(source: str | Path, out: str | Path | None = None) -> Path:
    """Where the study of a params file lies, or that of a folder, unless `out` names another place."""
    if out:
        return Path(out)
    return Path(source) if Path(source).is_dir() else default_folder(Path(source))


def require_named_files(params: Params, has_own_model: bool = False) -> None:
    """What the user names must exist. A study's own copies never stand in for it."""
    named = {"dataset": params.dataset.path, "dataset.images": params.dataset.images} if params.dataset else {}
    if not (params.model.endpoint or has_own_model):
        models = {"model.name": params.model.name, "model.adapter": params.model.adapter}
        named |= {key: name for key, name in models.items() if name and not HUB_NAME.fullmatch(name)}
    for key, name in named.items():
        if name and not Path(name).exists():
            raise LockinError(
                f"{key}: {name} does not exist. In a params file, paths are relative to that file. To open a stored "
                "study without it, give the study's folder."
            )


def _params_of(source: Path) -> Params:
    if source.is_dir():
        return stored_settings(source).params
    return with_absolute_paths(load_params(source), source.parent)


def read_source(source: Path, out: str | Path | None = None) -> tuple[Params, Path]:
    """The params of a file or of a study's folder, with absolute paths, and the study's folder."""
    params, folder = _params_of(source), study_folder(source, out)
    if source.resolve() != folder.resolve():
        require_named_files(params)
    return params, folder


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
    """`lockin check` of release 0.1 stored a `model_info`, which would pin the dtype of a study that has not begun."""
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


def open_in(
    params: Params,
    folder: Path,
    *,
    own_screens: bool = False,
    own_model: bool = False,
    loaded: Loaded | None = None,
    may_contact: bool = False,
) -> Run:
    """The run in `folder`, or in a variant if that holds results of other settings.

    `own_screens` takes the study's own screenshots, without a look at whether their dataset has changed. `own_model`
    lets its record of the model stand in for one that is not here. `may_contact` says that the user has named the
    endpoint, and no folder.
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
    run = Run(Settings(params, identity, screens_digest(items, folder)), items, folder, store, loaded, may_contact)
    if not read_manifest(folder) or run.settings.changes_from(stored_settings(folder)):
        write_manifest(folder, run.tables.manifest(folder))
    return run


def _open(
    source: Path, out: str | Path | None, changes: Mapping[str, Any], loaded: Loaded | None, refresh: bool
) -> Run:
    params, folder = _params_of(source), study_folder(source, out)
    if changes:
        params = with_absolute_paths(with_changes(params, changes), source if source.is_dir() else source.parent)
    if not source.is_dir() or {"task", "prompts"} & set(changes):
        require_one_language(params)
    # Only what a study's own folder names, and the user has not named anew, may be missing.
    is_own_folder = source.resolve() == folder.resolve()
    own_dataset = is_own_folder and "dataset" not in changes
    own_model = is_own_folder and not {"name", "adapter"} & set(changes.get("model", {}))
    named = params.model_copy(update={"dataset": None}) if own_dataset else params
    require_named_files(named, has_own_model=own_model or bool(loaded))
    return open_in(
        params,
        folder,
        own_screens=own_dataset and not refresh,
        own_model=own_model,
        loaded=loaded,
        may_contact=not source.is_dir() or "endpoint" in changes.get("model", {}),
    )


def open_source(source: Path, out: Path | None) -> Run:
    """For a command."""
    return _open(source, out, {}, None, refresh=False)


def open_run(
    source: str | Path,
    out: str | Path | None = None,
    *,
    changes: Mapping[str, Any] | None = None,
    model: Any = None,
    processor: Any = None,
    refresh: bool = False,
) -> Run:
    """Open a study from its params file, or from its folder. Nothing is measured until it is asked for.

    `params/x.yaml` lives in `outputs/x` unless `out` is given. `changes` are laid over the params, as in
    `{"analysis": {"rank": 4}}`. `model` and `processor` are used in place of loading them. A params file's dataset is
    always compared with the study's copy; with `refresh`, so is a folder's.
    """
    if model is None and processor is not None:
        raise LockinError("A `processor` goes with a loaded `model`. Pass both.")
    run = _open(Path(source), out, changes or {}, None if model is None else (model, processor), refresh)
    folder = study_folder(source, out)
    if run.folder != folder:
        differing = run.settings.changes_from(stored_settings(folder)) if read_manifest(folder) else {}
        announce(
            run.folder,
            f"This run differs from the stored results in: {', '.join(differing or ['screenshots'])}.",
        )
    return run
