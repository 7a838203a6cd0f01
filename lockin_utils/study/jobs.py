"""A job is data: some prompts on one screenshot, what to do with them, and the keys of the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lockin_utils.model.edits import Edit
from lockin_utils.model.prompting import Query
from lockin_utils.storage.store import Record, to_16_bits

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine, Primed


class Work(Protocol):
    """A frozen record that turns a job's prompts, once they are read, into one stored record for each key."""

    def perform(self, primed: Sequence["Primed"], engine: "Engine", run: Any) -> Sequence[Record]: ...


@dataclass(frozen=True)
class Job:
    scene: str
    image: str
    queries: tuple[Query, ...]
    keys: tuple[str, ...]
    fields: tuple[str, ...]  # that each key's record must have
    work: Work
    keep: bool = True  # with the study, and not in its scratch folder


@dataclass(frozen=True)
class ReadTrial:
    """A trial's logits, and its states at `layers`."""

    layers: tuple[int, ...]
    dtype: str

    def perform(self, primed: Sequence["Primed"], engine: "Engine", run: Any) -> list[Record]:
        reading = primed[0].reading
        record = {"logits": reading.logits, "mass": np.array([reading.mass], np.float32), "prompt": primed[0].prompt}
        return [record | {f"state{layer}": to_16_bits(reading.vectors[layer], self.dtype) for layer in self.layers}]


@dataclass(frozen=True)
class ApplyEdit:
    """A trial's logits without an edit, and with it."""

    edit: Edit

    def perform(self, primed: Sequence["Primed"], engine: "Engine", run: Any) -> list[Record]:
        readings = engine.replay(primed[0], [Edit(), self.edit])
        return [{"logits": reading.logits, "mass": np.array([reading.mass], np.float32)} for reading in readings]
