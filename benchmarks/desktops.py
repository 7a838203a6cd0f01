"""Pairs of screens of real desktops, from ScreenAgent's recordings. data/desktops/CREDITS.md describes them."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from PIL import Image

from lockin_utils import estimate, recheck

PAIRS = Path(__file__).parent.parent / "data/desktops/pairs.csv"
# Each pair of which this release or the last says `moved`, and whether it is the same control there (model-labelled).
MOVES = Path(__file__).parent / "desktop_moves.csv"
TOLERANCE = 12  # pixels
LATER = (1, 2, 3, 5)  # steps from a click to the screens on which it is looked for


class Step(NamedTuple):
    name: str  # of its screenshot
    click: tuple[int, int] | None  # its first action, if that is a click
    words: str


def screenshot(recordings: Path, session: str, name: str) -> Path:
    return recordings / "data/ScreenAgent/train" / session / "images" / f"{name}.jpg"


def _step(record: dict) -> Step:
    actions = [own for own in record["actions"] if own["action_type"] in ("MouseAction", "KeyboardAction")]
    is_a_click = actions and actions[0].get("mouse_action_type") in ("click", "double_click")
    place = actions[0].get("mouse_position") if is_a_click else None
    click = (place["width"], place["height"]) if place else None
    return Step(Path(record["saved_image_name"]).stem, click, record.get("LLM_response_editer_en", ""))


def sessions(recordings: Path) -> dict[str, list[Step]]:
    """The steps as people corrected them. Later clicks of a step were made on screens that were not saved."""
    found = {}
    for folder in sorted((recordings / "data/ScreenAgent/train").iterdir()):
        steps = [_step(json.loads(file.read_bytes())) for file in sorted(folder.glob("*_translate.json"))]
        found[folder.name] = [step for step in steps if screenshot(recordings, folder.name, step.name).exists()]
    return found


def said_to_have_moved(recordings: Path) -> Iterator[dict]:
    """Every click, on the screens some steps later. Every second session is held out."""
    for number, (session, steps) in enumerate(sessions(recordings).items()):
        for index, step in enumerate(steps):
            for later in [steps[index + lag] for lag in LATER if step.click and index + lag < len(steps)]:
                then, now = (screenshot(recordings, session, own.name) for own in (step, later))
                found = recheck(then, step.click, now)
                pair = {"part": "held out" if number % 2 else "development", "session": session}
                x, y = found.point if found.status == "moved" else (math.nan, math.nan)
                yield pair | {"then": step.name, "now": later.name, "moved": found.status == "moved", "x": x, "y": y}


def precision_of_moved(recordings: Path) -> dict[str, dict[str, int]]:
    table = pd.DataFrame(said_to_have_moved(recordings)).merge(pd.read_csv(MOVES), how="left")
    is_labelled = (table.x - table.now_x).abs().add((table.y - table.now_y).abs()) <= TOLERANCE
    table = table.assign(
        pairs=True,
        right=is_labelled & table.same_control.eq(True),
        wrong=is_labelled & table.same_control.eq(False),
        unlabelled=table.moved & ~is_labelled,
        missed=~table.moved & table.same_control.eq(True),
    )
    counts = table.groupby("part")[["pairs", "moved", "right", "wrong", "unlabelled", "missed"]].sum()
    counts["clicks that moved"] = table[table.moved].groupby("part").then.nunique()
    return counts.to_dict("index")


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
