"""From a params file or a folder to a run, whose settings are then fixed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lockin_kit.errors import LockinError
from lockin_measure.folders import locate
from lockin_measure.model import Loaded
from lockin_measure.params import Params, require_one_language, with_changes
from lockin_measure.sources import params_of, require_named_files, study_folder
from lockin_measure.storage.manifest import (
    read_manifest,
    stored_settings,
    with_absolute_paths,
    write_manifest,
)
from lockin_measure.storage.tables import announce
from lockin_utils.study.run import Run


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

    `may_contact` says that the user has named the endpoint, and no folder. `locate` explains the others.
    """
    settings, items, folder, store = locate(params, folder, own_screens, own_model, loaded)
    run = Run(settings, items, folder, store, loaded, may_contact)
    if not read_manifest(folder) or run.settings.changes_from(stored_settings(folder)):
        write_manifest(folder, run.tables.manifest(folder))
    return run


def _open(
    source: Path, out: str | Path | None, changes: Mapping[str, Any], loaded: Loaded | None, refresh: bool
) -> Run:
    params, folder = params_of(source), study_folder(source, out)
    if changes:
        params = with_absolute_paths(with_changes(params, changes), source if source.is_dir() else source.parent)
    if not source.is_dir() or {"task", "prompts"} & set(changes):  # a stored study opens in the words that it has
        require_one_language(params)
    # Only what a study's own folder names, and the user has not named anew, may be missing.
    is_own_folder = source.resolve() == folder.resolve()
    keeps_its_dataset = is_own_folder and "dataset" not in changes
    keeps_its_model = is_own_folder and not {"name", "adapter"} & set(changes.get("model", {}))
    named = params.model_copy(update={"dataset": None}) if keeps_its_dataset else params
    require_named_files(named, has_own_model=keeps_its_model or bool(loaded))
    return open_in(
        params,
        folder,
        own_screens=keeps_its_dataset and not refresh,
        own_model=keeps_its_model,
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
