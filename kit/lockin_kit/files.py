"""Atomic writes, content hashes and relative paths."""

import hashlib
import json
import os
import stat
import uuid
from pathlib import Path

from lockin_kit.errors import LockinError


def holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.read_bytes() == data


def _mode_for(path: Path, original: Path | None, usual: int) -> int:
    if path.is_file():
        return stat.S_IMODE(path.stat().st_mode)
    return stat.S_IMODE(usual & (original.stat().st_mode | stat.S_IWUSR) if original else usual)


def write_atomic(path: Path, content: bytes | str, original: Path | None = None) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves the old file or the new one.

    A private file stays private: it keeps its permissions, and a new copy of `original` allows no more than that.
    """
    data = content.encode() if isinstance(content, str) else content
    if holds(path, data):
        return
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        mode = _mode_for(path, original, usual=partial.stat().st_mode)
        partial.chmod(mode | stat.S_IWUSR)
        partial.write_bytes(data)
        partial.chmod(mode)
        partial.replace(path)
    except OSError as error:
        raise LockinError(
            f"Could not write {path}: {error.strerror}. What was stored before is intact; fix that and run again."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def copy_atomic(original: Path, path: Path) -> None:
    write_atomic(path, original.read_bytes(), original)


def is_hidden(name: str | Path) -> bool:
    """Whether a relative path is, or lies in, what a program keeps for itself, as JupyterLab does its checkpoints."""
    return any(part.startswith(".") for part in Path(name).parts)


def digest(content: object) -> str:
    """64 bits of SHA-256, in hex, of bytes or of anything that JSON can spell."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The whole SHA-256 of a file of any size."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_inside(path: Path, folder: Path) -> bool:
    """Once every link has been followed."""
    return path.resolve().is_relative_to(folder.resolve())


def relative(path: str | Path, start: Path) -> str:
    """The way from the folder `start` to `path`. Between two Windows drives there is none, so it stays absolute."""
    whole = Path(path).resolve()
    try:
        return Path(os.path.relpath(whole, start.resolve())).as_posix()
    except ValueError:
        return whole.as_posix()
