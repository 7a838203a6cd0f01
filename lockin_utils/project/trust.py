"""Whose code may be run without being asked for. A study may come from anyone, and its notebooks are code.

What this user has run before is on record in their own data folder, and never in a study.
"""

import contextlib
import secrets
from pathlib import Path

from platformdirs import user_data_path

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, write_atomic
from lockin_utils.project.files import SHIPPED, notebooks_in

NOTEBOOK_FOLDERS = ("notebooks", "lab")  # of a project; a kernel works in one of these
TOKEN = "outputs/.project"  # random, and of no worth without the user's record


def _record(kind: str, content: str) -> Path:
    """Named by the digest. It holds the content too, since that digest is too short to stand for it."""
    return user_data_path("visual-lockin") / "has-run" / f"{kind}-{digest(content)}"


def _remember(kind: str, content: str) -> None:
    with contextlib.suppress(LockinError):  # with a home that cannot be written to, less is trusted
        write_atomic(_record(kind, content), content)


def _is_remembered(kind: str, content: str) -> bool:
    record = _record(kind, content)
    return record.exists() and record.read_bytes() == content.encode()


def _name_of(project: Path) -> str:
    """Its path and its token, so that another project that is unpacked in its place is not taken for it."""
    token = project / TOKEN
    return f"{project.resolve()} {token.read_bytes()!r}" if token.is_file() else ""


def remember_project(project: Path) -> None:
    if not (notebooks_in(project) and (project / TOKEN).parent.is_dir()):
        return  # else whatever is unpacked there later would count as run
    with contextlib.suppress(LockinError):
        if not _name_of(project):
            write_atomic(project / TOKEN, secrets.token_hex())
        _remember("project", _name_of(project))


def remember_code(code: str) -> None:
    _remember("code", code)


def has_run(code: str) -> bool:
    return _is_remembered("code", code)


def is_own_project(project: Path) -> bool:
    """Whether the user stands in it, or has run its notebooks with `lockin run`."""
    project, here = project.resolve(), Path.cwd().resolve()
    stands_in_it = here == project or (here.parent == project and here.name in NOTEBOOK_FOLDERS)
    return stands_in_it or project == SHIPPED.resolve() or _is_remembered("project", _name_of(project))
