"""A job is data: some prompts, the runs to read of them, and the keys of the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from lockin_measure.model import PromptRun, Query
from lockin_measure.storage.store import Record, to_16_bits

Rows = Sequence[PromptRun | None]  # of one record. None stands for an intervention that cannot be made


class Replay(NamedTuple):
    """Where an edited run first differs from its prompt's. All that follows is run again, which is its cost."""

    layer: int
    spans: tuple[str, ...] = ()  # none is the last token
    after: tuple[str, ...] = ()  # a block's readers change only where they follow its source
    is_patch: bool = False


class Work(Protocol):
    """`prompts` are the unedited runs of a job's queries."""

    def rows(self, prompts: Sequence[PromptRun]) -> Sequence[Rows]:
        """For each of the job's keys. The runs of many jobs are then read together."""

    def record(self, rows: Rows, prompts: Sequence[PromptRun]) -> Record:
        """What is stored under one key."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    scene: str
    queries: tuple[Query, ...]  # the trial's own, and perhaps that of the one that it is edited toward
    keys: tuple[str, ...]
    fields: tuple[str, ...]  # that each key's record must have
    work: Work
    replays: Mapping[Replay, int] = field(default_factory=dict)  # how many edited runs it has of each kind
    keep: bool = True  # with the study, and not in its scratch folder
    condition: str = ""  # of its trial, with the force

    @property
    def image(self) -> str:
        return self.queries[0].image

    @property
    def edits(self) -> int:
        return sum(self.replays.values())


class OnePrompt:
    """Work on a prompt as it is."""

    def rows(self, prompts: Sequence[PromptRun]) -> list[Rows]:
        return [prompts]


@dataclass(frozen=True)
class ReadTrial(OnePrompt):
    """A trial's logits, its reply if it has one, and its states at `layers`."""

    layers: tuple[int, ...]
    dtype: str

    def record(self, rows: Rows, prompts: Sequence[PromptRun]) -> Record:
        reading = prompts[0].reading
        record: Record = {"prompt": prompts[0].prompt.text, "logits": reading.logits}
        record["mass"] = np.array([reading.mass], np.float32)
        if reading.reply is not None:
            record["reply"] = reading.reply
        elif (longest := max(map(len, prompts[0].prompt.answers))) > 1:
            record["tokens"] = longest
        return record | {f"state{layer}": to_16_bits(reading.vectors[layer], self.dtype) for layer in self.layers}
