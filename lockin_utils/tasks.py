"""What can be asked about a control: in which part of the screen it is, or to click it."""

from dataclasses import dataclass

Box = tuple[float, float, float, float]
Point = tuple[float, float]
Size = tuple[int, int]
CLICK = "click"  # the one task that is not in TASKS: its answer is a point
CLICK_OPTIONS = TARGET, OLD_PLACE = ("target", "old place")
ELSEWHERE, NO_CLICK, NO_ANSWER = "elsewhere", "no click", "no answer"
SPANS = IMAGE, NOTE, PLACE, QUESTION, ANSWER = ("image", "note", "place", "question", "answer")  # of a prompt


@dataclass(frozen=True)
class Task:
    """A way to divide the screen. Opposite places mirror each other in `places`."""

    places: tuple[str, ...]
    preposition: str
    question: str
    prefill: str
    letters: tuple[str, ...] = ()

    def place_of(self, box: Box, size: tuple[int, int]) -> str | None:
        """The place that holds the whole box, or None if the box crosses a dividing line."""
        (x1, y1, x2, y2), (width, height) = box, size
        sides = {"top": 2 * y2 <= height, "bottom": 2 * y1 >= height, "left": 2 * x2 <= width, "right": 2 * x1 >= width}
        return next((place for place in self.places if all(sides[word] for word in place.split())), None)

    def opposite(self, place: str) -> str:
        return self.places[-1 - self.places.index(place)]

    def phrase(self, place: str) -> str:
        return f"{self.preposition} {place}"


TASKS = {
    "vertical": Task(
        ("top", "bottom"),
        "at the",
        "Where is {control} in the screenshot?",
        "{Control} is located at the",
    ),
    "horizontal": Task(
        ("left", "right"),
        "on the",
        "Where is {control} in the screenshot?",
        "{Control} is located on the",
    ),
    "quadrant": Task(
        ("top left", "top right", "bottom left", "bottom right"),
        "at the",
        "Where is {control} in the screenshot?\n{choices}\nAnswer with the letter.",
        "The answer is",
        letters=("A", "B", "C", "D"),
    ),
}


def centre(box: Box) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def is_inside(point: Point, box: Box) -> bool:
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]
