"""From a params file or a folder to a run, whose settings are then fixed."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_utils.model.identity import IN_MEMORY, model_identity, sampled_fingerprint
from lockin_utils.params import ModelParams, Params, load_params, require_one_language, with_changes
from lockin_utils.stimuli.items import (
    copy_scenes,
    is_current,
    is_stored,
    load_items,
    request_for,
    require_dataset_elsewhere,
    screens_digest,
)
from lockin_utils.storage.manifest import (
    FIRST_DEFAULTS,
    Settings,
    home_of,
    read_manifest,
    stored_settings,
    with_absolute_paths,
    with_first_defaults,
    write_manifest,
)
from lockin_utils.storage.publishing import has_results
from lockin_utils.storage.store import Store
from lockin_utils.storage.tables import announce
from lockin_utils.study.keys import card_key
from lockin_utils.study.run import Run
from lockin_utils.study.variants import variant_folder

if TYPE_CHECKING:
    from lockin_utils.model.loading import Loaded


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


def read_source(source: Path, out: str | Path | None = None) -> tuple[Params, Path]:
    """The params of a file or of a study's folder, with absolute paths, and the study's folder."""
    if source.is_dir():
        return stored_settings(source).params, study_folder(source, out)
    return with_absolute_paths(load_params(source), source.parent), study_folder(source, out)


def _as_first_named(identity: dict[str, Any], checkpoint: Path, store: Store) -> dict[str, Any]:
    """A store that knows the checkpoint by its sampled fingerprint keeps that name, until the checkpoint changes."""
    first = identity | {"name": sampled_fingerprint(checkpoint)}
    dtypes = get_args(ModelParams.model_fields["dtype"].annotation)
    if not any(card_key(first, dtype) in store.records for dtype in dtypes):
        return identity
    link = digest(["checkpoint", first["name"]])
    with contextlib.suppress(LockinError):  # the study may be read-only
        store.put("model", {link: {"fingerprint": identity["name"]}})
    linked = store.records.get(link, {}).get("fingerprint", identity["name"])
    return first if linked == identity["name"] else identity


def _is_far_away(name: str | None, stored_name: str | None) -> bool:
    """Whether `name` is the stored study's local checkpoint, which did not come along with it."""
    if not (name and stored_name) or Path(name).exists():
        return False
    is_a_path = stored_name.startswith(".") or Path(stored_name).is_absolute()
    return is_a_path and Path(name).name == Path(stored_name).name


def _identity(params: ModelParams, store: Store, stored: Settings | None, as_stored: bool) -> dict[str, Any]:
    identity = model_identity(params)
    is_as_stored = stored is not None and as_stored and params.name == stored.params.model.name
    if stored and is_as_stored and stored.identity["name"].startswith(IN_MEMORY):
        return identity | {"name": stored.identity["name"]}
    if params.endpoint:
        return identity
    if Path(params.name).is_dir():
        identity = _as_first_named(identity, Path(params.name), store)
    for key in ("name", "adapter"):
        if stored and _is_far_away(getattr(params, key), getattr(stored.params.model, key)):
            identity[key] = stored.identity[key]
    return identity


def _drop_unused_cards(store: Store) -> Store:
    """`lockin check` of release 0.1 stored a card, which would pin the dtype of a study that has not begun."""
    is_only_cards = all("depth" in record and "token_budget" not in record for record in store.records.values())
    if not (store.records and is_only_cards):
        return store
    for path in store.folder.glob("model.*.safetensors"):
        path.unlink(missing_ok=True)
    return Store(store.folder)


def _as_first_measured(params: Params, identity: dict[str, Any], stored: Settings) -> Params:
    """A default that has changed since does not change a study: only the user does, by naming the key."""
    first = stored.params
    if (identity, params.task, params.screens_name) != (stored.identity, first.task, first.screens_name):
        return params
    facts = stored.facts()
    return with_first_defaults(params, [key for key, value in FIRST_DEFAULTS.items() if facts[".".join(key)] == value])


def _what_differs(settings: Settings, folder: Path, request: dict[str, Any]) -> dict[str, Any]:
    """The settings that keep this run from the results in `folder`."""
    if not has_results(folder):
        return {}
    if not read_manifest(folder):
        return {"manifest": None}
    stored = stored_settings(folder)
    if changes := settings.changes_from(stored):
        return changes
    if is_stored(folder) and not is_current(folder, settings.params, request):
        return {"screenshots": None}
    screens = screens_digest(load_items(settings.params, folder, request), folder)
    return Settings(settings.params, settings.identity, screens).changes_from(stored)


def open_in(
    params: Params, folder: Path, as_stored: bool = False, loaded: "Loaded | None" = None, may_contact: bool = False
) -> Run:
    """The run in `folder`, or in a variant if that holds results of other settings.

    `as_stored` takes the study's own screenshots, without a look at whether their dataset has changed. `may_contact`
    says that the user has named the endpoint, and no folder.
    """
    checkpoints = [Path(name).resolve() for name in (params.model.name, params.model.adapter) if name]
    if folder.resolve() in checkpoints:
        raise LockinError(f"{folder} holds the model, which is known by its files. Choose another --out for the study.")
    home = home_of(folder)
    require_dataset_elsewhere(params, home)
    store = _drop_unused_cards(Store(home / "measurements"))
    stored = stored_settings(folder) if read_manifest(folder) else None
    if loaded:
        from lockin_utils.model.loading import identity_in_memory

        identity = identity_in_memory(params.model, loaded)
    else:
        identity = _identity(params.model, store, stored, as_stored)
    if stored and (store.records or has_results(folder)):
        params = _as_first_measured(params, identity, stored)
    request = request_for(params, look_at_source=not as_stored)

    settings = Settings(params, identity)
    while changes := _what_differs(settings, folder, request):
        salt = [folder.resolve().name, request] if "screenshots" in changes or "manifest" in changes else None
        variant = variant_folder(home, changes, settings, salt)
        if not is_stored(variant):
            copy_scenes(folder, variant)
        folder = variant

    items = load_items(params, folder, request)
    run = Run(Settings(params, identity, screens_digest(items, folder)), items, folder, store, loaded, may_contact)
    if not read_manifest(folder) or run.settings.changes_from(stored_settings(folder)):
        write_manifest(folder, run.tables.manifest(folder))
    return run


def open_source(source: Path, out: Path | None) -> Run:
    """For a command."""
    params, folder = read_source(source, out)
    if not source.is_dir():
        require_one_language(params)
    return open_in(params, folder, as_stored=source.is_dir(), may_contact=not source.is_dir())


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
    source = Path(source)
    params, folder = read_source(source, out)
    if changes:
        params = with_absolute_paths(with_changes(params, changes), source if source.is_dir() else source.parent)
    if not source.is_dir() or {"task", "prompts"} & set(changes or ()):
        require_one_language(params)
    if model is None and processor is not None:
        raise LockinError("A `processor` goes with a loaded `model`. Pass both.")
    loaded = None if model is None else (model, processor)
    names_endpoint = not source.is_dir() or "endpoint" in (changes or {}).get("model", {})
    run = open_in(params, folder, source.is_dir() and not refresh, loaded, names_endpoint)
    if run.folder != folder:
        differing = run.settings.changes_from(stored_settings(folder)) if read_manifest(folder) else {}
        announce(
            run.folder,
            f"This run differs from the stored results in: {', '.join(differing or ['screenshots'])}.",
        )
    return run
