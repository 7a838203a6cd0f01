"""An agent's format: how it writes a click, and in which frame. The built-in ones are in agents.yaml."""

import re
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

import regex
import yaml
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from lockin_kit.errors import LockinError
from lockin_kit.sections import AnyCase, Count, Section, problems_of

AGENTS: dict[str, Any] = yaml.safe_load((files("lockin_kit") / "agents.yaml").read_bytes())
PATIENCE = 2  # seconds for a pattern to read one reply
NUMBER = r"-?(?:\d+(?:\.\d*)?|\.\d+)"
HistoryPlace = Annotated[Literal["before", "after"], AnyCase]


def _check_frame(frame: object) -> object:
    if isinstance(frame, str) and frame.strip().lower() in ("pixels", "resized"):
        return frame.strip().lower()
    if type(frame) is not int or frame < 1:
        raise ValueError(f"{frame!r} is not a frame; write pixels, resized, or the side of a grid, such as 1000 or 1")
    return frame


class Resize(Section):
    """Qwen's rule: sides become multiples of `factor`, and the area stays between the two limits."""

    factor: Count = 28
    min_pixels: Count = 3136
    max_pixels: Count = 12_845_056


class Agent(Section):
    system: str = ""
    prompt: str = "{target}"
    click: str
    pattern: str | None = None
    frame: Annotated[int | str, BeforeValidator(_check_frame)]
    resize: Resize = Resize()
    decimals: Annotated[int, Field(ge=0, le=6)] = 0
    digits: Annotated[int, Field(ge=1, le=6)] = 1
    history: HistoryPlace = "before"
    longest_reply: Annotated[int, Field(ge=1, le=8192)] = 128

    @model_validator(mode="before")
    @classmethod
    def _from_a_built_in(cls, content: object) -> object:
        content = {"base": content} if isinstance(content, str) else content
        if not isinstance(content, dict) or "base" not in content:
            return content
        name = str(content["base"]).strip().lower()
        if name not in AGENTS:
            raise ValueError(f"{name!r} is not a built-in agent; use {', '.join(AGENTS)}, or write your own")
        own = {key: value for key, value in content.items() if key != "base" and value is not None}
        inherited = {key: value for key, value in AGENTS[name].items() if not (key == "pattern" and "click" in own)}
        return inherited | own

    @model_validator(mode="after")
    def _can_be_filled_and_read(self) -> Self:
        if "{target}" not in self.prompt or self.prompt.count("{image}") > 1:
            raise ValueError("prompt must hold {target}, and may hold {image} once")
        for name, text in (("click", self.click), ("pattern", self.pattern or self.click)):
            if not text.count("{x}") == text.count("{y}") == 1:
                raise ValueError(f"{name} must hold {{x}} and {{y}}, once each")
        if self.frame == 1 and not self.decimals:
            raise ValueError("a frame of 1 needs `decimals`, such as 2")
        try:
            example = self.find(self.click.replace("{x}", "1").replace("{y}", "1"))
        except regex.error as error:
            raise ValueError(f"pattern is not a regular expression: {error}") from None
        if not example:
            raise ValueError("pattern does not find a click that is written as in `click`")
        return self

    def find(self, text: str) -> list[re.Match[str]]:
        """Its clicks in the text. Without a `pattern`, they are `click` with any spacing."""
        try:
            return list(_reader(self.click, self.pattern).finditer(text, timeout=PATIENCE))
        except TimeoutError:
            raise LockinError(
                f"agent.pattern took over {PATIENCE} s on one reply. Remove a repetition inside a repetition from it."
            ) from None


@cache
def _reader(click: str, pattern: str | None) -> Any:
    pieces = re.findall(r"\{[xy]\}|\w+|\S", click)
    spaced = r"\s*".join(piece if piece in ("{x}", "{y}") else re.escape(piece) for piece in pieces)
    numbered = re.sub(r"\{([xy]2?)\}", lambda name: rf"(?<![\d.])(?P<{name[1]}>{NUMBER})(?!\d)", pattern or spaced)
    return regex.compile(numbered)


class _File(Section):
    agent: Agent


def parse_agent(agent: object) -> Agent:
    """From a built-in name, or a mapping as in a params file."""
    try:
        return agent if isinstance(agent, Agent) else _File.model_validate({"agent": agent}).agent
    except ValidationError as error:
        raise LockinError("; ".join(problems_of(error, _File))) from None
