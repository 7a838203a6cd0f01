"""Pairs of screens of real desktops, from ScreenAgent's recordings. data/desktops/CREDITS.md describes them."""

import math
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from PIL import Image

from lockin_utils import estimate

PAIRS = Path(__file__).parent.parent / "data/desktops/pairs.csv"
TOLERANCE = 12  # pixels


def screenshot(recordings: Path, session: str, name: str) -> Path:
    return recordings / "data/ScreenAgent/train" / session / "images" / f"{name}.jpg"


def _status(found: str, point: tuple[float, float] | None, then: tuple[float, float]) -> str:
    return found if point is None else "same" if math.dist(point, then) <= 3 else "moved"


def outcomes(recordings: Path, methods: dict[str, Callable]) -> pd.DataFrame:
    """An answer is right if it gives the control's place, or says `gone` of one that is."""
    rows = []
    for pair in pd.read_csv(PAIRS).itertuples():
        then, now = (
            Image.open(screenshot(recordings, pair.session, own)).convert("RGB") for own in (pair.then, pair.now)
        )
        place = {"same": (pair.x, pair.y), "moved": (pair.now_x, pair.now_y)}.get(pair.truth)
        for name, method in methods.items():
            found, point = method(then, (pair.x, pair.y), now)
            is_right = math.dist(point, place) <= TOLERANCE if point and place else found == pair.truth
            row = {"item": pair.Index, "scene": pair.session, "part": pair.part, "method": name, "right": is_right}
            rows.append(row | {"status": _status(found, point, (pair.x, pair.y)), "unsure": found == "unsure"})
    return pd.DataFrame(rows)


def summary(table: pd.DataFrame) -> dict[str, dict[str, list]]:
    """Pairs that are `held out, said to have moved` are no sample, so they count only for that status's precision."""
    results = {}
    for part in ("development", "held out"):
        sample = table[table.part == part].assign(wrong=lambda rows: ~rows.right & ~rows.unsure)
        every = table[table.part.str.startswith(part) & ~table.unsure]
        counted = every[(every.part == part) | ((every.status == "moved") & (every.method == "recheck"))]
        results[part] = {
            "all": estimate(sample, ["right", "unsure", "wrong"], "method").to_dict("records"),
            "precision": estimate(counted, "right", ["method", "status"]).to_dict("records"),
        }
    return results
