"""A study's model as an agent: how it is asked, and what it replies."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from lockin_app.extras.episodes.defences import DEFENCES, Defence
from lockin_measure.jobs.endpoint_backend import Served
from lockin_measure.model import Edit, Query, read
from lockin_measure.stimuli import prompts
from lockin_measure.stimuli.annotations import CORNERS, OLD
from lockin_measure.stimuli.prompts import Row
from lockin_utils.study.replies import option_in
from lockin_utils.study.run import Run

Key = TypeVar("Key", bound=Hashable)
MOST_CLICKS = 5  # tries for one control. With marks, each may be tried
MISSED = "These {kind} were tried, and are wrong: {tries}."


@dataclass(frozen=True)
class Agent:
    run: Run
    wanted: tuple[Defence, ...] = DEFENCES

    @property
    def folder(self) -> Path:
        """The one that screenshots are named from."""
        return self.run.measurements.folder

    @cached_property
    def edit(self) -> Edit | None:
        """With the Prior Directions of the whole geometry cohort, if the study has fitted them."""
        run = self.run
        if "recurrence" not in run.tables or not any(defence.edits for defence in self.wanted):
            return None
        return Edit(run.layers, basis=run.basis(), strength=run.params.analysis.strength)

    @property
    def defences(self) -> list[Defence]:
        suited = [defence for defence in self.wanted if defence.only_for in (None, self.run.task.reply)]
        if not self.run.params.is_english:
            suited = [defence for defence in suited if not defence.rewords]
        return [defence for defence in suited if self.edit or not defence.edits]

    def turn(self, item: Row, reply: str) -> prompts.Step:
        return prompts.Step(*prompts.request_for(self.run.params, item), reply, item["image"])

    def query(self, item: Row, history: Sequence[prompts.Step] = (), note: str = "", appended: str = "") -> Query:
        """The `note` stands before the request, and `appended` after it. No click is scored, so no box is needed."""
        asked = prompts.ask(self.run.params, {**item, **dict.fromkeys(CORNERS + OLD, 0)})
        of_the_answer = ("prefill", "options") if self.run.task.has_marks else ("longest_reply",)
        settings = {name: asked[name] for name in ("system", "commands", *of_the_answer) if name in asked}
        chat = prompts.conversation(self.run.params, item, history, note)
        if appended:
            *shown, request = chat[-1].parts
            chat = (*chat[:-1], chat[-1]._replace(parts=(*shown, f"{request}\n{appended}")))
        return Query(chat=chat, image=item["image"], **settings)

    def replies(self, queries: Mapping[Key, Query], toward: Mapping[Key, Query]) -> dict[Key, str]:
        """A query that has another `toward` it gets the paper's edit. Among marks, a local model takes its best."""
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

    def number_in(self, reply: str, item: Row) -> str:
        return option_in(self.run.task, reply, prompts.places_of(self.run.params, item))

    def _clicks_in(self, reply: str) -> str:
        return " ".join(click[0] for click in self.run.params.clicker.find(reply)) or reply

    def tries(self, item: Row, history: Sequence[prompts.Step]) -> Iterator[str]:
        """Its replies, for as long as each one misses. Where marks have scores, the next best is taken. Any other
        agent is told of its misses."""
        backend, query = self.run.measurements.backend, self.query(item, history)
        has_marks = self.run.task.has_marks
        if has_marks and not isinstance(backend, Served):
            logits = backend.prompt_runs([query])[0].reading.logits
            yield from (query.options[index] for index in np.argsort(-logits, kind="stable"))
            return
        missed: list[str] = []
        for _ in range(len(query.options) if has_marks else MOST_CLICKS):
            yield (reply := self.replies({query: query}, {})[query])
            missed.append(self.number_in(reply, item) if has_marks else self._clicks_in(reply))
            told = MISSED.format(kind="numbers" if has_marks else "clicks", tries=", ".join(missed))
            query = self.query(item, history, told)
