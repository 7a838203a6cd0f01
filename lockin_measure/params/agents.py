"""An agent's history, and how its marks are drawn."""

from typing import Annotated, Literal, Self

from PIL import ImageColor
from pydantic import AfterValidator, Field, model_validator

from lockin_kit.agents import HistoryPlace
from lockin_kit.sections import AnyCase, Section, Share


class HistoryParams(Section):
    steps: Annotated[int, Field(ge=3, le=50)] = 3
    place: HistoryPlace | None = None  # by default, the agent's
    screenshots: Annotated[int, Field(ge=0)] = 0
    share: Share = 0.7
    true_share: Share = 1.0

    @model_validator(mode="after")
    def _a_screenshot_belongs_to_a_step(self) -> Self:
        if self.screenshots > self.steps:
            raise ValueError(f"screenshots: there are only {self.steps} steps; lower it, or raise `steps`")
        return self


def _check_colour(colour: str) -> str:
    ImageColor.getrgb(colour)
    return colour


class MarkParams(Section):
    at: Annotated[Literal["right", "left", "corner"], AnyCase] = "right"  # of the label, or the control's top left
    size: Annotated[int, Field(ge=8, le=128)] = 20
    colour: Annotated[str, AfterValidator(_check_colour)] = "yellow"
    most: Annotated[int, Field(ge=2)] | None = None  # only so many of a screen's controls are marked
