"""`lockin audit`: from an agent's log to a list of its stale clicks, and a page that shows them."""

import base64
import io
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template
from PIL import ImageDraw

from lockin_kit import formats
from lockin_kit.agents import AGENTS, Agent, parse_agent
from lockin_kit.clicks import Point, agent_of
from lockin_kit.conversations import Turn
from lockin_kit.errors import LockinError, tell
from lockin_kit.findings import CHANGED, GONE, MOVED, Click, Finding, Findings, clicks_of, stale_clicks
from lockin_kit.logs import Log, Run, read_log
from lockin_kit.marks import NUMBER
from lockin_kit.ownership import require_own, write_own
from lockin_kit.screenshots import is_file_outside, screenshot_of, source_of, upright_size
from lockin_kit.sections import read_yaml

PAGE = Template((files("lockin_kit") / "audit.html").read_text("utf-8"), autoescape=True)
BLUE, RED = "#0072b2", "#d55e00"
SIDE = 760  # of a screen on the page
MOST_SHOWN = 200  # findings whose screens are on the page
COUNTED = {MOVED: "the control had moved", GONE: "it was gone", CHANGED: "the screen had changed"}


def _guessed(log: Log) -> Agent | str:
    turns = [turn for run in log.runs for turn in run.turns]
    if any(turn.marks for turn in turns):
        return NUMBER
    best = formats.readers_of(turns)
    best = [run.agent for run in log.runs if run.agent and run.agent in best][:1] or best
    if not best and formats.names_elements(turns):
        tell(f"Reading replies as '[{NUMBER}]'. If that is wrong, give --agent.")
        return f"[{NUMBER}]"
    if not best:
        raise LockinError("No reply has a click in a built-in format. Give --agent a file that describes yours.")
    if len(best) > 1:
        raise LockinError(f"These clicks may be those of {' or '.join(best)}. Say which with --agent.")
    tell(f"Reading clicks as {best[0]} writes them. If that is wrong, give --agent.")
    return parse_agent(best[0])


def _agent(given: str | None, log: Log) -> Agent | str:
    """A format of clicks, or the form of a reply that names a mark."""
    if given is None:
        return _guessed(log)
    if NUMBER in given:
        return given
    content = given if given.lower() in AGENTS or not Path(given).is_file() else read_yaml(Path(given))
    agent = parse_agent(content.get("agent", content) if isinstance(content, dict) else content)
    formats.require_readable([turn for run in log.runs for turn in run.turns], agent)
    return agent


def _with_files(run: Run, log: Log) -> list[tuple[Turn, Any, Any]]:
    """Each turn, with its screenshot as a file or as bytes, and that one's size."""
    found = []
    for turn in run.turns:
        try:
            source = None if turn.screenshot is None else source_of(turn.screenshot, run.file.parent)
            found.append((turn, source, upright_size(source) if source else (1, 1)))
        except (OSError, ValueError, SyntaxError) as error:
            log.skip("screenshots that cannot be read", f"{str(turn.screenshot)[:60].partition('?')[0]}: {error}")
            found.append((turn, None, (1, 1)))
    return found


def _audited(run: Run, agent: Agent | str, log: Log) -> tuple[list[Click], Findings]:
    turns = _with_files(run, log)
    sized = [(turn, size) for turn, source, size in turns if source]
    results = []
    for framed in [agent] if isinstance(agent, str) else formats.possible_frames(sized, agent):
        clicks = [own for step, (turn, *shown) in enumerate(turns, 1) for own in clicks_of(turn, step, framed, *shown)]
        results.append((clicks, stale_clicks(clicks, framed)))
    if len(results) > 1 and any(findings.found for _, findings in results):
        raise formats.unknown_frame("--max-pixels 1003520")
    return results[0]


