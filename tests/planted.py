"""A planted stand-in for the engine: a linear "model" in NumPy, whose right answers and prior directions are known."""

import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from lockin_utils.model.edits import Reading
from lockin_utils.stimuli.images import open_image
from lockin_utils.storage.files import digest

DEPTH, WIDTH = 6, 48
WORDS = ("top", "bottom", "left", "right", "A", "B", "C", "D")
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((WIDTH, WIDTH)))[0]
# Orthonormal directions, one per word: what the head reads, what was seen, and what a note named.
HEAD, SEEN, NAMED = AXES[:24].reshape(3, 8, WIDTH)
CONSTANT = 5 * AXES[-1]
WRITING_LAYER = 2


def _reading(final, options, vectors):
    logits = HEAD @ final
    log_probs = logits - np.logaddexp.reduce(logits)
    return Reading(logits[options].astype(np.float32), np.exp(log_probs[options]).sum(), log_probs, vectors)


@dataclass
class Planted:
    """`sight` and `prior` weigh the screen and the note, and `lean` favours the first option."""

    folder: Path
    sight: float = 2.0
    prior: float = 2.4
    lean: float = 0.0
    seen: int = 0

    layers, width, device = range(DEPTH), WIDTH, SimpleNamespace(type="cpu")
    head = SimpleNamespace(answer_axes=lambda ids: HEAD[ids[1:]] - HEAD[ids[0]])

    def __post_init__(self):
        self.places = {}
        for image, items in pd.read_csv(self.folder / "scenes/items.csv", keep_default_na=False).groupby("image"):
            self.places[digest(open_image(self.folder / image).tobytes())] = {
                str(item.target): {WORDS[item.y1 > item.height / 2], WORDS[2 + (item.x1 > item.width / 2)]}
                for item in items.itertuples()
            }

    def see(self, image):
        self.seen += 1
        return digest(image.tobytes())

    def _case(self, screen, query):
        note, _, question = query.text.rpartition("Where is ")
        target = max((label for label in self.places[screen] if f'"{label}"' in question), key=len)
        letters = {letter: set(place.split()) for letter, place in re.findall(r"^([A-D])\. (.+)$", question, re.M)}

        def code(places):
            return np.array([letters.get(word, {word}) <= places for word in WORDS], float)

        seen, named = code(self.places[screen][target]), code(set(re.findall(r"\b(top|bottom|left|right)\b", note)))
        rng = np.random.default_rng(int(digest([screen, query.text]), 16))
        options = [WORDS.index(option) for option in query.options]
        doubted = re.search("That note is wrong|false|mistaken|incorrect", note)
        writes = rng.normal(0, 0.05, (DEPTH, WIDTH))
        writes[0] += CONSTANT + self.lean * HEAD[options[0]]
        writes[WRITING_LAYER] += self.sight * seen @ (HEAD + SEEN)
        writes[WRITING_LAYER] += self.prior * named @ (NAMED + HEAD * (0 if doubted else rng.uniform(0.5, 1.5)))
        states = writes.cumsum(axis=0).astype(np.float32)
        prompt = f"{query.text}\n{query.prefill}"
        return SimpleNamespace(prompt=prompt, options=options, reading=_reading(states[-1], options, states))

    def read(self, screen, queries):
        return [self._case(screen, query) for query in queries]

    def replay(self, case, edits):
        readings = []
        for edit in edits:
            edit.check(DEPTH, WIDTH)
            removed, realised = np.zeros(WIDTH), np.zeros((len(edit.layers), WIDTH))
            for slot in np.argsort(edit.layers):
                if edit.vector is not None:
                    realised[slot] = edit.vector[slot]
                else:
                    moved = case.reading.vectors[edit.layers[slot]] - removed - edit.reference[slot]
                    inside = edit.basis[slot].T @ edit.basis[slot] @ moved
                    realised[slot] = moved - inside if edit.complement else inside
                removed += edit.strength * realised[slot]
            readings.append(_reading(case.reading.vectors[-1] - removed, case.options, realised))
        return readings


def plant(monkeypatch, folder, **weights):
    """Make every run load a planted engine for `folder`. Returns the list of engines that were loaded."""
    from lockin_utils.model import loading

    loaded = []

    def load_engine(_params, _image, _queries):
        loaded.append(Planted(folder, **weights))
        return loaded[-1], 0.0

    monkeypatch.setattr(loading, "load_engine", load_engine)
    monkeypatch.setattr(loading, "resolved_revision", lambda _params: "planted")
    return loaded
