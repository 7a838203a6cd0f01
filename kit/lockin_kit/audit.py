"""`lockin audit`: from an agent's log to its exposure, the steps that repeat an outdated action, and a page of them."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from lockin_kit import formats, summaries
from lockin_kit.actions import Reader, actions_in
from lockin_kit.agents import AGENTS, Agent, parse_agent
from lockin_kit.boxes import Size
from lockin_kit.clicks import agent_of
from lockin_kit.conversations import Turn
from lockin_kit.errors import LockinError, tell
from lockin_kit.findings import Follower, Step, Tally
from lockin_kit.logs import read_log
from lockin_kit.marks import NUMBER, Forms
from lockin_kit.ownership import require_own, write_own
from lockin_kit.pages import page_of
from lockin_kit.runs import Log, Run
from lockin_kit.screenshots import source_of, undecoded
from lockin_kit.sections import read_yaml
from lockin_kit.steps import PLAIN_FORMAT
from lockin_kit.targets import Sight

UNREADABLE = (OSError, ValueError, SyntaxError, LockinError)  # what opening a screenshot may raise
USUAL_SIZE = (1920, 1080)  # in a run with no screenshot, any size tells which clicks are on one place


def _guessed(log: Log, turns: list[Turn]) -> Reader | None:
    """None if the log states its places outright, and needs no format."""
    has_marks = any(turn.marks for turn in turns)
    best = [] if has_marks else formats.readers_of(turns)
    best = [run.agent for run in log.runs if run.agent and run.agent in best][:1] or best
    if len(best) > 1:
        raise LockinError(f"These clicks may be those of {' or '.join(best)}. Say which with --agent.")
    if best:
        tell(f"Reading clicks as {best[0]} writes them. If that is wrong, give --agent.")
        return parse_agent(best[0])
    names_elements = formats.names_elements(turns)
    if any(turn.place is not None for run in log.runs for turn in run.turns) and not names_elements:
        return None
    if has_marks or names_elements:
        form = f"[{NUMBER}]" if formats.has_bracketed_numbers(turns) else NUMBER
        tell(f"Reading replies as '{form}'. If that is wrong, give --agent.")
        return Forms(form)
    raise LockinError(
        f"No reply has a click in a built-in format. Give --agent a file that describes yours. {PLAIN_FORMAT}"
    )


def _reader(given: str | None, log: Log) -> Reader | None:
    turns = [turn for run in log.runs for turn in run.turns if turn.place is None]
    if given is None:
        return _guessed(log, turns)
    if NUMBER in given:
        reader: Reader = Forms(given)
    else:
        content = given if given.lower() in AGENTS or not Path(given).is_file() else read_yaml(Path(given))
        reader = parse_agent(content.get("agent", content) if isinstance(content, dict) else content)
    formats.require_readable(turns, [action for turn in turns for action in actions_in(turn.texts, reader)], reader)
    return reader


def _sizes(run: Run, folders: list[Path]) -> list[Size | None]:
    """From the screenshots' headers alone."""
    sizes: list[Size | None] = [None] * len(run.turns)
    for index, turn in enumerate(run.turns):
        with suppress(*UNREADABLE):  # it is counted when it is opened
            sizes[index] = undecoded(source_of(turn.screenshot, folders)).size
    return sizes


def _frames(run: Run, sizes: list[Size | None], reader: Reader | None) -> list[Reader | None]:
    if not isinstance(reader, Agent):
        return [reader]
    clicks = [
        (action.numbers, size)
        for turn, size in zip(run.turns, sizes, strict=True)
        for action in actions_in(turn.texts, reader)
        if size and isinstance(action.numbers, tuple)
    ]
    return list(formats.possible_frames(clicks, reader))


def _opened(turn: Turn, folders: list[Path], last: Sight, log: Log) -> Sight:
    """The `last` one serves again if the screen has not changed, and so does all that was found on it."""
    try:
        source = None if turn.screenshot is None else source_of(turn.screenshot, folders)
        sight = last if (source, turn.marks) == (last.screenshot, last.marks) else Sight(source, turn.marks)
        return last if (sight.pixels, sight.marks) == (last.pixels, last.marks) else sight
    except UNREADABLE as error:
        name = turn.screenshot[:60].partition("?")[0] if isinstance(turn.screenshot, str) else "An image"
        log.skip("screenshots that cannot be read", f"{name}: {error}")
        return Sight(None, turn.marks)


def _audited(run: Run, reader: Reader | None, images: Path | None, log: Log) -> Tally:
    folders = [run.file.parent, *filter(None, [images]), run.file.parent / "images"]
    sizes = _sizes(run, folders)
    size = next(filter(None, sizes), USUAL_SIZE)
    followers = [Follower(frame) for frame in _frames(run, sizes, reader)]
    sight = Sight()
    for number, turn in enumerate(run.turns, 1):
        sight = _opened(turn, folders, sight, log)
        size = sight.page.size if sight.page else size
        for follower in followers:
            follower.follow(Step(number, turn, sight.screenshot), sight, size)
    tallies = [follower.tally for follower in followers]
    if len(tallies) > 1 and any(not own.repeat.doubt for tally in tallies for own in tally.found):
        raise formats.unknown_frame("--max-pixels 1003520")
    return tallies[0]


def _names_of_steps(log: Log, path: Path) -> list[str]:
    """For each run, the words before a step's number."""
    in_a_file = Counter(run.file for run in log.runs)
    numbers: Counter[Path] = Counter()
    names = []
    for run in log.runs:
        numbers[run.file] += 1
        name = f"Conversation {numbers[run.file]}, step" if in_a_file[run.file] > 1 else "Step"
        names.append(f"{run.file.relative_to(path).as_posix()}: {name}" if path.is_dir() else name)
    return names


def examine(
    path: Path, agent: str | None = None, images: Path | None = None, max_pixels: int | None = None
) -> tuple[Tally, list[summaries.Section]]:
    """The counts of a log, and the same in words."""
    log = read_log(path)
    reader = _reader(agent, log)
    if max_pixels and isinstance(reader, Agent):
        reader = agent_of(reader, {"max_pixels": max_pixels})
    total, listed = Tally(), []
    for run, name in zip(log.runs, _names_of_steps(log, path), strict=True):
        tally = _audited(run, reader, images, log)
        total.add(tally)
        listed += [(f"{name} {summaries.sentence(finding)}", finding) for finding in tally.found]
    if log.first_problem:
        tell(f"The first thing that was skipped: {log.first_problem}")
    if not total.clicks:
        raise LockinError(f"No reply has a click that lies on its screenshot. Check --agent. {PLAIN_FORMAT}")
    return total, summaries.sections(total, listed, log)


def audit(path: Path, agent: str | None, out: Path | None, images: Path | None, max_pixels: int | None) -> str:
    """Writes the page, and returns what to print."""
    out = out or path.resolve().with_name(f"{path.resolve().stem}.audit.html")
    if out.suffix.lower() not in (".html", ".htm") or out.resolve() == path.resolve():
        raise LockinError(f"--out must name a new .html file, not {out}.")
    require_own(out)
    _, sections = examine(path, agent, images, max_pixels)
    shown = [path if path.is_dir() else path.parent, *filter(None, [images])]
    page = page_of(path.resolve().name, sections, shown)
    write_own(out, page.encode(errors="replace"))  # JSON can hold half an emoji
    lines = [line for section in sections for line in (section.summary, *(text for text, _ in section.findings))]
    return "\n".join([*lines, f"Page: {out}"])
