"""The agent's next reply, under each way of treating its history."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from lockin_kit.messages import recheck_messages, without_places
from lockin_utils.model.edits import Edit
from lockin_utils.model.lanes import read
from lockin_utils.model.prompts import Query
from lockin_utils.params import WORDINGS
from lockin_utils.stimuli import prompts
from lockin_utils.stimuli.annotations import CORNERS, OLD
from lockin_utils.stimuli.prompts import Row, around_the_screenshot, ask_to_click
from lockin_utils.study.endpoint_backend import Served
from lockin_utils.study.run import Run

NOTHING, NO_HISTORY, NO_COORDINATES, WARNING, EDIT, RECHECK = DEFENCES = (
    *("nothing", "no history", "no coordinates", "warning", "paper's edit", "recheck"),
)


@dataclass(frozen=True)
class Request:
    """What one copy of the agent is asked, and remembers."""

    item: Row  # its target, image, width and height
    history: list[prompts.Step] = field(default_factory=list)


@dataclass(frozen=True)
class Agent:
    run: Run

    @cached_property
    def edit(self) -> Edit | None:
        """With the Prior Directions of the whole geometry cohort, if the study has fitted them."""
        run = self.run
        if "recurrence" not in run.tables:
            return None
        return Edit(run.layers, basis=run.basis(), strength=run.params.analysis.strength)

    @property
    def defences(self) -> list[str]:
        return [name for name in DEFENCES if name != EDIT or self.edit]

    def step(self, item: Row, reply: str) -> prompts.Step:
        return prompts.Step(*around_the_screenshot(self.run.params, item), reply, item["image"])

    def _defended(self, defence: str, request: Request) -> list[prompts.Step]:
        params = self.run.params
        steps = [] if defence == NO_HISTORY else request.history[-prompts.settings_of(params).steps :]
        if defence == NO_COORDINATES:
            return [step._replace(reply=without_places(step.reply, params.clicker)) for step in steps]
        if defence != RECHECK:
            return steps
        messages = [{"role": "assistant", "content": step.reply} for step in steps]
        screenshots = [
            self.run.meter.folder / name for name in (*(step.image for step in steps), request.item["image"])
        ]
        checked = recheck_messages(messages, params.clicker, screenshots=screenshots)
        return [step._replace(reply=message["content"]) for step, message in zip(steps, checked, strict=True)]

    def query(self, item: Row, steps: Sequence[prompts.Step] = (), note: str = "") -> Query:
        asked = ask_to_click(self.run.params, {**item, **dict.fromkeys(CORNERS + OLD, 0)})
        chat = prompts.conversation(self.run.params, item, steps, note)
        limits = {"commands": asked.get("commands", ()), "longest_reply": asked["longest_reply"]}
        return Query(system=asked["system"], chat=chat, image=item["image"], **limits)

    def _replies(self, queries: dict[str, Query], plain: Query) -> dict[str, str | None]:
        """The edit is made toward `plain`, which has no history."""
        backend, distinct = self.run.meter.backend, list(dict.fromkeys(queries.values()))
        if isinstance(backend, Served):
            replies = backend.replies(distinct)
            return {defence: replies[query] for defence, query in queries.items()}
        distinct = list(dict.fromkeys([*distinct, plain]))
        by_query = dict(zip(distinct, backend.lanes(distinct), strict=True))
        lanes = {defence: by_query[query] for defence, query in queries.items()}
        if self.edit and EDIT in lanes:
            lanes[EDIT] = lanes[EDIT].edited((self.edit,), toward=by_query[plain])
        return {defence: reading.reply for defence, reading in zip(lanes, read(list(lanes.values())), strict=True)}

    def answer(self, requests: Mapping[str, Request]) -> dict[str, dict[str, Any]]:
        """Each defence's `reply`, and what it cost. Those that face the same screenshot are run together."""
        answers: dict[str, dict[str, Any]] = {}
        images = pd.Series({defence: request.item["image"] for defence, request in requests.items()})
        for _, group in images.groupby(images):
            queries = {}
            for defence in group.index:
                start = time.perf_counter()
                steps = self._defended(defence, requests[defence])
                milliseconds = round(1000 * (time.perf_counter() - start))
                note = WORDINGS["warning"] if defence == WARNING and steps else ""
                queries[defence] = self.query(requests[defence].item, steps, note)
                remembered = "\n".join([*prompts.as_lines(self.run.params, steps), note]).strip()
                answers[defence] = {"history": remembered, "milliseconds": milliseconds, "runs": 1 + (defence == EDIT)}
            plain = self.query(requests[group.index[0]].item)
            for defence, reply in self._replies(queries, plain).items():
                answers[defence]["reply"] = reply
        return answers
