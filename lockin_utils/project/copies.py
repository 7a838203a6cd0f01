"""The copies of a checkout's notebooks in `lab/`. Each knows the cells that it was made of, so an edit can be told
from a save that only followed opening it or running it."""

import json
from pathlib import Path

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_utils.project.outline import cells_of

FOLDER = "lab"
COPIED_CELLS = "lockin_copied_cells"  # a key of a copy's metadata, with a digest of each cell's text


def copied_cells(copy: Path) -> list[str]:
    """Empty if the notebook is no copy of ours."""
    try:
        return list(json.loads(copy.read_bytes())["metadata"][COPIED_CELLS])
    except (ValueError, LookupError, TypeError):
        return []


def is_unedited(copy: Path) -> bool:
    try:
        written = [cell.source for cell in cells_of(copy) if cell.source.strip()]  # running the last cell adds one
    except LockinError:
        return False
    return list(map(digest, written)) == copied_cells(copy) != []
