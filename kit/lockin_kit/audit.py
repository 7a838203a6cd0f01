"""`lockin audit`: from an agent's log to a list of its stale clicks, and a page that shows them."""

import base64
import io
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template
from PIL import ImageDraw

from lockin_kit.agents import AGENTS, Agent, parse_agent
from lockin_kit.clicks import Point
from lockin_kit.conversations import Turn
from lockin_kit.errors import LockinError, tell
from lockin_kit.findings import Click, StaleClick, clicks_of, likely_agent, stale_clicks
from lockin_kit.logs import read_log
from lockin_kit.ownership import require_own, write_own
from lockin_kit.screenshots import is_file_outside, screenshot_of
from lockin_kit.sections import read_yaml

PAGE = Template((files("lockin_kit") / "audit.html").read_text("utf-8"), autoescape=True)
BLUE, RED = "#0072b2", "#d55e00"
SIDE = 760  # of a screen on the page


def _agent(given: str | None, turns: list[Turn]) -> Agent:
    if given is None:
        given = likely_agent(turns)
        tell(f"Reading clicks as {given} writes them. If that is wrong, give --agent.")
    if given.lower() in AGENTS or not Path(given).is_file():
        return parse_agent(given)
    content = read_yaml(Path(given))
    if not (isinstance(content, dict) and "agent" in content):
        raise LockinError(f"{given} has no `agent`.")
    return parse_agent(content["agent"])


def _screen(click: Click, marks: list[tuple[Point, str, str]], folder: Path, shown: list[Path]) -> dict[str, Any]:
    """A log may come from anyone, so it gets a file onto the page only from the folders `shown`."""
    about = {"step": click.step, "request": click.turn.request, "reply": click.turn.reply}
    if is_file_outside(click.turn.screenshot, folder, shown):
        return about | {"url": ""}
    picture = screenshot_of(click.turn.screenshot, folder).copy()
    for point, colour, _ in marks:
        ImageDraw.Draw(picture).circle(point, 24, outline=colour, width=4)
    picture.thumbnail((SIDE, SIDE))
    picture.save(saved := io.BytesIO(), "JPEG")
    return about | {"url": f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"}


def _pixels(point: Point) -> str:
    return f"({point[0]:.0f}, {point[1]:.0f})"


def _finding(stale: StaleClick, where: str, folder: Path, shown: list[Path]) -> dict[str, Any]:
    first, again = stale.first, stale.again
    text = (
        f"{where} {again.step} clicked {_pixels(again.point)}, the place of step {first.step}. "
        f"That control had moved to {_pixels(stale.control)}."
    )
    screens = [
        _screen(first, [(first.point, BLUE, "clicked")], folder, shown),
        _screen(again, [(again.point, RED, "clicked"), (stale.control, BLUE, "it is here")], folder, shown),
    ]
    return {"text": text, "screens": screens}


def audit(log: Path, agent: str | None, out: Path | None, images: Path | None = None) -> str:
    """Writes the page, and returns what to print."""
    out = out or log.with_name(f"{log.stem}.audit.html")
    if out.suffix.lower() not in (".html", ".htm") or out.resolve() == log.resolve():
        raise LockinError(f"--out must name a new .html file, not {out}.")
    require_own(out)
    conversations = read_log(log)
    turns = [turn for conversation in conversations for turn in conversation]
    clicker = _agent(agent, turns)
    shown = [log.parent, images] if images else [log.parent]
    findings = []
    checked, unchecked = 0, len(turns)
    for number, conversation in enumerate(conversations, 1):
        clicks = clicks_of(conversation, clicker, log.parent)
        checked += len(clicks)
        unchecked -= len({click.step for click in clicks})
        where = f"Conversation {number}, step" if len(conversations) > 1 else "Step"
        findings += [_finding(stale, where, log.parent, shown) for stale in stale_clicks(clicks, clicker, log.parent)]
    if not checked:
        raise LockinError("No reply has a click that lies on its screenshot. Check --agent, and the log's images.")
    summary = f"{len(findings)} of {checked} clicks went to an old place whose control had moved."
    if unchecked:
        summary += f" {unchecked} more replies have no screenshot, or no click on it."
    if not all(screen["url"] for finding in findings for screen in finding["screens"]):
        summary += " Screenshots outside the log's folder are left off the page. To show them, give --images."
    page = PAGE.render(name=log.name, summary=summary, findings=findings)
    write_own(out, page.encode(errors="replace"))  # JSON can hold half an emoji
    return "\n".join([*(finding["text"] for finding in findings), summary, f"Page: {out}"])
