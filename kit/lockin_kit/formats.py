"""What an agent's own replies tell of its format, and of its frame."""

import re
from collections.abc import Sequence
from functools import cache

from lockin_kit.actions import NAMES_AN_ELEMENT, UNREAD, Action, Reader, actions_in
from lockin_kit.agents import AGENTS, Agent, parse_agent
from lockin_kit.boxes import Point, Size
from lockin_kit.clicks import frame_size, is_on_screen, to_pixels
from lockin_kit.conversations import Turn
from lockin_kit.errors import LockinError
from lockin_kit.replies import acting_part

# The most pixels that servers are known to leave of an image: UI-TARS's two usual settings, llama.cpp's, and Ollama's.
USUAL_LIMITS = (1_003_520, 2_116_800, 3_211_264, 4_014_080)
ANY_OBJECT = "holo2"  # it reads any object with an x and a y, and so the clicks of other formats too
POINTS_ONLY = re.compile("scroll|drag|swipe|zoom|hover|move", re.IGNORECASE)
MOST_SAMPLED = 2000  # replies from which a format is told. Every built-in one has to read each
built_in = cache(parse_agent)


def has_words(agent: Agent) -> bool:
    """Whether its click is more than numbers in brackets, which any text may hold."""
    return bool(re.search("[a-z]", agent.click.replace("{x}", "").replace("{y}", "")))


def _clicks(turn: Turn, agent: Agent) -> list[Action]:
    """A few numbers amid other words do not count."""
    clicks = [action for action in actions_in(turn.texts, agent) if action.numbers is not None]
    length = sum(len(click.match[0]) for click in clicks)
    return clicks if has_words(agent) or 2 * length > len(turn.reply.strip()) else []


def readers_of(turns: Sequence[Turn]) -> list[str]:
    """The built-in formats that read most of the replies' text."""
    sample = turns[:: len(turns) // MOST_SAMPLED + 1]
    clicks = {name: [click for turn in sample for click in _clicks(turn, built_in(name))] for name in AGENTS}
    if clicks["openai"] or clicks["gemini"] or any('"action_type"' in turn.reply for turn in sample):
        del clicks[ANY_OBJECT]
    lengths = {name: sum(len(click.match[0]) for click in own) for name, own in clicks.items()}
    best = [name for name in lengths if lengths[name] == max(lengths.values()) > 0]
    if not best:
        return []
    are_shares = all(max(click.numbers) <= 1 for click in clicks[best[0]] if isinstance(click.numbers, tuple))
    return [name for name in best if (built_in(name).frame == 1) == are_shares] or best


def names_elements(turns: Sequence[Turn]) -> bool:
    return any(NAMES_AN_ELEMENT.search(acting_part(turn.reply)) for turn in turns)


def has_bracketed_numbers(turns: Sequence[Turn]) -> bool:
    return any(re.search(r"\[\d+\]", acting_part(turn.reply)) for turn in turns)


def require_readable(turns: Sequence[Turn], actions: Sequence[Action], reader: Reader) -> None:
    """Refuse replies that click, though never in this agent's format. `actions` are all that it finds in them."""
    if any(action.numbers is not None for action in actions):
        return
    unread = [action for action in actions if action.problem == UNREAD]
    if not isinstance(reader, Agent):
        if unread:
            example = unread[0].match[0].strip()
            raise LockinError(f"No reply names a mark as {reader.forms!r}. As `agent`, give the form of “{example}”.")
        return
    if others := readers_of([turn for turn in turns if unread or not POINTS_ONLY.search(turn.reply)]):
        raise LockinError(f"No reply has a click in this agent's format. They read as {' or '.join(others)}.")
    if unread and names_elements(turns):
        raise LockinError(
            "These replies name elements by number. Give each screen's `marks`, and as `agent` the form of a reply, "
            "such as 'Click [{number}]'."
        )
    if unread:
        raise LockinError(
            "These replies click, but in no built-in format. As `agent`, give your own, such as "
            '{"click": "tap({x}, {y})", "frame": "pixels"}.'
        )


def possible_frames(clicks: Sequence[tuple[Point, Size]], agent: Agent) -> list[Agent]:
    """The agent, or if its server's limit was not given, one for each usual limit that its clicks fit into.

    Each click is in the agent's numbers, and comes with the size of its screenshot.
    """
    if agent.frame != "resized" or "max_pixels" in agent.resize.model_fields_set:
        return [agent]
    distinct = {}
    for limit in (*USUAL_LIMITS, agent.resize.max_pixels):
        own = agent.model_copy(update={"resize": agent.resize.model_copy(update={"max_pixels": limit})})
        if all(is_on_screen(to_pixels(*numbers, own, size), size) for numbers, size in clicks):
            distinct[tuple(frame_size(own, size) for _, size in clicks)] = own
    return list(distinct.values()) or [agent]


def unknown_frame(remedy: str) -> LockinError:
    return LockinError(
        "This agent clicks in pixels of the image as its server resized it, and here the result depends on that size. "
        f"Give the server's limit, as in {remedy}."
    )
