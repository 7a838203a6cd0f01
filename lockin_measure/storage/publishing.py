"""A command's results replace those in a folder whole or not at all.

They are made in a draft folder. One rename marks it ready, and its files are then moved into place. If that is cut
short, whoever opens the folder next completes it.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from lockin_kit import ownership
from lockin_kit.errors import LockinError
from lockin_kit.files import copy_atomic, holds, is_hidden, write_atomic

DRAFT, READY = ".draft", ".ready"
REMOVED = ".removed"  # in a draft, an empty file for each one that is to go
VARIANTS, REPORT, MANIFEST = "variants", "report.html", "manifest.json"
SCREENS = "screens"  # a command that takes screenshots of its own keeps them in `<its folder>/screens`
RESULTS = ("tables", "figures", "notebooks", REPORT)


def is_finished(folder: Path) -> bool:
    """Whether a command has published results here, which a notebook then leaves as they are."""
    return (folder / REPORT).exists() or any(folder.glob("notebooks/*.ipynb"))


def has_results(folder: Path) -> bool:
    return any(name.endswith(".csv") for name in files_in(folder, ["tables"]))


def files_in(folder: Path, parts: Iterable[str]) -> list[str]:
    """The files that are, or lie in, these parts of a folder, as paths from it. Hidden ones are left out."""
    paths = [path for part in parts for path in (folder / part, *(folder / part).rglob("*")) if path.is_file()]
    names = [path.relative_to(folder).as_posix() for path in paths]
    return [name for name in names if not is_hidden(name)]


def copy_files(source: Path, folder: Path, names: Iterable[str]) -> None:
    """The copies are ours to replace, whoever wrote the originals."""
    names = list(names)
    recorded = [name for name in names if name != MANIFEST and not is_screenshot(name)]
    with ownership.recording(folder, {name: (source / name).read_bytes() for name in recorded}):
        for name in names:
            copy_atomic(source / name, folder / name)


def is_screenshot(name: str) -> bool:
    """A screenshot is never written over, so it needs no record."""
    parts = Path(name).parts
    return (parts[0] == "scenes" or parts[1:2] == (SCREENS,)) and not name.endswith((".csv", ".json"))


def further_screenshots(folder: Path) -> list[str]:
    """Those that are no item's."""
    return files_in(folder, [path.relative_to(folder).as_posix() for path in folder.glob(f"[!.]*/{SCREENS}")])


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    if (folder / "notebooks/inspect_cases.ipynb").exists():
        raise LockinError(f"{folder} holds your own notebooks, which results would replace. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise LockinError(f"Another run is at work in {folder}. Wait for it, or give this one its own --out.") from None
    with lock:
        yield


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A new, empty draft. Unless it is published, it is thrown away."""
    finish_publishing(folder)
    draft = folder / DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _published_parts(draft: Path) -> list[str]:
    return files_in(draft, [path.name for path in draft.iterdir() if path.name != ownership.LEFTOVERS])


def publish(folder: Path, outdated: Iterable[str] = (), unused: Iterable[str] = ()) -> None:
    """Put the draft's files in place.

    The files `outdated` do not belong with them: they are set aside. Those `unused` are copies, and are deleted.
    """
    draft = folder / DRAFT
    new, outdated = set(_published_parts(draft)), set(outdated)
    unchanged = {name for name in new if holds(folder / name, (draft / name).read_bytes())}
    edited = ownership.foreign(folder, new - unchanged - outdated - {MANIFEST})
    ownership.set_aside(folder, outdated, "results of other settings or notebooks")
    ownership.set_aside(folder, edited, ownership.NOT_OURS)
    for name in unchanged:  # it may be a copy of an edited file, which must not pass for ours
        (draft / name).unlink()
    for name in {*outdated, *unused} - new:
        write_atomic(draft / REMOVED / name, b"")
    draft.rename(folder / READY)
    finish_publishing(folder)


def finish_publishing(folder: Path) -> None:
    ready = folder / READY
    if not ready.exists():
        return
    with filelock.FileLock(folder / ".lock-publishing"):
        if not ready.exists():
            return
        names = sorted(_published_parts(ready), key=lambda name: name == REPORT)  # a report stands for a whole study
        if REPORT in names and (folder / REPORT).exists():
            shutil.copymode(folder / REPORT, ready / REPORT)
            (folder / REPORT).unlink()
        for name in files_in(ready / REMOVED, ["."]):
            (folder / name).unlink(missing_ok=True)
        copy_files(ready, folder, names)
        shutil.rmtree(ready)


def remove_if_spent(variant: Path, study: Path) -> None:
    """Delete a variant that only held the screenshots which `study` now has. With any other file, it stays whole."""
    paths = [path for path in variant.rglob("*") if not path.is_dir() or path.is_symlink()]
    names = {path.relative_to(variant).as_posix() for path in paths} - {MANIFEST, ownership.RECORD}
    copies = {name for name in files_in(variant, ["scenes"]) if holds(study / name, (variant / name).read_bytes())}
    if names <= copies:
        shutil.rmtree(variant)
