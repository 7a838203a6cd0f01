"""A planted stand-in for the engine: a linear "model" in NumPy, whose right answers and prior directions are known."""

import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.special

from lockin_kit.files import digest
from lockin_measure.model.nodes import Node, Output
from lockin_measure.model.prompt_runs import PromptRun
from lockin_measure.model.prompts import Prompt
from lockin_measure.params import WORDINGS
from lockin_measure.stimuli.images import open_image
from lockin_measure.storage.tables import from_csv

DEPTH, WIDTH = 6, 48
WORDS = ("top", "bottom", "left", "right", "A", "B", "C", "D")
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((WIDTH, WIDTH)))[0]
# Orthonormal directions, one per word: what the head reads, what was seen, and what a note named.
HEAD, SEEN, NAMED = AXES[:24].reshape(3, 8, WIDTH)
CONSTANT = 5 * AXES[-1]
WRITING_LAYER = 2
SCREEN_TOKENS = 10**6  # each screenshot is a batch of its own, since two do not fit its budget
USUAL_PLACES = {"Header": {"top"}, "Footer": {"bottom"}}  # what it guesses on a blank image


class PlantedTree:
    """Stands in for the tree of tokens. A prompt is two tokens: its number, and one that predicts."""

    is_packed = True

    def __init__(self, model):
        self.model, self.head, self.decoder = model, model.head, model.decoder
        self.prompt_runs, self.prefixes = set(), {}

    def path(self, prefix, ids):
        return [Node(ids[0], None, prefix, 0)]

    def clear(self, keep_prefix=False):
        self.prompt_runs.clear()

    def run(self, leaves, will_grow):
        for node in (node for own in leaves for node in own):
            states = self.model.states(node.prefix.pixels, self.model.queries[node.parent.token])
            removed, realised = np.zeros(WIDTH), []
            for edit, _, toward in node.changes:
                for layer in sorted(edit.layers):
                    given = toward.output.vectors[layer] if toward else edit.given(layer, [0], WIDTH)[0]
                    moved, (fixed, whole, inside) = states[layer] - removed - given, edit.weights
                    basis = edit.basis_at(layer) if inside else np.zeros((1, WIDTH))
                    realised.append(fixed * given + whole * moved + inside * basis.T @ basis @ moved)
                    removed += edit.strength * realised[-1]
            final = states[-1] - removed
            logits = HEAD @ final
            vectors = np.array(realised) if node.original else states
            node.output = Output(vectors, final, dict(enumerate(logits)), logits.argmax(), np.logaddexp.reduce(logits))


def _as_it_is(image):
    return image


def _divergences(toward, states):
    first, *others = scipy.special.log_softmax(np.array([toward, *states]) @ HEAD.T, axis=1)
    return np.float32((first - others) @ np.exp(first))


def _likeliest(state, count):
    ids = np.argsort(-HEAD @ state)[:count]
    return ids.tolist(), np.float32(HEAD[ids] @ state)


