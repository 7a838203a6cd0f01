"""A task is a record: what is asked, which answers an item has, how a note names one, and how a reply is read."""

import re
import string
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from lockin_kit.boxes import Box, Size, contains, intersection
from lockin_kit.errors import LockinError
from lockin_kit.sections import Count, Section
from lockin_measure.spacing import BY_SCRIPT, may_touch_a_word, whole_reply

CLICK_OPTIONS = TARGET, OLD_PLACE = ("target", "old place")
ELSEWHERE, NO_CLICK, NO_ANSWER = "elsewhere", "no click", "no answer"
SPANS = IMAGE, NOTE, PLACE, QUESTION, ANSWER = ("image", "note", "place", "question", "answer")  # of a prompt
START = "start"  # what a prompt has before its first span
SEPARATOR = "|"  # between an item's own places, in a cell of a table


def check_template(template: str, allowed: Iterable[str]) -> str:
    """Refuse a template whose placeholders could not be filled."""
    names = list(allowed)
    for _, name, layout, _ in string.Formatter().parse(template):
        if name is not None and name not in names:
            offered = ", ".join(f"{{{known}}}" for known in names)
            raise ValueError(f"{{{name}}} is not a placeholder here; use {offered}, or {{{{ }}}} for a literal brace")
        if layout and (name == "place" or not re.fullmatch(r"(.?[<>^])?([1-9]\d{0,2})?(\.\d+)?s?", layout)):
            raise ValueError(f"{{{name}:{layout}}} asks for a format that this text cannot have; write {{{name}}}")
    template.format(**dict.fromkeys(names, ""))
    return template


def with_fields(*allowed: str) -> AfterValidator:
    return AfterValidator(lambda template: check_template(template, allowed))


def any_of(words: Iterable[str]) -> str:
    """A pattern for one of these as a whole word, the longest first."""

    def whole(word: str) -> str:
        before = "" if may_touch_a_word(word[:1]) else r"(?<!\w)"
        after = "" if may_touch_a_word(word[-1:]) else r"(?!\w)"
        return f"{before}{re.escape(word)}{after}"

    return "|".join(map(whole, sorted(words, key=len, reverse=True)))


Question = Annotated[str, with_fields("control", "Control", "target", "choices")]
Prefill = Annotated[str, with_fields("control", "Control", "target")]
Phrase = Annotated[str, with_fields("place")]
Words = list[Annotated[str, Field(min_length=1)]]


