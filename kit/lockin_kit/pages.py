"""The audit's offline page, with both screens of each repeat."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template
from PIL import ImageDraw

from lockin_kit.boxes import Point
from lockin_kit.findings import Finding, Step
from lockin_kit.screenshots import is_file_outside, screenshot_of
from lockin_kit.summaries import Section

PAGE = Template((files("lockin_kit") / "audit.html").read_text("utf-8"), autoescape=True)
BLUE, RED = "#0072b2", "#d55e00"
SIDE = 760  # of a screen on the page
MOST_SHOWN = 200  # repeats whose screens are on the page, which keeps it to some tens of megabytes


def _picture(step: Step, rings: list[tuple[Point | None, str]]) -> str:
    picture = screenshot_of(step.screenshot).copy()
    for point, colour in rings:
        if point:
            ImageDraw.Draw(picture).circle(point, max(picture.size) / 30 + 12, outline=colour, width=4)
    picture.thumbnail((SIDE, SIDE))
    picture.save(saved := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"


def _screen(step: Step, rings: list[tuple[Point | None, str]], shown: Sequence[Path]) -> dict[str, Any]:
    """A log may come from anyone, so it gets a file onto the page only from the folders `shown`."""
    screen = {"step": step.number, "request": step.turn.request, "texts": step.turn.texts}
    if step.screenshot is None:
        return screen | {"note": "The log has no screenshot of this step."}
    if is_file_outside(step.screenshot, shown):
        return screen | {"note": "This screenshot lies outside the log's folder. To show it, give --images."}
    return screen | {"url": _picture(step, rings)}


def _point_of(finding: Finding) -> Point | None:
    """Where the repeat went."""
    if not isinstance(finding.place, int):
        return finding.place
    return next((mark.middle for mark in finding.again.turn.marks or () if mark.number == finding.place), None)


def _screens(finding: Finding, shown: Sequence[Path]) -> list[dict[str, Any]]:
    return [
        _screen(finding.first, [(finding.repeat.target.point, BLUE)], shown),
        _screen(finding.again, [(_point_of(finding), RED), (finding.repeat.now.point, BLUE)], shown),
    ]


def page_of(name: str, sections: Sequence[Section], shown: Sequence[Path]) -> str:
    listed = [pair for section in sections for pair in section.findings]
    screens = {text: _screens(finding, shown) for text, finding in listed[:MOST_SHOWN]}
    return PAGE.render(name=name, sections=sections, screens=screens)