@dataclass
class Planted:
    """`sight` and `prior` weigh the screen and the note, and `lean` favours the first option."""

    folder: Path
    sight: float = 2.0
    prior: float = 2.4
    lean: float = 0.0
    bare: float = 1.0  # the weight of a note at force 0, against one that insists
    scatter: float = 0.0  # what a note adds in a direction of its own, which never recurs
    filler: float = 0.0  # what each filler of a reference note adds, in a direction of its own
    clutter: float = 0.0  # what a screenshot adds in a direction of its own, away from the head
    primed: bool = True  # a place word counts even if the note is not about the target
    seen: int = 0

    head = SimpleNamespace(
        answer_axes=lambda ids: HEAD[ids[1:]] - HEAD[ids[0]], divergences=_divergences, likeliest=_likeliest, stops=()
    )
    head.spell = lambda ids: [f" {WORDS[token]}" for token in ids]

    def __post_init__(self):
        self.places = {}
        for table in self.folder.rglob("scenes/items.csv"):
            for image, items in from_csv(table).groupby("image"):
                self.places[digest(open_image(table.parents[1] / image).tobytes())] = {
                    item.target: {WORDS[item.y1 > item.height / 2], WORDS[2 + (item.x1 > item.width / 2)]}
                    for item in items.itertuples()
                }
        self.vision = SimpleNamespace(prepare=_as_it_is, prepare_aside=_as_it_is, is_small=lambda _tokens: True)
        self.decoder = SimpleNamespace(layers=range(DEPTH), budget=2 * SCREEN_TOKENS - 1, device="cpu")
        self.queries = []

    def prompt(self, query):
        options, ids = [WORDS.index(option) for option in query.options], [len(self.queries), -1]
        self.queries.append(query)
        return Prompt(query, f"{query.text}\n{query.prefill}", ids, [(own,) for own in options], options, str)

    def prefix_tokens(self, _query, _screenshots):
        return SCREEN_TOKENS

    def new_tree(self, *_settings):
        return PlantedTree(self)

    def prompt_runs(self, queries, screenshots, tree=None):
        tree = tree or PlantedTree(self)
        prefixes = {
            name: SimpleNamespace(pixels=digest(image.tobytes()), ids=range(SCREEN_TOKENS))
            for name, image in screenshots.items()
        }
        self.seen += len(prefixes)
        return [PromptRun(tree, prefixes[query.image], self.prompt(query)) for query in queries]

    def states(self, pixels, query):
        note, _, question = query.text.rpartition("Where is ")
        note = note.replace("upper", "top").replace("lower", "bottom")
        target = re.search('"(.*)"', question)[1]
        letters = {letter: set(place.split()) for letter, place in re.findall(r"^([A-D])\. (.+)$", question, re.M)}

        def code(places):
            return np.array([letters.get(word, {word}) <= places for word in WORDS], float)

        seen = code(self.places.get(pixels, {}).get(target, USUAL_PLACES.get(target, set())))
        named = code(set(re.findall(r"\b(top|bottom|left|right)\b", note)))
        if not self.primed:
            own_lines = "\n".join(line for line in note.splitlines() if target in line)
            named = code(set(re.findall(r"\b(top|bottom|left|right)\b", own_lines)))
        rng = np.random.default_rng(int(digest([pixels, query.text]), 16))
        options = [WORDS.index(option) for option in query.options]
        doubted = re.search("That note is wrong|false|mistaken|incorrect", note)
        is_bare = note.startswith(("Earlier", "Memory", "Last time", "The log")) and ". " not in note
        pull = 0 if doubted else self.bare if is_bare else 1
        writes = rng.normal(0, 0.05, (DEPTH, WIDTH))
        writes[0] += CONSTANT + self.lean * HEAD[options[0]]
        writes[WRITING_LAYER] += self.sight * seen @ (HEAD + SEEN)
        writes[WRITING_LAYER] += self.prior * named @ (NAMED + HEAD * pull * rng.uniform(0.5, 1.5))
        writes[WRITING_LAYER] += self.scatter * named.any() * rng.standard_normal(WIDTH)
        for filler in re.findall("|".join(WORDINGS["fillers"]), note):
            writes[0] += self.filler * np.random.default_rng(int(digest(filler), 16)).standard_normal(WIDTH)
        writes[0] += self.clutter * np.random.default_rng(int(pixels, 16)).standard_normal(2) @ AXES[-3:-1]
        return writes.cumsum(axis=0).astype(np.float32)


def plant(monkeypatch, folder, **weights):
    """Make every run load a planted engine for `folder`. Returns the list of engines that were loaded."""
    from lockin_measure.model import loading

    loaded = []

    def load_engine(params, _image, _queries, pinned=None, _own=None):
        loaded.append(Planted(folder, **weights))
        model_info = {"depth": DEPTH, "width": WIDTH, "self_check": 0.0, "device": "cpu", "revision": "planted"}
        dtype = (pinned or {}).get("dtype") or loading.choose_dtype(params)
        return loaded[-1], model_info | {"dtype": dtype, "token_budget": params.token_budget, "libraries": {}}

    monkeypatch.setattr(loading, "load_engine", load_engine)
    return loaded
