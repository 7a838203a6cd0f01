"""The arms on a click: every token of the answer is edited, against the other run fed the same answer so far."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from lockin_utils.model.edits import Edit, Reading
from lockin_utils.model.prompting import Answer
from lockin_utils.study.arms import Arm, Pair, draws_of, edits_of, yardsticks

if TYPE_CHECKING:
    from lockin_utils.model.answers import Asked, Lane


def run_click_arms(arms: Sequence[Arm], pair: Pair, edited: "Asked", toward: "Asked") -> list[list[Reading]]:
    """Each arm's readings, one per draw."""

    def edit_at(arm: Arm, draw: int, answer: Answer) -> Edit:
        here = replace(
            pair,
            edited=lambda layers: edited.lane.at(answer).vectors[list(layers)],
            toward=lambda layers: toward.lane.at(answer).vectors[list(layers)],
        )
        return edits_of(arm, here, lambda yardstick: lanes(yardstick)[0].at(answer).vectors)[draw]

    @cache
    def lanes(arm: Arm) -> list["Lane"]:
        if not arm.layers:
            return [edited.lane]
        follows = [toward.lane, edited.lane] if arm.mode == "recorded" else [toward.lane]
        follows += [lanes(yardstick)[0] for yardstick in yardsticks(arm)]
        return [edited.edited(partial(edit_at, arm, draw), follows) for draw in range(draws_of(arm, pair))]

    readings = iter(edited.read([lane for arm in arms for lane in lanes(arm)]))
    return [[next(readings) for _ in lanes(arm)] for arm in arms]
