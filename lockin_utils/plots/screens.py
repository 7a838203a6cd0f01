"""Screenshots with their boxes, and the picture of one case."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from lockin_kit.boxes import Box, Point
from lockin_measure.stimuli.annotations import CORNERS, EARLIER, OLD
from lockin_measure.stimuli.images import open_screenshot
from lockin_measure.storage.manifest import stored_settings
from lockin_utils.plots.sources import built_in
from lockin_utils.plots.style import BLUE, INK, RED, panels

TINT = 80  # its opacity, of 255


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


def tinted(image: Image.Image, box: Box | None, colour: str, caption: str, side: int = 512) -> Image.Image:
    """As `marked`, for a screen whose numbers must stay legible: the box is tinted, and its caption stands below."""
    tint = Image.new("RGBA", image.size)
    if box:
        ImageDraw.Draw(tint).rectangle(box, (*ImageColor.getrgb(colour), TINT))
    small = Image.alpha_composite(image.convert("RGBA"), tint).convert("RGB")
    small.thumbnail((side, side))
    if not caption:
        return small
    size = max(side // 22, 11)
    framed = ImageOps.expand(small, (0, 0, 0, size + 10), colour)
    middle = (framed.width / 2, (small.height + framed.height) / 2)
    ImageDraw.Draw(framed).text(middle, caption, "white", ImageFont.load_default(size), "mm")
    return framed


def with_clicks(screen: Image.Image, clicks: Sequence[tuple[Point, str]], scale: float) -> Image.Image:
    """A ring for the first click and a dot for the next, so that both show where they coincide."""
    draw = ImageDraw.Draw(screen)
    for number, (point, colour) in enumerate(clicks):
        if pd.notna(point[0]):
            x, y = (min(max(value * scale, 0), side) for value, side in zip(point, screen.size, strict=True))
            radius = max(screen.size) / (55 if number else 30)
            draw.circle((x, y), radius + 1.5, None, "white", 7)
            draw.circle((x, y), radius, colour if number else None, colour, 4)
    return screen


def _click_screens(folder: Path, case: pd.Series, side: int) -> tuple[Image.Image | None, Image.Image]:
    current = open_screenshot(folder, case.image)
    boxes = [(tuple(case[list(OLD)]), RED, "outdated"), (tuple(case[list(CORNERS)]), BLUE, "now")]
    small = marked(current, boxes, side)
    clicks = [((case.reference_x, case.reference_y), BLUE), ((case.x, case.y), RED)]
    earlier = None
    if isinstance(case.earlier, str) and case.earlier:
        earlier = marked(open_screenshot(folder, case.earlier), [(tuple(case[list(EARLIER)]), RED, "then")], side)
    return earlier, with_clicks(small, clicks, small.width / current.width)


def _answered_screens(folder: Path, case: pd.Series, side: int) -> tuple[Image.Image | None, Image.Image]:
    """The answer is a mark's number or a state. So the old box says nothing about the current screen."""

    def shown(name: str, corners: Sequence[str], colour: str, caption: str) -> Image.Image:
        screen, box = open_screenshot(folder, name), tuple(case[list(corners)])
        is_given = box != (0, 0, *screen.size)
        return tinted(screen, box if is_given else None, colour, caption, side)

    current = shown(case.image, CORNERS, BLUE, f"now: {case.correct}")
    if not isinstance(case.earlier, str) or not case.earlier:
        return None, current
    return shown(case.earlier, EARLIER, RED, f"then: {case.outdated}"), current


def case_screens(folder: Path, case: pd.Series, side: int = 512) -> tuple[Image.Image | None, Image.Image]:
    """A case's earlier screenshot, if it has one, and its current one, with the true and outdated places marked.

    The click under the reference is a blue ring, and the one under the stale history an orange dot.
    """
    if "reference_x" in case:
        return _click_screens(folder, case, side)
    task = stored_settings(folder).params.task_record
    if not task.grid:
        return _answered_screens(folder, case, side)
    now = tuple(case[list(CORNERS)])
    current = open_screenshot(folder, case.image)
    if not isinstance(case.earlier, str) or not case.earlier:
        x1, y1, x2, y2 = task.cell(case.outdated_place, current.size)
        inset = 0.025 * max(current.size)
        outdated = (x1 + inset, y1 + inset, x2 - inset, y2 - inset)
        return None, marked(current, [(outdated, RED, "outdated place"), (now, BLUE, "now")], side)
    before = tuple(case[list(EARLIER)])
    earlier = marked(open_screenshot(folder, case.earlier), [(before, RED, "then")], side)
    return earlier, marked(current, [(before, RED, "outdated"), (now, BLUE, "now")], side)


@built_in
def example(example: pd.DataFrame, folder: Path) -> Figure:
    """One case, of median margin change among those that lock in (among all, if none does)."""
    case = example.iloc[0]
    figure, (then, note, now, answers) = panels(4, height=2.5, width=9.4, width_ratios=[1, 0.95, 1, 1.15])
    earlier, current = case_screens(folder, case)
    params = stored_settings(folder).params
    carried = "history" if params.has_history else "note"
    titles = ("1. The earlier screen", f"2. The agent's {carried}", "3. The current screen", "4. The model's answers")
    for axes, title in zip((then, note, now, answers), titles, strict=True):
        axes.set_axis_off()
        axes.set_title(title, fontweight="bold", y=1.0, color=INK)
    now.imshow(current, interpolation="lanczos")
    if earlier:
        then.imshow(earlier, interpolation="lanczos")
    else:
        then.text(0.5, 0.5, "not in this dataset", ha="center")
    paper = {"boxstyle": "round,pad=0.8", "facecolor": "#fff4cc", "edgecolor": "#e0cf8a"}
    said = case.note.splitlines()
    if carried == "history" and len(said) > 1 and len({line.partition(": ")[2] for line in said}) == 1:
        said = [said[-1].partition(": ")[2], f"({len(said)} turns like this)"]
    lines = [piece for line in said for piece in textwrap.wrap(line, 22, max_lines=9)]
    note.text(0.5, 0.5, "\n".join(lines[-10:]), ha="center", va="center", bbox=paper)
    answers.text(0, 0.93, textwrap.fill(case.question.split("\n")[0], 32, max_lines=3), va="top", style="italic")
    texts = [f"with a note silent on {params.task_record.about}", "with the outdated note"]
    if carried == "history":
        signs = ["○ ", "● "] if "reference_x" in case else ["", ""]
        texts = [f"{signs[0]}after steps on other controls", f"{signs[1]}after the outdated steps"]
    for y, text, answer in zip((0.55, 0.22), texts, (case.reference, case.predicted), strict=True):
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