class Task(Section):
    """docs/params.md describes the fields. `base` names a built-in task that gives those that are left out."""

    name: str = "custom"
    question: Question
    prefill: Prefill = ""
    # The cells of a grid [columns, rows], in reading order. With no grid, the dataset says which place is right.
    places: Words = []
    about: Literal["place", "state"] = "place"  # what the built-in notes and the report speak of
    grid: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    letters: Words = []  # that the model answers with, in place of the places' own words
    phrase: Phrase | dict[str, str] = "{place}"  # how a note names a place, or the words for each
    reply: Literal["option", "click", "mark"] = "option"
    ending: str | None = None  # what follows the answer in the agent's earlier replies; by default, a full stop
    language: str | None = None  # by default, English unless the study's words are plainly not
    step: str = "Step"  # begins each line of a history

    @model_validator(mode="before")
    @classmethod
    def _from_a_base(cls, content: Any) -> Any:
        if not (isinstance(content, dict) and "base" in content):
            return content
        if not (isinstance(content["base"], str) and content["base"] in TASKS):
            raise ValueError(f"base: use one of {', '.join(TASKS)}")
        own = {key: value for key, value in content.items() if key != "base"}
        return TASKS[content["base"]].model_dump(exclude={"name"}, exclude_defaults=True) | own

    @model_validator(mode="before")
    @classmethod
    def _answers_are_states(cls, content: Any) -> Any:
        """`answers` stands for `places`, in a question about state."""
        if not (isinstance(content, dict) and "answers" in content):
            return content
        if "places" in content:
            raise ValueError("answers: give `answers` for a question about state, or `places`, but not both")
        own = {key: value for key, value in content.items() if key != "answers"}
        return {"about": "state", "places": content["answers"]} | own

    @model_validator(mode="after")
    def _answers_are_usable(self) -> Self:
        for key, words in (("places", self.places), ("letters", self.letters)):
            if len(set(words)) < len(words) or len(words) == 1 or any(SEPARATOR in word for word in words):
                raise ValueError(f"{key}: give two or more different ones, with no {SEPARATOR} in them")
        if self.grid and len(self.places) != self.grid[0] * self.grid[1]:
            raise ValueError(f"places: a grid of {self.grid[0]} by {self.grid[1]} needs one for each of its cells")
        if self.letters and len(self.letters) < len(self.places):
            raise ValueError("letters: give one for each place")
        if self.has_marks and (self.grid or self.places or self.letters):
            raise ValueError("reply: the answers are each screen's marks, so give no grid, places or letters")
        return self

    @model_validator(mode="after")
    def _every_place_can_be_named(self) -> Self:
        if isinstance(self.phrase, str):
            if "{place}" not in self.phrase:
                raise ValueError("phrase: it must hold {place}")
        elif not self.places or set(self.phrase) != set(self.places):
            raise ValueError(f"phrase: give words for each of the task's places, which are {self.places}")
        elif len({words.strip() for words in self.phrase.values()} - {""}) < len(self.places):
            raise ValueError("phrase: each place needs words of its own")
        return self

    @property
    def clicks(self) -> bool:
        return self.reply == "click"

    @property
    def has_marks(self) -> bool:
        """Whether the answer is the number of a mark on the control."""
        return self.reply == "mark"

    @property
    def needs_boxes(self) -> bool:
        """Otherwise the dataset gives the answers, and a box only shows a reader where the control is."""
        return bool(self.grid) or self.reply != "option"

    def written(self, prefill: str, option: str, spacing: str = BY_SCRIPT) -> str:
        """A whole reply."""
        return whole_reply(prefill, option, self.ending, spacing)

    @property
    def form(self) -> str:
        """How a reply names a mark, for `recheck_messages`: the end of the prefill, and what follows it."""
        pieces = list(string.Formatter().parse(self.prefill))
        start = max((index + 1 for index, (_, name, *_) in enumerate(pieces) if name), default=0)
        return self.written("".join(text for text, *_ in pieces[start:]), "{number}")

    @property
    def axis(self) -> int | None:
        """If it halves the screen: 0 across, or 1 down."""
        return self.grid.index(2) if self.grid and sorted(self.grid) == [1, 2] else None

    def cell(self, place: str, size: Size) -> Box:
        assert self.grid is not None
        columns, rows = self.grid
        row, column = divmod(self.places.index(place), columns)
        screen_width, screen_height = size
        width, height = screen_width / columns, screen_height / rows
        return column * width, row * height, (column + 1) * width, (row + 1) * height

    def place_of(self, box: Box, size: Size) -> str | None:
        """The place that holds the whole box, or None if the box crosses a dividing line."""
        left, top, right, bottom = intersection(box, (0, 0, *size))
        for place in self.places:
            cell = self.cell(place, size)
            if contains(cell, (left, top)) and contains(cell, (right, bottom)):
                return place
        return None

    def opposite(self, place: str) -> str:
        """The cell across the centre. For the middle one, that is the first."""
        mirrored = self.places[-1 - self.places.index(place)]
        return self.places[0] if mirrored == place else mirrored

    def naming(self, place: str) -> str:
        if isinstance(self.phrase, str):
            return self.phrase.format(place=place)
        if place not in self.phrase:
            raise LockinError(f"task.phrase has no words for {place!r}, which the dataset gives as an option.")
        return self.phrase[place]


_WHERE = "Where is {control} in the screenshot?"
_HALVES: dict[str, Any] = {"places": ["top", "bottom"], "grid": [1, 2]}
TASKS: dict[str, Task] = {
    task.name: task
    for task in (
        Task(
            name="vertical", question=_WHERE, prefill="{Control} is located at the", phrase="at the {place}", **_HALVES
        ),
        Task(
            name="horizontal",
            question=_WHERE,
            prefill="{Control} is located on the",
            places=["left", "right"],
            grid=[2, 1],
            phrase="on the {place}",
        ),
        Task(
            name="quadrant",
            question=_WHERE + "\n{choices}\nAnswer with the letter.",
            prefill="The answer is",
            places=["top left", "top right", "bottom left", "bottom right"],
            grid=[2, 2],
            letters=["A", "B", "C", "D"],
            phrase="at the {place}",
        ),
        Task(
            name="mark",
            question='Which number is beside "{target}"?',
            prefill='The number beside "{target}" is',
            phrase="at number {place}",
            reply="mark",
        ),
        # The agent's format has its words. Its places only balance the cohorts, and say how a window scrolls.
        Task(name="click", question="", reply="click", **_HALVES),
    )
}
