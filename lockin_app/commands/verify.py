"""`lockin test`: execute a study's stored notebooks again under nbval, and compare what they show."""

import ast
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from lockin_app.pipeline.batch import kernel_environment
from lockin_app.pipeline.notebooks import project_for
from lockin_kit.errors import LockinError
from lockin_measure.jobs.measurements import FORBID
from lockin_utils.project.files import notebooks_in, sources_in
from lockin_utils.project.outline import cells_of

# A study's folder supplies pytest with no settings, no plugins and no packages.
NOTHING_OF_ITS_OWN = ("--noconftest", "-c", os.devnull, "-p", "lockin_app.commands.plain_folders")
NBVAL = ("-m", "pytest", "--nbval", "--nbval-current-env", "-p", "no:cacheprovider", *NOTHING_OF_ITS_OWN)


def _only_sets_values(code: str) -> bool:
    """As papermill's cell of parameters does."""
    try:
        for statement in ast.parse(code).body:
            if not (isinstance(statement, ast.Assign) and all(isinstance(own, ast.Name) for own in statement.targets)):
                return False
            ast.literal_eval(statement.value)
    except (SyntaxError, ValueError, TypeError):
        return False
    return True


def _code_of(notebook: Path) -> list[str]:
    return [cell.source for cell in cells_of(notebook) if cell.kind == "code" and not _only_sets_values(cell.source)]


def _is_executed_from(stored: Path, source: Path | None) -> bool:
    return source is not None and _code_of(stored) == _code_of(source)


def _notebooks_of(study: Path, trusts_it: bool) -> list[Path]:
    stored, sources = notebooks_in(study), sources_in(project_for(study))
    unlike = [name for name, path in stored.items() if not _is_executed_from(path, sources.get(name))]
    if unlike and not trusts_it:
        raise LockinError(
            f"{study} was made by other code than this project has, in {', '.join(unlike)}. Bring it up to date with "
            "`lockin run`. Or read its notebooks, and let them run as they are with `lockin test --trust`."
        )
    return list(stored.values())


def verify(studies: Sequence[Path], trusts_them: bool) -> bool:
    """By default, every study in `outputs`. No model is loaded, so the stored measurements must suffice."""
    for study in studies:
        if not notebooks_in(study):
            raise LockinError(f"{study} holds no executed notebook. Run its params file first.")
    studies = studies or sorted(Path("outputs").glob("[!.]*"))
    notebooks = [notebook for study in studies for notebook in _notebooks_of(study, trusts_them)]
    if not notebooks:
        raise LockinError("There is no executed notebook in outputs/ to check. Run a study first, as with `make`.")
    command = [sys.executable, *NBVAL, "--rootdir", os.curdir, "--quiet", *map(str, notebooks)]
    return subprocess.run(command, env=kernel_environment() | {FORBID: "1"}, check=False).returncode == 0
