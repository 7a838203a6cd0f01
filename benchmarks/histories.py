"""What one step of a running agent costs, when `recheck_messages` is called on its whole history at full HD."""

import base64
import io
import time
from pathlib import Path

import numpy as np
from PIL import Image

from lockin_utils import recheck_messages

STEPS, TIMED = 50, 5


def _full_hd(path: Path) -> str:
    """Widened with its own mirror image, whose labels are like none of its own."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    wide = np.pad(pixels, ((0, 1080 - len(pixels)), (0, 1920 - pixels.shape[1]), (0, 0)), "symmetric")
    Image.fromarray(wide).save(saved := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"


def seconds_per_step(steps: list[tuple[Path, int, int]]) -> dict[str, float]:
    """Each step is a screenshot and a click on it. The first call meets the whole history for the first time."""
    messages: list[dict[str, object]] = []
    seconds = []
    for number, (path, x, y) in enumerate(steps[: STEPS + TIMED + 1]):
        messages.append({"role": "user", "content": [{"type": "image_url", "image_url": {"url": _full_hd(path)}}]})
        if number >= STEPS:
            start = time.process_time()
            recheck_messages(messages[-2 * STEPS - 1 :], "pyautogui")
            seconds.append(time.process_time() - start)
        messages.append({"role": "assistant", "content": f"pyautogui.click(x={x}, y={y})"})
    return {"first call": seconds[0], "each later step": float(np.median(seconds[1:]))}
