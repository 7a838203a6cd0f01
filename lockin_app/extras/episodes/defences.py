"""The agent's next reply, under each way of treating its history."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lockin_kit.messages import recheck_messages
from lockin_measure.jobs.endpoint_backend import Served
from lockin_measure.model import Edit, Query, read
from lockin_measure.params import WORDINGS, Params
from lockin_measure.stimuli import prompts
from lockin_measure.stimuli.annotations import CORNERS, OLD
from lockin_measure.stimuli.prompts import Row
from lockin_utils.study.replies import option_in
from lockin_utils.study.run import Run

Key = TypeVar("Key", bound=Hashable)
NOTHING, NO_HISTORY, NO_COORDINATES, WARNING, EDIT, RECHECK = DEFENCES = (
    *("nothing", "no history", "no coordinates", "warning", "paper's edit", "recheck"),
)


def _without_places(reply: str, params: Params) -> str:
    for click in reversed(
        params.clicker.model_copy(update={"pattern": None}).find(reply) or params.clicker.find(reply)
    ):
        reply = f"{reply[: click.start()]}[clicked]{reply[click.end() :]}"
    return reply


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
        return prompts.Step(*prompts.request_for(self.run.params, item), reply, item["image"])

    def _defended(self, defence: str, request: Request) -> list[prompts.Step]:
        params = self.run.params
        steps = [] if defence == NO_HISTORY else request.history[-prompts.settings_of(params).steps :]
        if defence == NO_COORDINATES:
            return [step._replace(reply=_without_places(step.reply, params)) for step in steps]
        if defence != RECHECK:
            return steps
        messages = [{"role": "assistant", "content": step.reply, "step": step} for step in steps]
        screenshots = [
            self.run.measurements.folder / name for name in (*(step.image for step in steps), request.item["image"])
        ]
        checked = recheck_messages(messages, params.clicker, screenshots=screenshots, gone="remove")
        return [message["step"]._replace(reply=message["content"]) for message in checked]

    def query(self, item: Row, steps: Sequence[prompts.Step] = (), note: str = "", appended: str = "") -> Query:
        """The `note` stands before the request, and `appended` after it. No click is scored, so no box is needed."""
        asked = prompts.ask(self.run.params, {**item, **dict.fromkeys(CORNERS + OLD, 0)})
        kept = ("system", "commands", *(("prefill", "options") if self.run.task.has_marks else ("longest_reply",)))
        chat = prompts.conversation(self.run.params, item, steps, note)
        if appended:
            *shown, request = chat[-1].parts
            chat = (*chat[:-1], chat[-1]._replace(parts=(*shown, f"{request}\n{appended}")))
        return Query(chat=chat, image=item["image"], **{name: asked[name] for name in kept if name in asked})

    def replies(self, queries: Mapping[Key, Query], toward: Mapping[Key, Query]) -> dict[Key, str]:
        """A query that has another `toward` it gets the paper's edit. A local model's reply is its best option."""
        backend, distinct = self.run.measurements.backend, list(dict.fromkeys([*queries.values(), *toward.values()]))
        if isinstance(backend, Served):
            replies = backend.replies(distinct)
            return {key: replies[query] for key, query in queries.items()}
        by_query = dict(zip(distinct, backend.prompt_runs(distinct), strict=True))
        prompt_runs = {key: by_query[query] for key, query in queries.items()}
        for key, plain in toward.items():
            prompt_runs[key] = prompt_runs[key].edited((self.edit,) if self.edit else (), toward=by_query[plain])
        readings = dict(zip(prompt_runs, read(list(prompt_runs.values())), strict=True))
        return {
            key: queries[key].options[reading.logits.argmax()] if reading.reply is None else reading.reply
            for key, reading in readings.items()
        }

    def option_in(self, reply: str, item: Row) -> str:
        return option_in(self.run.task, reply, prompts.places_of(self.run.params, item))

    def tries(self, item: Row, steps: Sequence[prompts.Step]) -> Iterator[str]:
        """Its replies, for as long as each one misses. A local model takes its next best mark. A server is told."""
        backend, query = self.run.measurements.backend, self.query(item, steps)
        if not isinstance(backend, Served):
            logits = backend.prompt_runs([query])[0].reading.logits
            yield from (query.options[index] for index in np.argsort(-logits, kind="stable"))
            return
        missed: list[str] = []
        for _ in query.options:
            yield (reply := backend.replies([query])[query])
            missed.append(self.option_in(reply, item))
            query = self.query(item, steps, WORDINGS["missed"].format(numbers=", ".join(missed)))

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
            toward = {EDIT: self.query(requests[EDIT].item)} if EDIT in queries else {}
            for defence, reply in self.replies(queries, toward).items():
                answers[defence]["reply"] = reply
        return answers
