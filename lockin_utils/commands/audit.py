"""`lockin audit`: from an agent's log to a list of its stale clicks, and a page that shows them."""

from pathlib import Path
from typing import Any

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import write_atomic
from lockin_utils.defence.auditing import Click, StaleClick, clicks_of, likely_agent, stale_clicks
from lockin_utils.defence.conversations import Turn
from lockin_utils.defence.logs import read_log
from lockin_utils.defence.screenshots import screenshot_of
from lockin_utils.params import AGENTS, Agent, load_params, parse_agent
from lockin_utils.plots.screens import marked
from lockin_utils.plots.style import BLUE, RED
from lockin_utils.report.page import TEMPLATES, data_url
from lockin_utils.tasks import Point

SIDE = 760  # of a screen on the page


def _agent(given: str | None, turns: list[Turn]) -> Agent:
    if given is None:
        given = likely_agent(turns)
        tell(f"Reading clicks as {given} writes them. If that is wrong, give --agent.")
    if given.lower() in AGENTS or not Path(given).is_file():
        return parse_agent(given)
    if not (agent := load_params(Path(given)).agent):
        raise LockinError(f"{given} has no `agent`.")
    return agent


def _screen(click: Click, marks: list[tuple[Point, str, str]], folder: Path) -> dict[str, Any]:
    boxes = [((*point, *point), colour, caption) for point, colour, caption in marks]
    picture = marked(screenshot_of(click.turn.screenshot, folder), boxes, SIDE)
    return {"step": click.step, "request": click.turn.request, "reply": click.turn.reply, "url": data_url(picture)}


def _pixels(point: Point) -> str:
    return f"({point[0]:.0f}, {point[1]:.0f})"


def _finding(stale: StaleClick, where: str, folder: Path) -> dict[str, Any]:
    first, again = stale.first, stale.again
    text = (
        f"{where} {again.step} clicked {_pixels(again.point)}, the place of step {first.step}. "
        f"That control had moved to {_pixels(stale.control)}."
    )
    screens = [
        _screen(first, [(first.point, BLUE, "clicked")], folder),
        _screen(again, [(again.point, RED, "clicked"), (stale.control, BLUE, "it is here")], folder),
    ]
    return {"text": text, "screens": screens}


def audit(log: Path, agent: str | None, out: Path | None) -> str:
    """Writes the page, and returns what to print."""
    out = out or log.with_name(f"{log.stem}.audit.html")
    if out.suffix.lower() not in (".html", ".htm") or out.resolve() == log.resolve():
        raise LockinError(f"--out must name a new .html file, not {out}.")
    conversations = read_log(log)
    turns = [turn for conversation in conversations for turn in conversation]
    clicker = _agent(agent, turns)
    findings = []
    checked, unchecked = 0, len(turns)
    for number, conversation in enumerate(conversations, 1):
        clicks = clicks_of(conversation, clicker, log.parent)
        checked += len(clicks)
        unchecked -= len({click.step for click in clicks})
        where = f"Conversation {number}, step" if len(conversations) > 1 else "Step"
        findings += [_finding(stale, where, log.parent) for stale in stale_clicks(clicks, clicker, log.parent)]
    if not checked:
        raise LockinError("No reply has a click that lies on its screenshot. Check --agent, and the log's images.")
    summary = f"{len(findings)} of {checked} clicks went to an old place whose control had moved."
    if unchecked:
        summary += f" {unchecked} more replies have no screenshot, or no click on it."
    page = TEMPLATES.get_template("audit.html").render(name=log.name, summary=summary, findings=findings)
    write_atomic(out, page.encode(errors="replace"))  # JSON can hold half an emoji
    return "\n".join([*(finding["text"] for finding in findings), summary, f"Page: {out}"])
