"""From an annotation file to usable items, with a reason for every record that is left out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from lockin_kit.boxes import Box, Point, Size, centre, intersection, overlap, relative_to
from lockin_kit.errors import LockinError
from lockin_kit.files import digest, file_digest
from lockin_kit.marks import Mark
from lockin_kit.screenshots import has_void_alpha, open_image
from lockin_measure.params import MarkParams
from lockin_measure.stimuli import boxes
from lockin_measure.stimuli.annotations import EARLIER, Raw, read_records
from lockin_measure.stimuli.cells import among, as_written, meaning, options_in
from lockin_measure.stimuli.images import png_bytes
from lockin_measure.stimuli.marks import MARKS, draw_marks, is_covered, mark_on, read_marks
from lockin_measure.tasks import TASKS, Task, any_of

LONGEST_TARGET = 1000  # characters; more is a column that was taken for the label by mistake
USUAL_STYLE = MarkParams()
_PART = r"(?=[- ]?(?:left|right|half|part|corner|edge|side|area|section|row|bar|panel|toolbar|menu))"
GIVEAWAYS = {
    "top": rf"top(?:most|left|right)?|bottom(?:most|left|right)?|(?:upper|lower)(?:most|{_PART}\w*)",
    "left": r"(?:top|bottom|upper|lower)?(?:left|right)(?:most)?(?![- ]?(?:click|mouse|tap))",
}


@dataclass(frozen=True)
class Picture:
    """A screenshot, or the `crop` of one, with the `marks` that are to be drawn on it."""

    source: Path | bytes
    digest: str
    size: tuple[int, int]
    crop: tuple[int, int, int, int] | None = None
    marks: tuple[Mark, ...] = ()
    style: MarkParams = USUAL_STYLE

    @property
    def is_a_whole_file(self) -> bool:
        return isinstance(self.source, Path) and not (self.crop or self.marks)

    def open(self) -> Image.Image:
        image = open_image(self.source)
        image = image.crop(self.crop) if self.crop else image
        return draw_marks(image, self.marks, self.style) if self.marks else image


@dataclass(frozen=True)
class Item:
    record: int
    name: str
    scene: str
    target: str
    picture: Picture
    box: Box
    place: str = ""
    earlier: Picture | None = None
    earlier_box: Box | None = None
    move: str = ""  # what took the target from its earlier place
    outdated_place: str = ""  # where its dataset says so
    places: tuple[str, ...] = ()  # its own, where its dataset gives them

    @property
    def unmarked(self) -> Picture | None:
        """Its screenshot as it was, if marks are drawn on that."""
        return replace(self.picture, marks=()) if self.picture.marks else None

    @property
    def pictures(self) -> list[Picture]:
        return [picture for picture in (self.picture, self.earlier, self.unmarked) if picture]


@dataclass(frozen=True)
class Dataset:
    items: list[Item]
    skipped: dict[int, str]  # record, counted from 1: reason
    convention: str  # in words, with its ground
    pictures: list[Picture]  # also of items that are left out, and that a stored study may have


def old_box(item: Item) -> Box:
    """Where a click from memory lands on the current screen: at the same shares of its width and height.

    Without an earlier screen, the control is taken to have been half a screen above or below.
    """
    width, height = item.picture.size
    if item.earlier and item.earlier_box:
        old_width, old_height = item.earlier.size
        across, down = width / old_width, height / old_height
        x1, y1, x2, y2 = item.earlier_box
        return x1 * across, y1 * down, x2 * across, y2 * down
    x1, y1, x2, y2 = item.box
    shift = height / 2 if y1 + y2 < height else -height / 2
    return x1, max(y1 + shift, 0), x2, min(y2 + shift, height)


def giveaway(target: str, task: Task) -> str | None:
    """The word in `target` that would say which cell of the task's grid it is in, if there is one."""
    if task.clicks or not task.grid:
        return None
    patterns = [rf"\b(?:{pattern})\b" for word, pattern in GIVEAWAYS.items() if word in task.places[0]]
    found = re.search("|".join(patterns) or any_of(task.places), target.replace("_", " "), re.IGNORECASE)
    return found[0] if found else None


def _relative(name: object) -> str:
    return as_written(name).replace("\\", "/")


