"""What an agent's own replies tell of its format, and of its frame."""

import re
from collections.abc import Sequence
from functools import cache

from lockin_kit.agents import AGENTS, Agent, parse_agent
from lockin_kit.clicks import Size, clicks_in, frame_size, is_on_screen, numbers_of, point_of
from lockin_kit.conversations import Turn
from lockin_kit.errors import LockinError

# The most pixels that servers are known to leave of an image: UI-TARS's two usual settings, llama.cpp's, and Ollama's.
USUAL_LIMITS = (1_003_520, 2_116_800, 3_211_264, 4_014_080)
ELEMENT = re.compile(
    r"\b(?:click|tap)\w{0,20}\W{1,4}(?:(?:index|id|ref|element|mark)\w{0,9}\W{1,4})?e?\d+[\])}\"']*\s*$",
    re.IGNORECASE | re.MULTILINE,
)
built_in = cache(parse_agent)


def readers_of(turns: Sequence[Turn]) -> list[str]:
    """The built-in formats that read most of the replies' text. A few numbers amid other words do not count."""

    def read(name: str, reply: str) -> int:
        length = sum(len(click[0]) for click in clicks_in(reply, built_in(name)))
        has_words = re.search("[a-z]", built_in(name).click.replace("{x}", "").replace("{y}", ""))
        return length if has_words or 2 * length > len(reply.strip()) else 0

    lengths = {name: sum(read(name, turn.reply) for turn in turns) for name in AGENTS}
    best = [name for name in lengths if lengths[name] == max(lengths.values()) > 0]
    numbers = [
        numbers_of(click) for name in best[:1] for turn in turns for click in clicks_in(turn.reply, built_in(name))
    ]
    are_shares = all(max(pair) <= 1 for pair in numbers)
    return [name for name in best if (built_in(name).frame == 1) == are_shares] or best


def names_elements(turns: Sequence[Turn]) -> bool:
    return any(ELEMENT.search(turn.reply) for turn in turns)


def require_readable(turns: Sequence[Turn], agent: Agent) -> None:
    """Refuse replies that click, though never in this agent's format."""
    if any(clicks_in(turn.reply, agent) for turn in turns):
        return
    if others := readers_of(turns):
        raise LockinError(f"No reply has a click in this agent's format. They read as {' or '.join(others)}.")
    if names_elements(turns):
        raise LockinError(
            "These replies name elements by number. Give each screen's `marks`, and as `agent` the form of a reply, "
            "such as 'Click [{number}]'."
        )


def possible_frames(sized: Sequence[tuple[Turn, Size]], agent: Agent) -> list[Agent]:
    """The agent, or if its server's limit was not given, one for each usual limit that its clicks fit into."""
    if agent.frame != "resized" or "max_pixels" in agent.resize.model_fields_set:
        return [agent]
    distinct = {}
    for limit in (*USUAL_LIMITS, agent.resize.max_pixels):
        own = agent.model_copy(update={"resize": agent.resize.model_copy(update={"max_pixels": limit})})
        clicks = [(point_of(click, own, size), size) for turn, size in sized for click in clicks_in(turn.reply, own)]
        if all(is_on_screen(*click) for click in clicks):
            distinct[tuple(frame_size(own, size) for _, size in sized)] = own
    return list(distinct.values()) or [agent]


def unknown_frame(remedy: str) -> LockinError:
    return LockinError(
        "This agent clicks in pixels of the image as its server resized it, and here the result depends on that size. "
        f"Give the server's limit, as in {remedy}."
    )
