"""Whole answers: generated greedily, scored, and edited at every token."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lockin_utils.arrays import Array
from lockin_utils.model.edits import Edit, Reading
from lockin_utils.model.engine import Engine
from lockin_utils.model.prompting import Answer, Query
from lockin_utils.model.seeing import Screen
from lockin_utils.model.tree import Node, Outputs, Tree


@dataclass(eq=False)
class Lane:
    """One prompt, run one way. `edit_at` gives the edit of the token that follows an answer so far.

    It may look at the lanes that it `follows`, which have by then been fed the same answer.
    """

    tree: Tree
    screen: Screen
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
            self.nodes[answer] = Node(self.ids[-1], self.tree.stem(self.screen, self.ids[:-1]), True, edit)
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


def log_probs(engine: Engine, fed: Sequence[tuple[Lane, Answer]]) -> Array:
    """Of answers that their lanes have been fed."""
    steps = [lane.at(answer[:end]) for lane, answer in fed for end in range(len(answer))]
    tokens = [token for _, answer in fed for token in answer]
    logits = engine.head.logits_of(np.array([step.final for step in steps]), tokens)
    owners = np.repeat(np.arange(len(fed)), [len(answer) for _, answer in fed])
    return np.bincount(owners, logits - [step.log_total for step in steps])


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
        """The tree's cache is then let go: a screenshot may have many trees."""
        if self._reading is None:
            fresh = Tree(self.lane.tree.engine)
            for asked, reading in zip(self.neighbours, _read([(a, a.lane) for a in self.neighbours]), strict=True):
                asked._reading, asked.lane = reading, Lane(fresh, asked.lane.screen, asked.lane.ids)
        assert self._reading is not None
        return self._reading

    def edited(self, edit_at: Callable[[Answer], Edit], follows: Sequence[Lane] = ()) -> Lane:
        return Lane(self.lane.tree, self.lane.screen, self.lane.ids, edit_at, follows)

    def read(self, lanes: Sequence[Lane]) -> list[Reading]:
        return _read([(self, lane) for lane in lanes])


def _text(engine: Engine, reply: Answer) -> str:
    return str(engine.prompter.tokenizer.decode(reply, clean_up_tokenization_spaces=False)).strip()


def _read(pairs: Sequence[tuple[Asked, Lane]]) -> list[Reading]:
    engine = pairs[0][1].tree.engine
    feed((lane, answer[:-1]) for asked, lane in pairs for answer in asked.answers)
    replies = generate([lane for _, lane in pairs], engine.stops, max(asked.longest for asked, _ in pairs))
    every_score = iter(log_probs(engine, [(lane, answer) for asked, lane in pairs for answer in asked.answers]))
    readings = []
    for (asked, lane), reply in zip(pairs, replies, strict=True):
        scores = np.array([next(every_score) for _ in asked.answers], np.float32)
        vectors: Array = np.mean([lane.at(answer).vectors for answer in asked.deciding], axis=0)
        text = _text(engine, reply[: asked.longest])
        readings.append(Reading(scores, float(np.exp(scores).sum()), np.empty(0), vectors, text))
    return readings


def _tree_groups(screens: Sequence[Screen], ids: Sequence[list[int]], budget: int) -> list[list[int]]:
    """Like prompts stand together, and a tree's prompts have at most `budget` tokens."""
    numbers = {screen: number for number, screen in enumerate(dict.fromkeys(screens))}
    groups: list[list[int]] = []
    room = 0
    for index in sorted(range(len(ids)), key=lambda index: (numbers[screens[index]], ids[index])):
        if len(ids[index]) > room or not screens[index].packable:
            groups.append([])
            room = budget
        groups[-1].append(index)
        room -= len(ids[index])
    return groups


def ask(engine: Engine, screens: Sequence[Screen], queries: Sequence[Query]) -> list[Asked]:
    """Each query on its own screen."""
    prompter = engine.prompter
    prompts, ids = engine.tokenise(queries)
    asked = {}
    for group in _tree_groups(screens, ids, engine.budget):
        tree = Tree(engine)
        neighbours: list[Asked] = []
        for index in group:
            query, prompt = queries[index], prompts[index]
            answers = prompter.answer_ids(prompt, [answer.text for answer in query.answers])
            deciding = [answers[0][:end] for end in prompter.deciding_tokens(prompt, query.answers[0])]
            lane, digits = Lane(tree, screens[index], ids[index]), prompter.option_ids(query)
            asked[index] = Asked(prompt, lane, answers, deciding, digits, query.longest_reply, neighbours)
            neighbours.append(asked[index])
    return [asked[index] for index in range(len(queries))]


def reply_all(
    engine: Engine, asked: Mapping[Query, Screen], edited: Sequence[tuple[Query, Query]], edit: Edit
) -> tuple[dict[Query, str], list[str]]:
    """Each query's greedy reply; and for each pair of `edited`, the first one's when edited toward the second."""
    tree = Tree(engine)
    _, ids = engine.tokenise(list(asked))
    lanes = {query: Lane(tree, asked[query], own) for query, own in zip(asked, ids, strict=True)}

    def edited_toward(own: Lane, other: Lane) -> Lane:
        def edit_at(answer: Answer) -> Edit:
            return replace(edit, reference=other.at(answer).vectors[list(edit.layers)])

        return Lane(tree, own.screen, own.ids, edit_at, [other])

    every = [*lanes.values(), *(edited_toward(lanes[own], lanes[other]) for own, other in edited)]
    answers = generate(every, engine.stops, max(query.longest_reply for query in asked))
    texts = [_text(engine, answer) for answer in answers]
    return dict(zip(asked, texts, strict=False)), texts[len(asked) :]