def _locate(root: Path, raw: Raw, field: str) -> Path | None:
    name = _relative(raw.get(field))
    try:
        return next((p for p in (root / name, root / _relative(raw.get("platform")) / name) if p.is_file()), None)
    except OSError:  # a name that no file could have
        return None


def _image_folder(path: Path, records: Sequence[Raw]) -> Path:
    """The file's own folder, or the nearby image folder that holds the most of its images."""
    home = path.resolve() if path.is_dir() else path.resolve().parent
    nearby = [p for base in (home, home.parent) for p in sorted(base.glob("*im*g*")) if p.is_dir()]
    sample = records[:: len(records) // 200 + 1]
    return max([home, *nearby], key=lambda root: sum(_locate(root, raw, "image") is not None for raw in sample))


def digest_of_pictures(path: Path, images: Path | None) -> str | None:
    """Changes with any image file that the records name. None if not one of them is there."""
    records = read_records(path, needs_boxes=False)
    root = images or _image_folder(path, records)
    located = [_locate(root, raw, field) for raw in records for field in ("image", "earlier")]
    digests = {file: file_digest(file) for file in set(located) if file}
    return digest([digests.get(file) if file else None for file in located]) if digests else None


def _picture(source: Path | bytes) -> Picture:
    data = source if isinstance(source, bytes) else source.read_bytes()
    image = open_image(data)
    if has_void_alpha(data):  # stored without it, so that no measurement of the same file as a white image is reused
        source = data = png_bytes(image)
    return Picture(source, digest(data), image.size)


class _Pictures:
    """Opens each image once, to the last pixel: a truncated file has a valid header."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.known: dict[Path | bytes, Picture | str] = {}

    def get(self, raw: Raw, field: str = "image") -> Picture | str:
        """The picture, or the reason that there is none."""
        name = _relative(raw.get(field))
        source = (field == "image" and raw.get("_embedded")) or _locate(self.root, raw, field)
        if not source:
            return f"its image is missing: {name!r}"
        if source not in self.known:
            try:
                self.known[source] = _picture(source)
            except UnidentifiedImageError:
                self.known[source] = f"its image {name!r} is unreadable: it is not an image file"
            except (OSError, ValueError, SyntaxError) as error:
                self.known[source] = f"its image {name!r} is unreadable: {error}"
        return self.known[source]


def _box(raw: Raw, convention: boxes.Convention | None, picture: Picture, task: Task) -> Box:
    """The whole picture, if the task needs no box and the record leaves it out."""
    given = raw.get("bbox")
    is_left_out = not any(map(as_written, given if isinstance(given, list) else [given]))
    if convention is None or (is_left_out and not task.needs_boxes):
        return (0, 0, *picture.size)
    return boxes.to_box(raw, convention, picture.size)


def _item(number: int, raw: Raw, pictures: _Pictures, convention: boxes.Convention | None, task: Task) -> Item:
    if "_problem" in raw:
        raise ValueError(raw["_problem"])
    if isinstance(picture := pictures.get(raw), str):
        raise ValueError(picture)
    target = as_written(raw.get("target"))
    if not target:
        raise ValueError("its target is empty")
    if len(target) > LONGEST_TARGET:
        raise ValueError(f"its target is too long: {len(target):,} characters, and the limit is {LONGEST_TARGET:,}")
    if word := giveaway(target, task):
        raise ValueError(f"its text gives the position away ({word!r})")
    if isinstance(raw.get("size"), list) and tuple(raw["size"]) != picture.size:
        raise ValueError(f"its image is {picture.size[0]}x{picture.size[1]}, but the record says {raw['size']}")
    box = _box(raw, convention, picture, task)
    scene = meaning(raw.get("scene")) or picture.digest
    item = Item(number, _relative(raw["image"]), scene, target, picture, box, move=as_written(raw.get("move")))
    if not as_written(raw.get("earlier")):
        return item
    if isinstance(earlier := pictures.get(raw, "earlier"), str):
        raise ValueError(earlier)
    corners = {"bbox": [raw.get(corner) for corner in EARLIER]}
    return replace(item, earlier=earlier, earlier_box=_box(corners, convention, earlier, task))


def _stated(raw: Raw, field: str, places: Sequence[str], found: str | None, where: str) -> str | None:
    """The place that the record's `field` gives, or else the one `found` from its box. The two must agree."""
    if not as_written(raw.get(field)):
        return found
    if (stated := among(raw[field], places)) is None:
        raise ValueError(f"its `{field}`, {as_written(raw[field])!r}, is none of {', '.join(places)}")
    if found not in (None, stated):
        raise ValueError(f"its `{field}` is {stated}, but {where} is {found}")
    return stated


def _placed(item: Item, raw: Raw, task: Task) -> Item:
    """For a task with a grid, the boxes give the answers that the record does not."""
    options = options_in(raw.get("options"), task.places, are_marks=False)
    if options and {among(option, task.places) for option in options} != set(task.places):
        raise ValueError(f"its `options` are not the places of the task's grid, {', '.join(task.places)}")
    place = _stated(raw, "answer", task.places, task.place_of(item.box, item.picture.size), "the place of its box")
    if place is None:
        raise ValueError("its box crosses the dividing line")
    was = task.place_of(item.earlier_box, item.earlier.size) if item.earlier and item.earlier_box else None
    outdated = _stated(raw, "outdated", task.places, was, "the place of its earlier box")
    if item.earlier and outdated in (None, place):
        raise ValueError("its earlier box is not in another place")
    if outdated == place:
        raise ValueError(f"its `outdated` place is its true one, {place}")
    return replace(item, place=place, outdated_place=outdated or "")


def _answered(item: Item, raw: Raw, task: Task) -> Item:
    """For a task with no grid, the record has the `answer`, the `outdated` one, and perhaps its own `options`."""
    given = [raw.get("answer"), raw.get("outdated")]
    own = options_in(raw.get("options"), [*given, *task.places], task.has_marks)
    places = own or task.places
    if task.letters and len(places) > len(task.letters):
        raise ValueError(f"it has {len(places)} options, and the task has {len(task.letters)} letters")
    answer, outdated = (among(each, places) for each in given)
    if answer is None or outdated is None or answer == outdated:
        raise ValueError(f"its `answer` and `outdated` must be two of its `options`: {', '.join(places) or 'none'}")
    return replace(item, place=answer, outdated_place=outdated, places=own)


def _numbered(item: Item, raw: Raw, marks: dict[str, list[Mark]], style: MarkParams) -> Item:
    """Its answers are the numbers that its control has on its two screens, whose marks are yet to be drawn."""
    if not (item.earlier and item.earlier_box):
        raise ValueError("it has neither an `answer` nor an `earlier` screen")
    pictures, numbers = [], []
    for field, picture, box in (("image", item.picture, item.box), ("earlier", item.earlier, item.earlier_box)):
        if (name := _relative(raw[field])) not in marks:
            raise ValueError(f"it has no `answer`, and no {MARKS} beside the file lists the marks of {name!r}")
        drawn = tuple(marks[name][: style.most])
        if not (mark := mark_on(box, drawn)):
            raise ValueError(f"its control is not among the {len(drawn)} that are marked on {name!r}")
        pictures.append(replace(picture, marks=drawn, style=style))
        numbers.append(str(mark.number))
    (current, earlier), (number, old_number) = pictures, numbers
    places = tuple(str(mark.number) for mark in current.marks)
    if number == old_number:
        raise ValueError("its control has the same number on both screens")
    if old_number not in places:
        raise ValueError("no control has its old number now")
    _stated(raw, "outdated", places, old_number, "its mark on the earlier screen")
    return replace(item, picture=current, earlier=earlier, place=number, outdated_place=old_number, places=places)


def _require_a_legible_mark(item: Item) -> None:
    picture = item.picture
    own = [mark for mark in picture.marks if str(mark.number) == item.place]
    if own and is_covered(own[0], picture.marks, picture.style, picture.size):
        raise ValueError(f"its number, {item.place}, lies under another mark's badge")


def half_of(box: Box, size: Size) -> str:
    """The place of a click: the half of the screen that holds its centre."""
    (_, y), (_, height) = centre(box), size
    return "top" if y < height / 2 else "bottom"


def _clickable(item: Item) -> Item:
    if item.earlier and item.earlier_box and overlap(item.box, old_box(item)):
        raise ValueError("its earlier box is not in another place")
    return replace(item, place=half_of(item.box, item.picture.size))


def _window(item: Item, side: int, wanted: Point) -> Item:
    """The item in a crop that has its target as near to `wanted`, in shares of the crop, as the image allows."""
    (x, y), (share_across, share_down) = centre(item.box), wanted
    image_width, image_height = item.picture.size
    width, height = min(side, image_width), min(side, image_height)
    left = round(min(max(x - width * share_across, 0), image_width - width))
    top = round(min(max(y - height * share_down, 0), image_height - height))
    crop = (left, top, left + width, top + height)
    box = intersection(relative_to(crop, item.box), (0, 0, width, height))
    return replace(item, picture=replace(item.picture, size=(width, height), crop=crop), box=box, move="scroll")


def _windows(item: Item, task: Task, side: int) -> list[Item]:
    """Two crops with the target in either half, as if scrolled. Each is the other's earlier screen."""
    centres = [(0.5, 0.25), (0.5, 0.75)] if task.axis == 1 else [(0.25, 0.5), (0.75, 0.5)]
    first, second = (_window(item, side, wanted) for wanted in centres)
    if [task.place_of(view.box, view.picture.size) for view in (first, second)] != task.places:
        raise ValueError(f"its box is too large, or too near the edge, to sit in both halves of a {side} px window")
    return [
        replace(first, place=task.places[0], earlier=second.picture, earlier_box=second.box),
        replace(second, place=task.places[1], earlier=first.picture, earlier_box=first.box),
    ]


def _views(
    item: Item, raw: Raw, task: Task, window: int | None, marks: dict[str, list[Mark]], style: MarkParams
) -> list[Item]:
    """The items that one record gives, with their answers."""
    has_answer = bool(as_written(raw.get("answer")))
    if window and not task.clicks and (has_answer or as_written(raw.get("outdated"))):
        raise ValueError("it has an `answer` or an `outdated` one, and a window gives it others")
    if window:
        return _windows(item, task, window)
    if task.clicks:
        return [_clickable(item)]
    if task.has_marks and not has_answer:
        return [_numbered(item, raw, marks, style)]
    return [_placed(item, raw, task) if task.grid else _answered(item, raw, task)]


def read_dataset(
    path: Path,
    task: Task | str,
    box: str | None = None,
    images: Path | None = None,
    window: int | None = None,
    unit: str | None = None,
    ask: bool = True,
    style: MarkParams = USUAL_STYLE,
) -> Dataset:
    """Unless `ask`, boxes that may not be in pixels are taken as pixels."""
    task = TASKS[task] if isinstance(task, str) else task
    if window and task.axis is None:
        raise LockinError("A window scrolls along one axis; choose the vertical or the horizontal task.")
    records = read_records(path, task.needs_boxes)
    pictures = _Pictures(images or _image_folder(path, records))
    sizes = [None if isinstance(picture, str) else picture.size for picture in map(pictures.get, records)]
    has_boxes = any("bbox" in raw for raw in records)
    convention = boxes.decide(records, sizes, box, unit, ask) if has_boxes else None
    marks = read_marks(path) if task.has_marks else {}
    skipped: dict[int, str] = {}
    alike: dict[tuple[str, str], list[list[Item]]] = defaultdict(list)
    shown: list[Picture] = []
    spots: dict[int, object] = {}  # what two records must share to be the same question
    for number, raw in enumerate(records, 1):
        try:
            item = _item(number, raw, pictures, convention, task)
            views = _views(item, raw, task, window, marks, style)
            shown += [picture for view in views for picture in view.pictures]
            _require_a_legible_mark(views[0])
            alike[item.picture.digest, meaning(item.target)].append(views)
            spots[number] = item.box if window or task.clicks else views[0].place
        except ValueError as error:
            skipped[number] = str(error)
    items = []
    for first, *others in alike.values():
        if any(spots[other[0].record] != spots[first[0].record] for other in others):
            skipped |= {views[0].record: "its target names controls in two places" for views in (first, *others)}
        else:
            skipped |= {views[0].record: f"it repeats record {first[0].record}" for views in others}
            items += first
    return Dataset(items, dict(sorted(skipped.items())), str(convention or "not given"), shown)
