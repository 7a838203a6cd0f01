"""What one step of a running agent costs, late in a long history of screens at full HD."""

import base64
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from lockin_utils import Tracker, recheck_messages

STEPS, TIMED = 200, 20


def _full_hd(path: Path) -> str:
    """Widened with its own mirror image, whose labels are like none of its own."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    wide = np.pad(pixels, ((0, 1080 - len(pixels)), (0, 1920 - pixels.shape[1]), (0, 0)), "symmetric")
    Image.fromarray(wide).save(saved := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"


def _seconds(work: Callable, *arguments, **settings) -> float:
    start = time.process_time()
    work(*arguments, **settings)
    return time.process_time() - start


def _guarded_step(tracker: Tracker, screenshot: str, point: tuple[int, int]) -> None:
    tracker.see(screenshot)
    tracker.repeats(point)
    tracker.act(point)


def _spread(seconds: list[float]) -> dict[str, float]:
    return {"median": float(np.median(seconds)), "slowest": max(seconds)}


def seconds_per_step(steps: list[tuple[Path, int, int]]) -> dict[str, dict[str, float]]:
    """Each step is a screenshot and a click on it. Those that are timed have at least `STEPS` behind them."""
    steps = [(_full_hd(path), (x, y)) for path, x, y in steps[: STEPS + TIMED + 1]]
    assert len(steps) > STEPS + TIMED
    guard = Tracker()
    guarded = [_seconds(_guarded_step, guard, *step) for step in steps]

    messages: list[dict[str, object]] = []
    tracker, rechecked = Tracker(), []
    for number, (screenshot, (x, y)) in enumerate(steps):
        messages.append({"role": "user", "content": [{"type": "image_url", "image_url": {"url": screenshot}}]})
        if number >= STEPS:
            rechecked.append(_seconds(recheck_messages, messages, "pyautogui", tracker=tracker))
        messages.append({"role": "assistant", "content": f"pyautogui.click(x={x}, y={y})"})
    meeting_it_whole, *later = rechecked
    return {
        "tracker: see, repeats and act": _spread(guarded[-TIMED:]),
        "recheck_messages with a tracker": _spread(later),
        "recheck_messages with none": _spread([meeting_it_whole]),
    }