def _screen(click: Click, rings: list[tuple[Point | None, str]], shown: list[Path]) -> dict[str, Any]:
    """A log may come from anyone, so it gets a file onto the page only from the folders `shown`."""
    about = {"step": click.step, "request": click.turn.request, "reply": click.turn.reply}
    if is_file_outside(click.screenshot, shown):
        return about | {"url": ""}
    picture = screenshot_of(click.screenshot).copy()
    for point, colour in rings:
        if point:
            ImageDraw.Draw(picture).circle(point, max(picture.size) / 30 + 12, outline=colour, width=4)
    picture.thumbnail((SIDE, SIDE))
    picture.save(saved := io.BytesIO(), "JPEG")
    return about | {"url": f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"}


def _screens(finding: Finding, shown: list[Path]) -> list[dict[str, Any]]:
    first, again = finding.first, finding.again
    return [
        _screen(first, [(first.point, BLUE)], shown),
        _screen(again, [(again.point, RED), (finding.point, BLUE)], shown),
    ]


def _pixels(point: Point | None) -> str:
    return f"({point[0]:.0f}, {point[1]:.0f})" if point else ""


def _sentence(finding: Finding) -> str:
    first, again = finding.first, finding.again
    fates = {GONE: "That control was gone.", CHANGED: "The screen had changed since."}
    if isinstance(again.numbers, int):
        fate = fates.get(finding.kind, f"That control's number had become {finding.number}.")
        return f"{again.step} gave the number {again.numbers}, as step {first.step} did. {fate}"
    fate = fates.get(finding.kind, f"That control had moved to {_pixels(finding.point)}.")
    return f"{again.step} clicked {_pixels(again.point)}, the place of step {first.step}. {fate}"


def _summary(findings: list[Finding], clicks: int, compared: int, has_marks: bool, log: Log) -> str:
    kinds = Counter(finding.kind for finding in findings)
    counts = ", ".join(f"{COUNTED[kind]}: {kinds[kind]}" for kind in COUNTED if kinds[kind])
    summary = f"{len(findings)} of {clicks} clicks went to an old {'number' if has_marks else 'place'}"
    summary += f" ({counts})." if counts else "."
    summary += f" {compared} could be compared with an earlier step."
    if not compared:
        summary = f"None of the {clicks} clicks could be compared with an earlier step, so this log shows nothing."
    skipped = "; ".join(f"{what}: {count}" for what, count in log.skipped.items() if count)
    return f"{summary} Skipped {skipped}." if skipped else summary


def audit(path: Path, agent: str | None, out: Path | None, images: Path | None, max_pixels: int | None) -> str:
    """Writes the page, and returns what to print."""
    out = out or path.resolve().with_name(f"{path.resolve().stem}.audit.html")
    if out.suffix.lower() not in (".html", ".htm") or out.resolve() == path.resolve():
        raise LockinError(f"--out must name a new .html file, not {out}.")
    require_own(out)
    log = read_log(path)
    reader = _agent(agent, log)
    if max_pixels and not isinstance(reader, str):
        reader = agent_of(reader, {"max_pixels": max_pixels})
    shown = [path if path.is_dir() else path.parent, *filter(None, [images])]
    findings: list[Finding] = []
    entries: list[dict[str, Any]] = []
    clicks = compared = 0
    in_a_file: Counter[Path] = Counter(run.file for run in log.runs)
    numbers: Counter[Path] = Counter()
    for run in log.runs:
        own_clicks, own = _audited(run, reader, log)
        clicks, compared = clicks + len(own_clicks), compared + own.compared
        numbers[run.file] += 1
        where = f"Conversation {numbers[run.file]}, step" if in_a_file[run.file] > 1 else "Step"
        where = f"{run.file.relative_to(path).as_posix()}: {where}" if path.is_dir() else where
        for finding in own.found:
            screens = _screens(finding, shown) if len(findings) < MOST_SHOWN else []
            entries.append({"text": f"{where} {_sentence(finding)}", "screens": screens})
            findings.append(finding)
    if not clicks:
        raise LockinError("No reply has a click that lies on its screenshot. Check --agent, and the log's images.")
    summary = _summary(findings, clicks, compared, isinstance(reader, str), log)
    if not all(screen["url"] for entry in entries for screen in entry["screens"]):
        summary += " Screenshots outside the log's folder are left off the page. To show them, give --images."
    if log.first_problem:
        tell(f"The first thing that was skipped: {log.first_problem}")
    page = PAGE.render(name=path.resolve().name, summary=summary, findings=entries)
    write_own(out, page.encode(errors="replace"))  # JSON can hold half an emoji
    return "\n".join([*(entry["text"] for entry in entries), summary, f"Page: {out}"])
