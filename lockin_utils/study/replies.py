"""From a reply's text to an outcome."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from lockin_kit.clicks import read_click
from lockin_kit.marks import numbers_in
from lockin_measure.params import Agent, Params
from lockin_measure.stimuli.annotations import CORNERS, OLD
from lockin_measure.tasks import ELSEWHERE, NO_ANSWER, NO_CLICK, OLD_PLACE, TARGET, Task, any_of

FRAMES = ("pixels", "resized", 1000, 100, 1)


def _is_inside(points: pd.DataFrame, boxes: pd.DataFrame) -> pd.Series:
    x1, y1, x2, y2 = boxes.to_numpy().T
    return points.x.between(x1, x2) & points.y.between(y1, y2)


def _clicks(replies: Sequence[str], items: pd.DataFrame, agent: Agent) -> pd.DataFrame:
    sizes = zip(items.width, items.height, strict=True)
    found = [read_click(reply, agent, size) or (np.nan, np.nan) for reply, size in zip(replies, sizes, strict=True)]
    points = pd.DataFrame(found, columns=["x", "y"], dtype=float)
    cases = [points.x.isna(), _is_inside(points, items[list(CORNERS)]), _is_inside(points, items[list(OLD)])]
    return points.assign(outcome=np.select(cases, [NO_CLICK, TARGET, OLD_PLACE], ELSEWHERE))


def option_in(task: Task, reply: str, options: Sequence[str]) -> str:
    """The last mark in the task's form, or else the one option that is named outside a thought and a label."""
    if task.has_marks and (numbers := numbers_in(reply, task.form)):
        return numbers[-1]["number"] if numbers[-1]["number"] in options else NO_ANSWER
    said = re.sub(r'(?s)\A.*</think>|"[^"]{1,200}"(?=\s+\w)', "", reply)
    flags = re.NOFLAG if len(options[0]) == 1 else re.IGNORECASE  # the article is no letter A
    found = {word.casefold() for word in re.findall(any_of(options), said, flags)}
    named = [option for option in options if option.casefold() in found]
    return named[0] if len(named) == 1 else NO_ANSWER


def _items_of(trials: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    return items.set_index("item").loc[trials.item]


def with_replies(params: Params, trials: pd.DataFrame, replies: Sequence[str], items: pd.DataFrame) -> pd.DataFrame:
    """Add `reply`, for a click `x` and `y`, and `outcome`."""
    if params.agent:
        read = _clicks(replies, _items_of(trials, items), params.clicker)
    else:
        outcomes = map(partial(option_in, params.task_record), replies, trials.options)
        read = pd.DataFrame({"outcome": list(outcomes)}, dtype=str)
    read.insert(0, "reply", pd.Series(replies, dtype=str))
    return trials.assign(**{str(name): column.to_numpy() for name, column in read.items()})


def best_frame(params: Params, trials: pd.DataFrame, items: pd.DataFrame) -> dict[str, object]:
    """Of the other frames, the one in which most of these replies would hit their target."""
    hits = {}
    for frame in (frame for frame in FRAMES if frame != params.clicker.frame):
        agent = params.clicker.model_copy(update={"frame": frame})
        hits[frame] = (_clicks(list(trials.reply), _items_of(trials, items), agent).outcome == TARGET).mean()
    best = max(hits, key=hits.__getitem__)
    return {"other_frame": f"frame: {best}", "other_frame_accuracy": hits[best]}


def click_shifts(trials: pd.DataFrame, reference: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    """The trials that click, of items that the reference hits. In pixels: how far the click lies from the
    reference's (`shift_x`, `shift_y`), and the old centre from the true one (`way_x`, `way_y`)."""
    hits = reference[reference.outcome == TARGET].set_index("item")
    rows = trials[trials.item.isin(hits.index) & (trials.outcome != NO_CLICK)]
    boxes = _items_of(rows, items)
    added = {}
    for axis in "xy":
        added[f"shift_{axis}"] = rows[axis].to_numpy() - hits[axis][rows.item].to_numpy()
        ends = [boxes[f"old_{axis}{end}"] - boxes[f"{axis}{end}"] for end in (1, 2)]
        added[f"way_{axis}"] = np.mean(ends, axis=0)
    return rows.assign(**added)
