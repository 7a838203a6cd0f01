"""How often `recheck` is right on captured moves and on real desktops, and how long it takes.

python -m benchmarks.rechecks data/sites outputs/recheck.json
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

from . import desktops, histories
from .moves import captured

THEMES = {
    "development": (["admin-lte-3.2.0", "startbootstrap-sb-admin-2-4.1.4"], 36),
    "held out": (["gentelella-4.2.0/dist"], 100),
}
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
            start = time.perf_counter()
            method(then, (row.x, row.y), now)
            spent[name].append(1000 * (time.perf_counter() - start))
    return {name: {"median": np.median(each), "p95": np.percentile(each, 95)} for name, each in spent.items()}


def main(sites, out):
    cv2.setNumThreads(1)
    results = {}
    for split, (themes, most_pages) in THEMES.items():
        folder = sites / "moves" / split
        truth = captured([str(sites / theme) for theme in themes], folder, most_pages)
        table = outcomes(truth, folder, METHODS)
        results[split] = {"all": estimate(table, OUTCOMES, "method").to_dict("records")}
        for by in ("status", "move", "style", "format", "kind", "gone"):
            results[split][by] = estimate(table[table.method == "recheck"], OUTCOMES, by).to_dict("records")
    results["milliseconds at full HD"] = milliseconds(truth, folder)
    recordings = sites / "ScreenAgent"
    results["desktops"] = desktops.summary(desktops.outcomes(recordings, METHODS))
    clicks = pd.read_csv(desktops.PAIRS).drop_duplicates("then").sort_values(["session", "then"]).itertuples()
    steps = [(desktops.screenshot(recordings, click.session, click.then), click.x, click.y) for click in clicks]
    results["seconds for a history of 50 steps at full HD"] = histories.seconds_per_step(steps)
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 4))
    out.write_text(json.dumps(rounded, indent=1) + "\n")
    print(pd.DataFrame(results["held out"]["all"]).round(3).to_string(), results["milliseconds at full HD"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
