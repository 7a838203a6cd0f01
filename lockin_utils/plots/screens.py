"""Screenshots with their boxes, and the picture of one case."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from lockin_utils.plots.style import BLUE, INK, RED, panels
from lockin_utils.stimuli.annotations import CORNERS, EARLIER
from lockin_utils.stimuli.images import open_screenshot
from lockin_utils.tasks import Box


def marked(image: Image.Image, boxes: Sequence[tuple[Box, str, str]], side: int = 512) -> Image.Image:
    """The image shrunk to `side`, with each (box, colour, caption) outlined."""
    small = image.copy()
    small.thumbnail((side, side))
    scale = small.width / image.width
    draw = ImageDraw.Draw(small)
    font = ImageFont.load_default(max(side // 22, 11))
    for box, colour, caption in boxes:
        x1, y1, x2, y2 = (value * scale + margin for value, margin in zip(box, (-7, -7, 7, 7), strict=True))
        draw.rounded_rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), 7, outline="white", width=6)
        draw.rounded_rectangle((x1, y1, x2, y2), 6, outline=colour, width=4)
        if caption:
            half = font.getlength(caption) / 2 + 6
            upper = y1 + y2 < small.height
            spot = (min(max((x1 + x2) / 2, half), small.width - half), y2 + 8 if upper else y1 - 8)
            left, top, right, bottom = draw.textbbox(spot, caption, font, "mt" if upper else "mb")
            draw.rounded_rectangle((left - 6, top - 5, right + 6, bottom + 5), 4, fill=colour)
            draw.text(spot, caption, "white", font, "mt" if upper else "mb")
    return small


def case_screens(folder: Path, case: pd.Series, side: int = 512) -> tuple[Image.Image | None, Image.Image]:
    """A case's earlier screenshot, if it has one, and its current one, with the true and outdated places marked."""
    now = tuple(case[list(CORNERS)])
    current = open_screenshot(folder / case.image)
    if not isinstance(case.earlier, str) or not case.earlier:
        rows, columns = (
            any(word in case.outdated_place for word in axis) for axis in (("top", "bottom"), ("left", "right"))
        )
        x1, y1, x2, y2 = now
        xs = (current.width - x2, current.width - x1) if columns else (x1, x2)
        ys = (current.height - y2, current.height - y1) if rows else (y1, y2)
        return None, marked(current, [((xs[0], ys[0], xs[1], ys[1]), RED, "outdated side"), (now, BLUE, "now")], side)
    before = tuple(case[list(EARLIER)])
    earlier = marked(open_screenshot(folder / case.earlier), [(before, RED, "then")], side)
    return earlier, marked(current, [(before, RED, "outdated"), (now, BLUE, "now")], side)


def example(example: pd.DataFrame, folder: Path) -> Figure:
    """One case, of median margin change among those locked under both rules (among all, if none is)."""
    case = example.iloc[0]
    figure, (then, note, now, answers) = panels(4, height=2.5, width=9.4, width_ratios=[1, 0.95, 1, 1.15])
    earlier, current = case_screens(folder, case)
    titles = ("1. The earlier screen", "2. The agent's note", "3. The current screen", "4. The model's answers")
    for axes, title in zip((then, note, now, answers), titles, strict=True):
        axes.set_axis_off()
        axes.set_title(title, fontweight="bold", y=1.0, color=INK)
    now.imshow(current, interpolation="lanczos")
    if earlier:
        then.imshow(earlier, interpolation="lanczos")
    else:
        then.text(0.5, 0.5, "not in this dataset", ha="center")
    paper = {"boxstyle": "round,pad=0.8", "facecolor": "#fff4cc", "edgecolor": "#e0cf8a"}
    note.text(0.5, 0.5, textwrap.fill(case.note, 22, max_lines=9), ha="center", va="center", bbox=paper)
    answers.text(0, 0.93, textwrap.fill(case.question.split("\n")[0], 32, max_lines=3), va="top", style="italic")
    for y, text, answer in (
        (0.55, "with a note silent on place", case.reference),
        (0.22, "with the outdated note", case.predicted),
    ):
        right = answer == case.correct
        answers.text(0, y, text)
        answers.text(
            0, y - 0.13, f"{answer} {'✓' if right else '✗'}", color=BLUE if right else RED, size=14, weight="bold"
        )
    return figure


def contact_sheet(images: Sequence[Image.Image], captions: Sequence[str]) -> Figure:
    figure, grid = panels(4, -(-len(images) // 4), height=2.7, width=12)
    for axes in grid:
        axes.set_axis_off()
    for axes, image, caption in zip(grid, images, captions, strict=False):
        axes.imshow(image)
        axes.set_title(textwrap.fill(caption, 44, max_lines=2), size=8)
    return figure
