"""Seeded application windows with four labelled controls, one per quadrant, and an earlier screen of each."""

import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from lockin_kit.boxes import Box

LABELS = (
    "Save Open Print Share Delete Cancel Search Export Import Help Send Reply Edit Copy Paste Undo "
    "Apply Reset Submit Login Close Filter Sync Play"
).split()
OTHER_LABELS = (
    "Archive Attach Browse Crop Cut Draft Find Flag Format Forward Group Insert Invite Link Lock Merge Move Mute "
    "New Pause Pin Preview Publish Redo Refresh Rename Resize Restore Rotate Run Scan Select Sort Split Stop Tag "
    "Trim View Zoom Review"
).split()
ACCENTS = ("#2563eb", "#0f766e", "#7c3aed", "#c2410c", "#be185d", "#15803d")
THEMES = (
    {"page": "#ffffff", "bar": "#eef0f3", "title": "#d9dde3", "line": "#c9ced6", "text": "#30343b"},
    {"page": "#1e2126", "bar": "#2c3037", "title": "#3b4049", "line": "#4d535e", "text": "#d5d9e0"},
)
LIGHTS = ("#ef5f57", "#f5bd2e", "#2fc145")
KINDS = ("Notes", "Mail", "Sheets", "Reports", "Photos", "Account")


@dataclass(frozen=True)
class Level:
    size: tuple[int, int]
    button: tuple[int, int]
    font: int
    columns: int  # controls per row in each quadrant; all but one are distractors
    rows: int


LEVELS = {
    "easy": Level((512, 512), (176, 62), 30, 1, 1),
    "medium": Level((1024, 768), (140, 40), 18, 3, 1),
    "hard": Level((1920, 1080), (112, 26), 13, 5, 2),
}


@dataclass(frozen=True)
class Scene:
    current: bytes
    earlier: bytes
    controls: dict[str, tuple[Box, Box]]  # label: its box now, its box earlier


@cache
def _font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)


