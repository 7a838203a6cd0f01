"""A planted stand-in for the engine: a linear "model" in NumPy, whose right answers and prior directions are known."""

import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from lockin_kit.files import digest
from lockin_utils.model.edits import Reading
from lockin_utils.model.seeing import Screen, View
from lockin_utils.stimuli.images import open_image
from lockin_utils.storage.tables import from_csv

DEPTH, WIDTH = 6, 48
WORDS = ("top", "bottom", "left", "right", "A", "B", "C", "D")
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((WIDTH, WIDTH)))[0]
# Orthonormal directions, one per word: what the head reads, what was seen, and what a note named.
HEAD, SEEN, NAMED = AXES[:24].reshape(3, 8, WIDTH)
CONSTANT = 5 * AXES[-1]
WRITING_LAYER = 2
USUAL_PLACES = {"Header": {"top"}, "Footer": {"bottom"}}  # what it guesses on a blank image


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
    bare: float = 1.0  # the weight of a note at force 0, against one that insists
    scatter: float = 0.0  # what a note adds in a direction of its own, which never recurs
    clutter: float = 0.0  # what a screenshot adds in a direction of its own, away from the head
    primed: bool = True  # a place word counts even if the note is not about the target
    screen_tokens: int = 10**6  # so many that each screenshot is a batch of its own
    seen: int = 0

    layers, width, device = range(DEPTH), WIDTH, SimpleNamespace(type="cpu")
    head = SimpleNamespace(answer_axes=lambda ids: HEAD[ids[1:]] - HEAD[ids[0]])

    def __post_init__(self):
        self.places = {}
        for table in self.folder.rglob("scenes/items.csv"):
            for image, items in from_csv(table).groupby("image"):
                self.places[digest(open_image(table.parents[1] / image).tobytes())] = {
                    item.target: {WORDS[item.y1 > item.height / 2], WORDS[2 + (item.x1 > item.width / 2)]}
                    for item in items.itertuples()
                }
        self.eyes = SimpleNamespace(prepare=self._prepare, prepare_aside=self._prepare, see_all=self._see_all)

    def _prepare(self, image):
        return digest(image.tobytes())

    def _see_all(self, views):
        self.seen += len(views)
        return [Screen(view.current, self.screen_tokens, 0, True) for view in views]

    def see(self, image):
        return self._see_all([View(self._prepare(image))])[0]

    def _primed(self, screen, query):
        note, _, question = query.text.rpartition("Where is ")
        note = note.replace("upper", "top").replace("lower", "bottom")
        target = re.search('"(.*)"', question)[1]
        letters = {letter: set(place.split()) for letter, place in re.findall(r"^([A-D])\. (.+)$", question, re.M)}

        def code(places):
            return np.array([letters.get(word, {word}) <= places for word in WORDS], float)

        seen = code(self.places.get(screen.cache, {}).get(target, USUAL_PLACES.get(target, set())))
        named = code(set(re.findall(r"\b(top|bottom|left|right)\b", note)))
        if not self.primed:
            own_lines = "\n".join(line for line in note.splitlines() if target in line)
            named = code(set(re.findall(r"\b(top|bottom|left|right)\b", own_lines)))
        rng = np.random.default_rng(int(digest([screen.cache, query.text]), 16))
        options = [WORDS.index(option) for option in query.options]
        doubted = re.search("That note is wrong|false|mistaken|incorrect", note)
        is_bare = note.startswith(("Earlier", "Memory", "Last time", "The log")) and ". " not in note
        pull = 0 if doubted else self.bare if is_bare else 1
        writes = rng.normal(0, 0.05, (DEPTH, WIDTH))
        writes[0] += CONSTANT + self.lean * HEAD[options[0]]
        writes[WRITING_LAYER] += self.sight * seen @ (HEAD + SEEN)
        writes[WRITING_LAYER] += self.prior * named @ (NAMED + HEAD * pull * rng.uniform(0.5, 1.5))
        writes[WRITING_LAYER] += self.scatter * named.any() * rng.standard_normal(WIDTH)
        writes[0] += self.clutter * np.random.default_rng(int(screen.cache, 16)).standard_normal(2) @ AXES[-3:-1]
        states = writes.cumsum(axis=0).astype(np.float32)
        prompt = f"{query.text}\n{query.prefill}"
        return SimpleNamespace(prompt=prompt, options=options, reading=_reading(states[-1], options, states))

    def read(self, screen, queries):
        return [self._primed(screen, query) for query in queries]

    def read_all(self, screens, queries):
        return list(map(self._primed, screens, queries))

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

    def replay_all(self, requests):
        return [self.replay(case, edits) for case, edits in requests]


def plant(monkeypatch, folder, **weights):
    """Make every run load a planted engine for `folder`. Returns the list of engines that were loaded."""
    from lockin_utils.model import loading

    loaded = []

    def load_engine(params, _image, _queries, pinned=None, _own=None):
        loaded.append(Planted(folder, **weights))
        card = {"depth": DEPTH, "width": WIDTH, "self_check": 0.0, "device": "cpu", "revision": "planted"}
        dtype = (pinned or {}).get("dtype") or loading.choose_dtype(params)
        return loaded[-1], card | {"dtype": dtype, "token_budget": params.token_budget, "libraries": {}}

    monkeypatch.setattr(loading, "load_engine", load_engine)
    return loaded
