"""A command replaces a file only if it wrote that file itself, and nobody has changed it since.

A hidden record in a folder holds the digest of each file that was written there.
"""

import json
from pathlib import Path

from lockin_kit.errors import LockinError
from lockin_kit.files import file_digest, write_atomic

RECORD = ".lockin-written.json"


def _recorded(folder: Path) -> dict[str, str]:
    record = folder / RECORD
    return json.loads(record.read_bytes()) if record.exists() else {}


def require_own(path: Path) -> None:
    """Refuse to replace someone else's file. Call it before long work, so that the refusal comes first."""
    if not path.exists():
        return
    if not path.is_file() or _recorded(path.parent).get(path.name) != file_digest(path):
        raise LockinError(f"{path} exists, and is not as lockin wrote it. Name another file, or move that one away.")


def write_own(path: Path, content: bytes | str) -> None:
    require_own(path)
    write_atomic(path, content)
    record = _recorded(path.parent) | {path.name: file_digest(path)}
    write_atomic(path.parent / RECORD, json.dumps(record, indent=0, sort_keys=True))
