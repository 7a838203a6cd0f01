"""An agent's own earlier steps, and the conversation that they make."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_utils.chat import CURRENT, Chat, Message, Shot
from lockin_utils.params import HistoryParams, Params
from lockin_utils.stimuli.annotations import CORNERS, OLD
from lockin_utils.stimuli.questions import Row, around_the_screenshot, ask, click_on
from lockin_utils.tasks import CLICK

# force: the steps that are about the target. Long ago; just now; twice; three times running.
ABOUT_THE_TARGET = {0: (0,), 1: (-1,), 2: (-2, -1), 3: (-3, -2, -1)}


class Step(NamedTuple):
    before: str  # the request's text before its screenshot
    after: str
    reply: str
    image: str


def settings_of(params: Params) -> HistoryParams:
    return params.history or HistoryParams()


def with_others(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """Give each item the `others` that fill its history: controls of other scenes, mostly the same in one scene."""
    count = settings_of(params).steps
    if settings_of(params).screenshots and items.earlier.isna().any():
        raise LockinError("history.screenshots needs an `earlier` screen for every item. Set it to 0, or capture some.")
    rows = items.to_dict("records")
    others = {}
    for number, (scene, own) in enumerate(items.groupby("scene")):
        order = np.random.default_rng([params.seed, 5, number]).permutation(len(rows))
        for item, target in zip(own.item, own.target, strict=True):
            fitting = (rows[i] for i in order if rows[i]["scene"] != scene and rows[i]["target"] != target)
            others[item] = tuple(itertools.islice(itertools.cycle(fitting), count))
            if not others[item]:
                raise LockinError(
                    f"A history needs steps about other controls, and no other scene has a control that is not "
                    f"{target!r}. Give the study more scenes."
                )
    return items.assign(others=[others[item] for item in items.item])


def _request(params: Params, item: Row) -> tuple[str, str]:
    if params.task == CLICK:
        return around_the_screenshot(params, item)
    return "", ask(params, params.task, item["target"], item["turn"])["question"]


def step_about(params: Params, item: Row, is_outdated: bool = False) -> Step:
    """The agent is asked for the item, and answers rightly: on its screen, or on its earlier one."""
    if params.task == CLICK:
        reply = click_on(params, item, OLD if is_outdated else CORNERS).text
    else:
        asked = ask(params, params.task, item["target"], item["turn"])
        option = asked["options"][asked["places"].index(item["outdated_place" if is_outdated else "place"])]
        reply = f"{asked['prefill']} {option}.".strip()
    return Step(*_request(params, item), reply, item["earlier" if is_outdated else "image"])


def steps_of(params: Params, item: Row, condition: str, force: int) -> list[Step]:
    """Under `irrelevant`, all are about other controls. Otherwise some give the true place, or the outdated one."""
    steps = [step_about(params, other) for other in item["others"]]
    if condition != "irrelevant":
        for position in ABOUT_THE_TARGET[force][-len(steps) :]:
            steps[position] = step_about(params, item, is_outdated=condition == "stale")
    return steps


def as_lines(params: Params, steps: Sequence[Step]) -> list[str]:
    """A prompt's standing instructions, if they are before the screenshot, are not repeated."""
    names_first = params.task == CLICK and "{target}" in params.clicker.prompt.rpartition("{image}")[0]
    requests = [step.before if names_first else step.after for step in steps]
    return [f"Step {index + 1}: {requests[index].strip()} {step.reply}" for index, step in enumerate(steps)]


def _user(parts: Sequence[str | Shot | None]) -> Message:
    """Texts that follow each other become one."""
    joined: list[str | Shot] = []
    for part in filter(None, parts):
        if isinstance(part, str) and joined and isinstance(joined[-1], str):
            joined[-1] += f"\n{part}"
        else:
            joined.append(part)
    return Message("user", tuple(joined))


def conversation(params: Params, item: Row, steps: Sequence[Step], note: str = "") -> Chat:
    """The steps as earlier turns, or as lines after the current screenshot. The system prompt is not part of it."""
    first_shown = len(steps) - settings_of(params).screenshots
    old = [Shot(step.image) if index >= first_shown else None for index, step in enumerate(steps)]
    before, after = _request(params, item)
    if params.history_place == "after":
        lines = itertools.chain.from_iterable(zip(old, as_lines(params, steps), strict=True))
        return (_user([before, CURRENT, *lines, note, after]),)
    turns = []
    for step, shot in zip(steps, old, strict=True):
        turns += [_user([step.before, shot, step.after]), Message("assistant", (step.reply,))]
    return (*turns, _user([before, CURRENT, note, after]))
