"""Whole answers: generated greedily, scored, and edited at every token."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lockin_utils.arrays import Array
from lockin_utils.model.edits import Edit, Reading
from lockin_utils.model.engine import ROW_LENGTH, Engine, Screen
from lockin_utils.model.packing import pack
from lockin_utils.model.prompting import Answer, Query
from lockin_utils.model.tree import Node, Outputs, Tree


@dataclass(eq=False)
class Lane:
    """One prompt, run one way. `edit_at` gives the edit of the token that follows an answer so far.

    It may look at the lanes that it `follows`, which have by then been fed the same answer.
    """

    tree: Tree
    ids: list[int]
    edit_at: Callable[[Answer], Edit] | None = None
    follows: Sequence["Lane"] = ()
    nodes: dict[Answer, Node] = field(default_factory=dict)

    def at(self, answer: Answer) -> Outputs:
        outputs = self.nodes[answer].outputs
        assert outputs is not None
        return outputs

    def add(self, answer: Answer) -> Node:
        edit = self.edit_at(answer) if self.edit_at else None
        if answer:
            self.nodes[answer] = Node(answer[-1], self.nodes[answer[:-1]], True, edit)
        else:
            self.nodes[answer] = Node(self.ids[-1], self.tree.stem(self.ids[:-1]), True, edit)
        return self.nodes[answer]


def feed(wanted: Iterable[tuple[Lane, Answer]]) -> None:
    """Run each lane along its answer, as far as it has not been."""
    every = dict.fromkeys((lane, answer[:end]) for lane, answer in wanted for end in range(len(answer) + 1))
    if not (missing := [(lane, answer) for lane, answer in every if answer not in lane.nodes]):
        return
    feed((other, answer) for lane, answer in missing for other in lane.follows)
    by_tree = defaultdict(list)
    for lane, answer in missing:
        if answer not in lane.nodes:
            by_tree[lane.tree].append(lane.add(answer))
    for tree, nodes in by_tree.items():
        tree.run(nodes)


def generate(lanes: Sequence[Lane], stops: set[int], longest: int) -> list[Answer]:
    answers: dict[Lane, Answer] = dict.fromkeys(lanes, ())
    going = list(answers)
    for _ in range(longest):
        feed((lane, answers[lane]) for lane in going)
        going = [lane for lane in going if lane.at(answers[lane]).best not in stops]
        for lane in going:
            answers[lane] += (lane.at(answers[lane]).best,)
    return [answers[lane] for lane in lanes]


def log_prob(lane: Lane, answer: Answer) -> float:
    """Of an answer that the lane has been fed."""
    steps = [lane.at(answer[:end]) for end in range(len(answer))]
    logits = lane.tree.engine.head.logits_of(np.array([step.final for step in steps]), list(answer))
    return float(logits.sum() - sum(step.log_total for step in steps))


@dataclass(eq=False)
class Asked:
    """A prompt whose whole reply counts. Nothing is computed until a reading is asked for."""

    prompt: str
    lane: Lane  # unedited
    answers: list[Answer]  # the right click, and the outdated one
    deciding: list[Answer]  # the right one, up to the digit that first tells x, and y
    options: list[int]  # the ten digits
    longest: int
    neighbours: list["Asked"]  # in its tree, itself too; they are run together
    _reading: Reading | None = None

    @property
    def reading(self) -> Reading:
        """The tree's cache is then let go: a screenshot may have hundreds of trees."""
        if self._reading is None:
            fresh = Tree(self.lane.tree.engine, self.lane.tree.screen)
            for asked, reading in zip(self.neighbours, _read([(a, a.lane) for a in self.neighbours]), strict=True):
                asked._reading, asked.lane = reading, Lane(fresh, asked.lane.ids)
        assert self._reading is not None
        return self._reading

    def edited(self, edit_at: Callable[[Answer], Edit], follows: Sequence[Lane] = ()) -> Lane:
        return Lane(self.lane.tree, self.lane.ids, edit_at, follows)

    def read(self, lanes: Sequence[Lane]) -> list[Reading]:
        return _read([(self, lane) for lane in lanes])


def _text(engine: Engine, reply: Answer) -> str:
    return str(engine.prompter.tokenizer.decode(reply, clean_up_tokenization_spaces=False)).strip()


def _read(pairs: Sequence[tuple[Asked, Lane]]) -> list[Reading]:
    engine = pairs[0][1].tree.engine
    feed((lane, answer[:-1]) for asked, lane in pairs for answer in asked.answers)
    replies = generate([lane for _, lane in pairs], engine.stops, max(asked.longest for asked, _ in pairs))
    readings = []
    for (asked, lane), reply in zip(pairs, replies, strict=True):
        scores = np.array([log_prob(lane, answer) for answer in asked.answers], np.float32)
        vectors: Array = np.mean([lane.at(answer).vectors for answer in asked.deciding], axis=0)
        text = _text(engine, reply[: asked.longest])
        readings.append(Reading(scores, float(np.exp(scores).sum()), np.empty(0), vectors, text))
    return readings


def ask(engine: Engine, screen: Screen, queries: Sequence[Query]) -> list[Asked]:
    prompter = engine.prompter
    prompts, ids = engine.tokenise(queries)
    asked = {}
    for trie in pack(ids, ROW_LENGTH if screen.packable else 0):
        tree = Tree(engine, screen)
        neighbours: list[Asked] = []
        for index in trie.leaves:
            query, prompt = queries[index], prompts[index]
            answers = prompter.answer_ids(prompt, [answer.text for answer in query.answers])
            deciding = [answers[0][:end] for end in prompter.deciding_tokens(prompt, query.answers[0])]
            lane, digits = Lane(tree, ids[index]), prompter.option_ids(query)
            asked[index] = Asked(prompt, lane, answers, deciding, digits, query.longest_reply, neighbours)
            neighbours.append(asked[index])
    return [asked[index] for index in range(len(queries))]


def reply_all(
    engine: Engine, asked: Mapping[Query, Screen], edited: Sequence[tuple[Query, Query]], edit: Edit
) -> tuple[dict[Query, str], list[str]]:
    """Each query's greedy reply; and for each pair of `edited`, the first one's when edited toward the second."""
    trees = {id(screen): Tree(engine, screen) for screen in asked.values()}
    _, ids = engine.tokenise(list(asked))
    lanes = {query: Lane(trees[id(asked[query])], own) for query, own in zip(asked, ids, strict=True)}

    def edited_toward(own: Lane, other: Lane) -> Lane:
        def edit_at(answer: Answer) -> Edit:
            return replace(edit, reference=other.at(answer).vectors[list(edit.layers)])

        return Lane(own.tree, own.ids, edit_at, [other])

    every = [*lanes.values(), *(edited_toward(lanes[own], lanes[other]) for own, other in edited)]
    answers = generate(every, engine.stops, max(query.longest_reply for query in asked))
    texts = [_text(engine, answer) for answer in answers]
    return dict(zip(asked, texts, strict=False)), texts[len(asked) :]
