"""Between pixels of a screenshot and the words of an agent."""

import math
import re
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

from lockin_kit.agents import Agent, Resize, parse_agent
from lockin_kit.boxes import Point, Size, contains
from lockin_kit.errors import LockinError
from lockin_kit.replies import acting_part


class Written(NamedTuple):
    """A click in an agent's words, and where in them the digits stand that first tell x, and y."""

    text: str
    x_at: int
    y_at: int


def is_on_screen(point: Point, size: Size) -> bool:
    return contains((0, 0, *size), point)


def point_from(given: Any, rule: str) -> Point:
    """`rule` begins the error, if it is no point."""
    try:
        x, y = (float(value) for value in (() if isinstance(given, str) else given))
    except (TypeError, ValueError):
        raise LockinError(f"{rule}, not {given!r}.") from None
    return x, y


def resize_of(settings: Mapping[str, Any], default: Resize) -> Resize:
    """From an image processor's attributes, or from the arguments of a call to it. What they lack is `default`'s."""
    settings = {**settings, **(settings.get("images_kwargs") or {})}
    size = dict(settings.get("size") or {})
    patch, merged = settings.get("patch_size"), settings.get("merge_size")
    return Resize(
        factor=patch * merged if isinstance(patch, int) and merged else default.factor,
        min_pixels=settings.get("min_pixels") or size.get("shortest_edge") or default.min_pixels,
        max_pixels=settings.get("max_pixels") or size.get("longest_edge") or default.max_pixels,
    )


def resized(size: Size, rule: Resize) -> Size:
    area = math.prod(size)
    cells = [round(side / rule.factor) for side in size]
    new_area = math.prod(cells) * rule.factor**2
    if new_area > rule.max_pixels:
        shrink = math.sqrt(area / rule.max_pixels)
        cells = [max(math.floor(side / shrink / rule.factor), 1) for side in size]
    elif new_area < rule.min_pixels:
        stretch = math.sqrt(rule.min_pixels / area)
        cells = [math.ceil(side * stretch / rule.factor) for side in size]
    columns, rows = cells
    return columns * rule.factor, rows * rule.factor


def frame_size(agent: Agent, size: Size) -> Size:
    """The width and the height of a screenshot, in the agent's numbers."""
    if isinstance(agent.frame, int):
        return agent.frame, agent.frame
    return resized(size, agent.resize) if agent.frame == "resized" else size


def _number(value: float, extent: int, agent: Agent) -> str:
    step = 10**-agent.decimals
    return f"{min(max(value, 0), extent - step):0{agent.digits}.{agent.decimals}f}"


def to_numbers(point: Point, agent: Agent, size: Size) -> list[str]:
    """A point in pixels, as the agent would write its x and its y."""
    axes = zip(point, size, frame_size(agent, size), strict=True)
    return [_number(value / side * extent, extent, agent) for value, side, extent in axes]


def to_pixels(x: float, y: float, agent: Agent, size: Size) -> Point:
    across, down = frame_size(agent, size)
    width, height = size
    return x * width / across, y * height / down


def numbers_of(click: re.Match[str]) -> Point:
    """In the agent's frame. Of a box, the centre."""
    numbers = click.groupdict()
    x, y = ((float(numbers[name]) + float(numbers.get(f"{name}2") or numbers[name])) / 2 for name in "xy")
    return x, y


def agent_of(agent: Any, processor: Any = None) -> Agent:
    """From a built-in name or a mapping. A resized frame follows `processor`, or its settings, if it is given."""
    parsed = parse_agent(agent)
    if processor is None:
        return parsed
    image_processor = getattr(processor, "image_processor", processor)
    settings = processor if isinstance(processor, Mapping) else getattr(image_processor, "__dict__", None)
    if settings is None:
        raise LockinError(f"`processor` must be a loaded processor, or a dict of its settings, not {processor!r}.")
    if isinstance(processor, Mapping) and not {"max_pixels", "min_pixels", "size", "images_kwargs"} & processor.keys():
        raise LockinError(f'`processor` must give the size, as in {{"max_pixels": 1003520}}; not {processor!r}.')
    try:
        return parsed.model_copy(update={"resize": resize_of(settings, parsed.resize)})
    except (TypeError, ValueError, AttributeError):
        raise LockinError("`max_pixels` must be a whole number above 0, and `size` a dict of such numbers.") from None


def write_click(point: Point, agent: Agent, size: Size) -> Written:
    numbers = dict(zip(("{x}", "{y}"), to_numbers(point, agent, size), strict=True))
    text, starts = "", {}
    for piece in re.split(r"(\{[xy]\})", agent.click):
        starts[piece] = len(text) + (len("0.") if agent.frame == 1 else 0)
        text += numbers.get(piece, piece)
    return Written(text, starts["{x}"], starts["{y}"])


def read_click(reply: str, agent: Any, size: Size, processor: Any = None) -> Point | None:
    """Where a reply clicks, in pixels of the original screenshot of `size` (width, height). None if it does not.

    `agent` is a built-in name, or a mapping as in a params file. A resized frame follows `processor`, if it is given.
    A thought before the action is skipped. Of several clicks the last counts, and of a box its centre.
    """
    agent = agent_of(agent, processor)
    if not (isinstance(size, Sized) and len(size) == 2 and min(size) > 0):
        raise LockinError(f"`size` must be the screenshot's width and height, not {size!r}.")
    if reply is not None and not isinstance(reply, str):
        raise LockinError(f"`reply` must be the reply's text, not {type(reply).__name__}.")
    if not (found := agent.find(acting_part(reply or ""))):
        return None
    point = to_pixels(*numbers_of(found[-1]), agent, size)
    return point if all(map(math.isfinite, point)) else None
