"""What a user names: a params file or a study's folder. From that, the params and where the study lies."""

import os
import re
from pathlib import Path

from lockin_kit.errors import LockinError
from lockin_measure.params import Params, load_params
from lockin_measure.storage.manifest import (
    stored_settings,
    with_absolute_paths,
)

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


def params_of(source: Path) -> Params:
    if source.is_dir():
        return stored_settings(source).params
    return with_absolute_paths(load_params(source), source.parent)


def read_source(source: Path, out: str | Path | None = None) -> tuple[Params, Path]:
    """The params of a file or of a study's folder, with absolute paths, and the study's folder."""
    params, folder = params_of(source), study_folder(source, out)
    if source.resolve() != folder.resolve():
        require_named_files(params)
    return params, folder
