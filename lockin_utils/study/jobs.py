"""A job is data: some prompts on one screenshot, what to do with them, and the keys of the results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from lockin_utils.arrays import Array
from lockin_utils.model.edits import Edit, Reading
from lockin_utils.model.prompting import Answer, Query
from lockin_utils.storage.store import Record, to_16_bits

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine, Primed


class Work(Protocol):
    """A frozen record that turns a job's prompts, once they are read, into one stored record for each key."""

    def perform(self, primed: Sequence["Primed"], engine: "Engine", run: Any) -> Sequence[Record]: ...


@runtime_checkable
class SharedWork(Protocol):
    """Work that is done for many jobs at once, because each has too few rows to keep the model busy."""

    @staticmethod
    def perform_all(
        works: Sequence[Any], prompts: Sequence[Sequence["Primed"]], engine: "Engine", run: Any
    ) -> list[list[Record]]: ...


@dataclass(frozen=True, eq=False)
class Job:
    scene: str
    image: str
    queries: tuple[Query, ...]
    keys: tuple[str, ...]
    fields: tuple[str, ...]  # that each key's record must have
    work: Work | SharedWork
    keep: bool = True  # with the study, and not in its scratch folder
    traced_item: str = ""  # if it is set, the work gets whole prompts to trace, which an item's jobs share


def _decision(reading: Reading) -> Record:
    record = {"logits": reading.logits, "mass": np.array([reading.mass], np.float32)}
    return record if reading.reply is None else record | {"reply": reading.reply}


@dataclass(frozen=True)
class ReadTrial:
    """A trial's logits, and its states at `layers`."""

    layers: tuple[int, ...]
    dtype: str

    def perform(self, primed: Sequence["Primed"], engine: "Engine", run: Any) -> list[Record]:
        reading = primed[0].reading
        record = _decision(reading) | {"prompt": primed[0].prompt}
        return [record | {f"state{layer}": to_16_bits(reading.vectors[layer], self.dtype) for layer in self.layers}]


def _toward(edit: Edit, vectors: Array) -> Edit:
    return replace(edit, reference=vectors[list(edit.layers)])


@dataclass(frozen=True)
class ApplyEdit:
    """A trial's logits without an edit, and with it. A second prompt's run stands in for the edit's `reference`."""

    edit: Edit

    @staticmethod
    def perform_all(
        works: Sequence["ApplyEdit"], prompts: Sequence[Sequence["Primed"]], engine: "Engine", run: Any
    ) -> list[list[Record]]:
        requests = []
        for work, (own, *toward) in zip(works, prompts, strict=True):
            edit = _toward(work.edit, toward[0].reading.vectors) if toward else work.edit
            requests.append((own, [Edit(), edit]))
        return [list(map(_decision, readings)) for readings in engine.replay_all(requests)]


@dataclass(frozen=True)
class ApplyEditToClick:
    """The same, on every token of a click."""

    edit: Edit

    def perform(self, primed: Sequence[Any], engine: "Engine", run: Any) -> list[Record]:
        own, *toward = primed

        def edit_at(answer: Answer) -> Edit:
            return _toward(self.edit, toward[0].lane.at(answer).vectors) if toward else self.edit

        edited = own.edited(edit_at, [other.lane for other in toward])
        return list(map(_decision, own.read([own.lane, edited])))
