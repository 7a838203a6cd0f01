"""The sections that only one command reads. None of them is a setting of a study's results."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from lockin_kit.sections import AnyCase, Count, Section, Share

NEVER_STORED = ("episodes", "origin")  # they name pages to visit and data to train on, which a folder must not
COMMAND_SECTIONS = ("train", *NEVER_STORED)


class EpisodeParams(Section):
    pages: Annotated[
        list[str], Field(min_length=1), BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
    ]
    count: Count = 50
    leave_out: list[str] = []  # names of defences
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