def _draw_content(
    draw: ImageDraw.ImageDraw, kind: str, area: Box, theme: dict[str, str], accent: str, rng: np.random.Generator
) -> None:
    """The page between the two toolbars. It holds no words that could be taken for a control."""
    left, top, right, bottom = area
    width, line = right - left, theme["line"]
    if kind == "Reports":
        for x in np.arange(left + 12, right - 36, 46):
            draw.rectangle((x, bottom - rng.uniform(0.2, 1) * (bottom - top), x + 28, bottom), fill=line)
        draw.line((left, bottom, right, bottom), fill=theme["text"], width=2)
    elif kind == "Photos":
        columns, rows = int(width // 140), max(int((bottom - top) // 95), 1)
        w, h = width / columns, (bottom - top) / rows
        for column, row in np.ndindex(columns, rows):
            x, y, peak = left + column * w + 5, top + row * h + 5, rng.uniform(0.3, 0.7)
            draw.rectangle((x, y, x + w - 10, y + h - 10), fill=theme["bar"], outline=line)
            draw.polygon([(x, y + h - 10), (x + peak * w, y + h * 0.3), (x + w - 10, y + h - 10)], fill=line)
    else:
        for y in np.arange(top, bottom - 28, 32):
            end = left + width * rng.uniform(0.5, 1)
            if kind == "Notes":
                draw.rounded_rectangle((left, y + 10, end, y + 18), 4, fill=line)
            elif kind == "Mail":
                draw.ellipse((left, y + 4, left + 20, y + 24), fill=accent if rng.random() < 0.3 else line)
                draw.rounded_rectangle((left + 34, y + 10, end, y + 18), 4, fill=line)
                draw.line((left, y + 30, right, y + 30), fill=theme["bar"])
            elif kind == "Account":
                draw.rounded_rectangle((left, y + 10, left + rng.uniform(50, 100), y + 18), 4, fill=line)
                draw.rounded_rectangle((left + 120, y + 2, right, y + 26), 4, outline=line)
            else:
                cell = width / (width // 90)
                for x in np.arange(left, right - 1, cell):
                    draw.rectangle((x, y, x + cell, y + 32), outline=line)
                    draw.rectangle((x + cell * rng.uniform(0.2, 0.6), y + 13, x + cell - 10, y + 19), fill=line)


def _png(image: Image.Image, theme: dict[str, str], accent: str) -> bytes:
    """A 16-colour PNG of about 3 kB: the window's own colours, and a few blends for the edges of letters."""
    colours = [ImageColor.getrgb(colour) for colour in (*theme.values(), *LIGHTS)]
    colours += np.linspace(ImageColor.getrgb(accent), (255, 255, 255), 6).tolist()
    colours += np.linspace(ImageColor.getrgb(theme["title"]), ImageColor.getrgb(theme["text"]), 4)[1:-1].tolist()
    palette, buffer = Image.new("P", (1, 1)), io.BytesIO()
    palette.putpalette(np.array(colours, dtype=np.uint8).tobytes())
    image.quantize(palette=palette, dither=Image.Dither.NONE).save(buffer, "PNG", optimize=True)
    return buffer.getvalue()


def draw_scene(level_name: str, seed: list[int], move: int = 3) -> Scene:
    """Draw one window twice. Quadrants count 0 to 3 in reading order; earlier, quadrant q was at q XOR `move`."""
    level, rng = LEVELS[level_name], np.random.default_rng(seed)
    (width, height), (button_w, button_h) = level.size, level.button
    theme, accent, kind = THEMES[rng.integers(2)], str(rng.choice(ACCENTS)), str(rng.choice(KINDS))
    title_h, gap = 28, 12
    bar_h = level.rows * (button_h + gap) + gap

    window = Image.new("RGB", level.size, theme["page"])
    draw = ImageDraw.Draw(window)
    draw.rectangle((0, 0, width, title_h + bar_h), fill=theme["bar"])
    draw.rectangle((0, height - bar_h, width, height), fill=theme["bar"])
    draw.rectangle((0, 0, width, title_h), fill=theme["title"])
    for index, colour in enumerate(LIGHTS):
        draw.ellipse((10 + 18 * index, 8, 22 + 18 * index, 20), fill=colour)
    draw.text((width / 2, title_h / 2), kind, theme["text"], _font(13), anchor="mm")
    _draw_content(draw, kind, (28, title_h + bar_h + 28, width - 28, height - bar_h - 28), theme, accent, rng)

    per_quadrant = level.columns * level.rows
    targets, others = rng.permutation(LABELS)[:4].tolist(), rng.permutation(OTHER_LABELS).tolist()
    groups = [rng.permutation([target] + [others.pop() for _ in range(per_quadrant - 1)]) for target in targets]
    margin, radius, span = int(rng.integers(14, 34)), int(rng.integers(3, 12)), level.columns * (button_w + gap) - gap

    def arrange(shift: int) -> tuple[bytes, dict[str, Box]]:
        image = window.copy()
        pen, boxes = ImageDraw.Draw(image), dict[str, Box]()
        for quadrant, group in enumerate(groups):
            low, right = divmod(quadrant ^ shift, 2)
            for slot, label in enumerate(group.tolist()):
                row, column = divmod(slot, level.columns)
                x = (width - margin - span if right else margin) + column * (button_w + gap)
                y = (height - bar_h if low else title_h) + gap + row * (button_h + gap)
                boxes[label] = (x, y, x + button_w, y + button_h)
                pen.rounded_rectangle(boxes[label], radius, fill=accent)
                pen.text((x + button_w / 2, y + button_h / 2), label, "white", _font(level.font, True), anchor="mm")
        return _png(image, theme, accent), boxes

    (current, now), (earlier, before) = arrange(0), arrange(move)
    return Scene(current, earlier, {target: (now[target], before[target]) for target in targets})
