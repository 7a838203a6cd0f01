"""An agent's history, its marks, its episodes, and how to train one agent, or many."""

from typing import Annotated, Any, Literal, Self

from PIL import ImageColor
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lockin_kit.agents import HistoryPlace
from lockin_kit.sections import AnyCase, Count, Section, Share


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


class EpisodeParams(Section):
    pages: Annotated[
        list[str], Field(min_length=1), BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
    ]
    count: Count = 50
    viewport: Annotated[list[Annotated[int, Field(ge=96, le=8192)]], Field(min_length=2, max_length=2)] = [1280, 800]
    window: Annotated[int, Field(ge=96)] | None = None
    storage_state: str | None = None
    offline: bool = False
    allow_posts: bool = False
    hide_pictures: bool = False
    timeout: Annotated[float, Field(gt=0)] = 120.0


class TrainParams(Section):
    steps: Count = 1000
    questions: Count = 16
    rank: Annotated[int, Field(ge=1, le=512)] = 8
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.001
    spread: bool = True
    grid: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None


def _each_once(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("a value is given twice")
    return values


class OriginParams(Section):
    dataset: str
    true_shares: Annotated[list[Share], Field(min_length=2), AfterValidator(_each_once)] = [
        0.5,
        0.75,
        0.9,
        0.95,
        0.98,
        1.0,
    ]
    seeds: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), AfterValidator(_each_once)] = [0, 1]
    history_steps: Annotated[int, Field(ge=1, le=50)] = 1
    cure_share: Share = 0.75
    cure_steps: Annotated[int, Field(ge=0)] = 60
    dtype: Annotated[Literal["float32", "bfloat16"], AnyCase] | None = None  # of the trainings; by default, the model's
