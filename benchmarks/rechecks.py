"""How often the kit is right on captured moves and on real desktops, what it finds in public logs, and its speed.

python -m benchmarks.rechecks data/sites outputs/recheck.json [PART...]

The parts that are not named keep their results in the file.
"""

import io
import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from lockin_utils import estimate, recheck

from . import audits, desktops, detections, histories
from .moves import MOVES, captured

THEMES = {
    "development": (["admin-lte-3.2.0", "startbootstrap-sb-admin-2-4.1.4"], 36),
    "held out": (["gentelella-4.2.0/dist"], 100),
}
MARKS = Path(__file__).parent.parent / "data/marks/items.csv"
JPEG_QUALITY = 60
OUTCOMES = ["right", "unsure", "wrong"]


def plain_matching(then, point, now):
    """The simplest thing that might do: the best match of a fixed patch around the point."""
    left, top = max(round(point[0]) - 48, 0), max(round(point[1]) - 16, 0)
    patch = np.asarray(then.convert("L"))[top : top + 32, left : left + 96]
    _, best, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(np.asarray(now.convert("L")), patch, cv2.TM_CCOEFF_NORMED))
    return ("gone", None) if best < 0.8 else ("found", (point[0] + x - left, point[1] + y - top))


def ours(then, point, now):
    found = recheck(then, point, now)
    return found.status, found.point


METHODS = {"recheck": ours, "plain matching": plain_matching}


def outcome(row, status, point):
    """A point is right if a click there would hit the control."""
    if status == "unsure":
        return "unsure"
    is_right = row.gone if point is None else row.x1 <= point[0] <= row.x2 and row.y1 <= point[1] <= row.y2
    return "right" if is_right else "wrong"


def screens_of(folder, pair, as_jpeg):
    screens = [Image.open(folder / f"{pair}.{side}.png").convert("RGB") for side in ("then", "now")]
    for index, screen in enumerate(screens if as_jpeg else []):
        screen.save(buffer := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        screens[index] = Image.open(buffer).convert("RGB")
    return screens


def outcomes(truth, folder, methods):
    """Every third pair of screens is passed through JPEG."""
    rows = []
    for number, (pair, controls) in enumerate(truth.groupby("pair", sort=False)):
        as_jpeg = number % 3 == 2
        then, now = screens_of(folder, pair, as_jpeg)
        for row in controls.itertuples():
            for name, method in methods.items():
                status, point = method(then, (row.x, row.y), now)
                result = {"item": row.Index, "method": name, "status": status, "outcome": outcome(row, status, point)}
                rows.append(truth.loc[row.Index].to_dict() | result | {"format": "JPEG" if as_jpeg else "PNG"})
    table = pd.DataFrame(rows)
    return table.assign(**{name: table.outcome == name for name in OUTCOMES})


def milliseconds(truth, folder):
    """On screens widened to full HD, both methods in turn."""
    spent = {"recheck": [], "plain matching": []}
    for row in truth[truth.move != "viewport"].head(100).itertuples():
        wide = [np.pad(screen, ((0, 280), (0, 640), (0, 0)), "wrap") for screen in screens_of(folder, row.pair, False)]
        then, now = map(Image.fromarray, wide)
        for name, method in zip(spent, (ours, plain_matching), strict=True):
            start = time.process_time()
            method(then, (row.x, row.y), now)
            spent[name].append(1000 * (time.process_time() - start))
    return {name: {"median": np.median(each), "p95": np.percentile(each, 95)} for name, each in spent.items()}


def pages_of(sites, split):
    """The truth about each control, and the folder of the screens."""
    themes, most_pages = THEMES[split]
    folder = sites / "moves" / split
    return captured([str(sites / theme) for theme in themes], folder, most_pages), folder


def on_pages(sites):
    results = {}
    for split in THEMES:
        truth, folder = pages_of(sites, split)
        is_a_move = truth.move.isin(MOVES)
        table = outcomes(truth[is_a_move], folder, METHODS)
        results[split] = {"all": estimate(table, OUTCOMES, "method").to_dict("records")}
        for by in ("status", "move", "style", "format", "kind", "gone"):
            results[split][by] = estimate(table[table.method == "recheck"], OUTCOMES, by).to_dict("records")
        scaled = outcomes(truth[~is_a_move], folder, METHODS)
        results[split]["scaling"] = estimate(scaled, OUTCOMES, ["method", "move"]).to_dict("records")
    return results


def on_marks(sites):
    pairs = {f"whole pages, {split}": detections.of_whole_pages(*pages_of(sites, split)) for split in THEMES}
    pairs["a study's items, held out"] = detections.of_a_study(MARKS)
    return {"marks": {name: detections.summary(detections.outcomes(list(own))) for name, own in pairs.items()}}


def on_desktops(sites):
    recordings = sites / "ScreenAgent"
    sampled = desktops.summary(desktops.outcomes(recordings, METHODS))
    return {"desktops": sampled | {"said to have moved": desktops.precision_of_moved(recordings)}}


def on_logs(sites):
    return {"public logs": audits.counts(sites)}


def speed(sites):
    recordings = sites / "ScreenAgent"
    steps = [
        (desktops.screenshot(recordings, session, step.name), *step.click)
        for session, own in desktops.sessions(recordings).items()
        for step in own
        if step.click
    ]
    truth, folder = pages_of(sites, "held out")
    return {
        "milliseconds at full HD": milliseconds(truth[truth.move.isin(MOVES)], folder),
        f"seconds for a step after {histories.STEPS} others at full HD": histories.seconds_per_step(steps),
    }


PARTS = {"pages": on_pages, "marks": on_marks, "desktops": on_desktops, "logs": on_logs, "speed": speed}


def main(sites, out, parts):
    cv2.setNumThreads(1)
    for part in parts or PARTS:
        new = json.loads(json.dumps(PARTS[part](sites)), parse_float=lambda text: round(float(text), 4))
        results = json.loads(out.read_text()) if out.exists() else {}
        out.write_text(json.dumps(results | new, indent=1) + "\n")
    print(f"The results are in {out}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
