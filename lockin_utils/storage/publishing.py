"""A finished study is replaced whole or not at all.

The new one is made in a draft folder. One rename marks it ready, and its parts are then moved into place. If that is
cut short, whoever opens the study next completes it.
"""

import shutil
from pathlib import Path

import filelock

DRAFT, READY, LEFTOVERS = ".draft", ".ready", "leftovers"
RESULTS = ("tables", "figures", "notebooks")
GUARD, REPORT = "guard.safetensors", "report.html"


def is_finished(folder: Path) -> bool:
    return (folder / REPORT).exists()


def has_results(folder: Path) -> bool:
    return any((folder / "tables").rglob("*.csv"))


def new_draft(folder: Path) -> Path:
    draft = folder / DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    return draft


def publish(folder: Path, same_settings: bool) -> list[Path]:
    """Put the draft in place of the study.

    Results that the draft lacks, a user's own perhaps, stay if the settings are the same. Otherwise they go to
    `leftovers/`, and are returned.
    """
    draft = folder / DRAFT
    old = [path for name in RESULTS for path in (folder / name).rglob("*")] + [folder / GUARD]
    extras = [path.relative_to(folder) for path in old if path.is_file()]
    extras = [path for path in extras if not (draft / path).exists()]
    for path in extras:
        copy = (draft if same_settings else folder / LEFTOVERS) / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / path, copy)
    draft.rename(folder / READY)
    finish_publishing(folder)
    return [] if same_settings else extras


def finish_publishing(folder: Path) -> None:
    ready = folder / READY
    if not ready.exists():
        return
    with filelock.FileLock(folder / ".lock-publishing"):
        if (ready / REPORT).exists():  # the report moves last, and the guard just before it
            (folder / REPORT).unlink(missing_ok=True)
        if (ready / "tables").exists():
            (folder / GUARD).unlink(missing_ok=True)
        for name in (*RESULTS, "scenes", "manifest.json", GUARD, REPORT):
            if (ready / name).is_dir():
                shutil.rmtree(folder / name, ignore_errors=True)
            if (ready / name).exists():
                (ready / name).replace(folder / name)
        shutil.rmtree(ready, ignore_errors=True)
