"""A command replaces a file only if it wrote that file itself, and nobody has changed it since.

A hidden record in a folder holds the digest of each file that was written there. Any other file is someone else's: if
the user named it as the output, it is refused, and inside a folder of results it is set aside.
"""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import copy_atomic, digest, holds, relative, write_atomic

RECORD, LEFTOVERS = ".lockin-written.json", "leftovers"
NOT_OURS = "edited, or not known to be lockin's"


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # then no file counts as ours, which loses nothing
        return {}


def _update(folder: Path, digests: Mapping[str, str]) -> None:
    if digests:
        write_atomic(folder / RECORD, json.dumps(_recorded(folder) | dict(digests), indent=0, sort_keys=True) + "\n")


@contextmanager
def recording(folder: Path, files: Mapping[str, bytes]) -> Iterator[None]:
    """Write these files inside this, and they are ours. Here and below, a name is a path from `folder`.

    Meanwhile the record has the old digest and the new, so a file is ours at whatever moment a kill comes.
    """
    old = _recorded(folder)
    new = {name: digest(data) for name, data in files.items()}
    _update(folder, {name: f"{old.get(name, '')} {new[name]}".strip() for name in new})
    yield
    _update(folder, new)


def foreign(folder: Path, names: Iterable[str]) -> list[str]:
    """Those that exist, and are not as we wrote them."""
    recorded = _recorded(folder)
    present = [name for name in names if (folder / name).is_file()]
    return [name for name in present if digest((folder / name).read_bytes()) not in str(recorded.get(name)).split()]


def set_aside(folder: Path, names: Iterable[str], reason: str) -> None:
    """Copy files that are about to be replaced or removed to a new folder in `leftovers/`, and say so."""
    if not (names := sorted(names)):
        return
    aside = folder / LEFTOVERS / f"{datetime.now():%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    for name in names:
        copy_atomic(folder / name, aside / name)
    listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    tell(f"Set aside in {relative(aside, Path())}, as {reason}: {listed}.")


def write_results(folder: Path, files: Mapping[str, bytes | str]) -> None:
    """Write files into a folder of results. Someone else's are set aside first."""
    data = {name: content.encode() if isinstance(content, str) else content for name, content in files.items()}
    changed = {name: own for name, own in data.items() if not holds(folder / name, own)}
    set_aside(folder, foreign(folder, changed), NOT_OURS)
    with recording(folder, changed):
        for name, own in changed.items():
            write_atomic(folder / name, own)


def require_own(path: Path) -> None:
    """Refuse to replace someone else's file. Call it before long work, so that the refusal comes first."""
    if path.is_dir() or foreign(path.parent, [path.name]):
        raise LockinError(f"{path} exists, and is not as lockin wrote it. Name another file, or move that one away.")


def write_own(path: Path, content: bytes | str) -> None:
    """Write the file that the user named."""
    require_own(path)
    write_results(path.parent, {path.name: content})
