"""What can be asked of one whole prompt: its spans, the states there, and its logits under interventions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lockin_utils.arrays import Array
from lockin_utils.model.edits import Intervention, Span
from lockin_utils.model.engine import Engine
from lockin_utils.model.hooks import to_host
from lockin_utils.model.prompting import Query
from lockin_utils.model.recording import Recording, record, states_at
from lockin_utils.model.replaying import Replay
from lockin_utils.model.seeing import View
from lockin_utils.model.spans import Marks
from lockin_utils.tasks import IMAGE, SPANS


class Traceable:
    """A prompt on its screenshots. It is recorded when that is first needed, and once."""

    def __init__(self, engine: Engine, view: View, query: Query) -> None:
        self.engine, self.view, self.query = engine, view, query
        self._recordings: dict[Marks, Recording] = {}

    def recording(self, marks: Marks) -> Recording:
        if marks not in self._recordings:
            recording = record(self.engine, self.view, self.query, marks)
            if not self.engine.has_been_traced:
                Replay(self.engine, recording).check()
                self.engine.has_been_traced = True
            self._recordings[marks] = recording
        return self._recordings[marks]

    def describe(self, marks: Marks) -> dict[str, Any]:
        recording = self.recording(marks)
        spans = []
        for name in SPANS:
            tokens = recording.spans[name].tolist()
            stretches = np.split(np.array(tokens, int), np.flatnonzero(np.diff(tokens) > 1) + 1)
            texts = [self.engine.prompter.tokenizer.decode([recording.ids[at] for at in own]) for own in stretches]
            text = "" if name == IMAGE else " … ".join(text.strip() for text in texts)
            spans.append({"span": name, "first": min(tokens, default=-1), "tokens": len(tokens), "text": text})
        return {"spans": spans, "heads": [[layer, own.heads] for layer, own in recording.attention.items()]}

    def states(self, marks: Marks, layers: Sequence[int], span: Span | None, head: int | None) -> list[Array]:
        recording = self.recording(marks)

        def work(_: Any) -> list[Array]:
            return to_host(*(states_at(self.engine, recording, layer, span, head) for layer in layers))

        return self.engine.in_batches(work, [0], 1)

    def logits(self, marks: Marks, interventions: Sequence[Intervention], toward: Recording | None = None) -> Array:
        """[interventions, options]. NaN where a span that is taken from `toward` has another length there."""
        replay = Replay(self.engine, self.recording(marks), toward)
        aligned = [index for index, parts in enumerate(interventions) if replay.is_aligned(parts)]
        logits = np.full((len(interventions), len(replay.recording.options)), np.nan, np.float32)
        logits[aligned] = replay.logits([interventions[index] for index in aligned])
        return logits
