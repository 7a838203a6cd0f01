"""One prompt, run one way: unedited, or under an intervention. It can be fed any answer, token by token.

An option is an answer, mostly of one token. A click is an answer of several, and its run also writes a reply.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array
from lockin_measure.model.edits import IMAGE, Block, Edit, Intervention, Span, TokenSlice, parts_of
from lockin_measure.model.nodes import Barrier, Change, Node, Output
from lockin_measure.model.prompts import Answer, Prompt
from lockin_measure.model.spans import NotInThePrompt, Stretch, image_tokens, offsets_of, only_stretch
from lockin_measure.model.spelling import spell_in_order

if TYPE_CHECKING:
    from lockin_measure.model.tree import Tree


@dataclass(frozen=True, eq=False)
class Reading:
    """What a run decides."""

    logits: Array  # [answers], float32. An option's is its logit, and a click's its log-probability
    mass: float  # the answers' share of all probability
    vectors: Array  # unedited: every layer's output [depth, d] where it decides; edited: the e of each edited layer
    reply: str | None = None


@dataclass(eq=False)
class PromptRun:
    """The unedited run of a prompt."""

    _tree: "Tree"
    prefix: Any
    prompt: Prompt
    spans: dict[str, Array] = field(default_factory=dict)  # the caller's names for some tokens, with their indices
    follows: Sequence["PromptRun"] = ()  # these are fed an answer before this one is
    nodes: dict[Answer, Node] = field(default_factory=dict)  # the token that follows each answer so far
    result: Reading | None = None

    def __post_init__(self) -> None:
        self._tree.prompt_runs.add(self)

    def release(self) -> None:
        """Forget all but its reading. Edits refer to their runs, so these would wait for the garbage collector."""
        result = self.result
        vars(self).clear()
        self.result = result

    @property
    def ids(self) -> list[int]:
        """Of the whole prompt, with its images."""
        return [*self.prefix.ids, *self.prompt.ids]

    @property
    def texts(self) -> list[str]:
        """Of each token."""
        return spell_in_order(self._tree.prompter.tokenizer, self.ids)

    @property
    def depth(self) -> int:
        return len(self._tree.decoder.layers)

    @property
    def heads(self) -> dict[int, int]:
        """How many each layer has. A recurrent layer is left out."""
        return dict.fromkeys(self._tree.decoder.attention_layers, self._tree.decoder.heads)

    @cached_property
    def leading_nodes(self) -> list[Node]:
        """The prompt's tokens but the last."""
        return self._tree.path(self.prefix, self.prompt.ids[:-1])

    @property
    def reading(self) -> Reading:
        return read([self])[0]

    def at(self, answer: Answer) -> Output:
        output = self.nodes[answer].output
        assert output is not None
        return output

    def last_states(self) -> Array:
        """[depth, d]: every layer's output at the last token. An edited run has them if its batch keeps them."""
        feed([(self, ())])
        return np.asarray(self.nodes[()].states.float().cpu())

    def log_prob(self, answer: Answer) -> float:
        """Of one of its prompt's answers, once it is read."""
        steps = [self.at(answer[:end]) for end in range(len(answer))]
        return sum(step.logits[token] - step.log_total for step, token in zip(steps, answer, strict=True))

    def answer_axes(self) -> Array:
        """[answers - 1, d]: the directions along which the output head tells its answers apart."""
        return self._tree.head.answer_axes(self.prompt.axis_tokens)

    def divergences(self, others: Sequence["PromptRun"]) -> Array:
        """KL(this ‖ each other) of the next token, once they are read."""
        return self._tree.head.divergences(self.at(()).final, [other.at(()).final for other in others])

    def attention(self, heads: Sequence[tuple[int, int]]) -> Array:
        """[heads, tokens], of the last token of a run from `watching`. A head is (layer, its number there)."""
        feed([(self, ())])
        node = self.nodes[()]
        weights = np.asarray(node.attention.cpu())
        return np.stack([weights[node.watched.index(layer), head] for layer, head in heads])

    def grow(self, answer: Answer) -> Node:
        parent = self.nodes[answer[:-1]] if answer else self.leading_nodes[-1]
        token = answer[-1] if answer else self.prompt.ids[-1]
        return Node(token, parent, self.prefix, parent.index + 1, self.prompt.candidates(answer))

    @cached_property
    def _offsets(self) -> Array:
        return offsets_of(self._tree.prompter, self.prompt.text, self.ids)

    @cached_property
    def image_tokens(self) -> Array:
        image_token = getattr(self._tree.decoder.model.config, "image_token_id", None)
        return image_tokens(self._tree.prompter, self.ids, image_token)

    def as_in_prompt(self, text: str) -> str:
        """A text of its query, as it stands in `prompt.text`."""
        return self._tree.prompter.escape(text, self.prompt.query)

    def tokens_over(self, stretch: Stretch) -> Array:
        """The indices of the tokens of text that overlap these characters of `prompt.text`."""
        (start, end), (token_starts, token_ends) = stretch, self._offsets.T
        overlapping = np.flatnonzero((token_starts < end) & (token_ends > start))
        return np.setdiff1d(overlapping, self.image_tokens)

    def _tokens_of(self, part: str | int | range | TokenSlice) -> Array:
        if isinstance(part, str):
            if part in self.spans:
                return self.spans[part]
            if part == IMAGE:
                return self.image_tokens
            return self.tokens_over(only_stretch(self.as_in_prompt(part), self.prompt.text))
        every = np.arange(len(self.leading_nodes) + 1)
        if isinstance(part, TokenSlice):
            return every[part.start : part.stop : part.step]
        try:
            return every[np.array(part, int, ndmin=1)]
        except IndexError:
            raise LockinError(f"The prompt has the tokens 0 to {every[-1]}, and so not {part}.") from None

    def tokens(self, span: Span | None) -> Array:
        """Their indices. `None` is the last token."""
        if span is None:
            return np.array([len(self.leading_nodes)])
        tokens = np.unique(np.concatenate([self._tokens_of(part) for part in parts_of(span)]))
        if not len(tokens):
            raise LockinError(f"A prompt has no {' or '.join(map(str, parts_of(span)))}, so no token is in that span.")
        return tokens

    def counterparts(self, span: Span | None, other: "PromptRun") -> Array:
        """The span's tokens in another prompt. If that has other words there, but is as long, they are those."""
        try:
            return other.tokens(span)
        except NotInThePrompt:
            if len(other.leading_nodes) != len(self.leading_nodes):
                raise
            return self.tokens(span)

    def node_at(self, index: int) -> Node:
        return self.leading_nodes[index] if index < len(self.leading_nodes) else self.nodes[()]

    def states(self, layers: Sequence[int], span: Span | None, head: int | None = None) -> list[Array]:
        """For each layer [tokens, d]: its output at the span, or what one of its heads writes there."""
        if head is not None:
            self._tree.decoder.require_attention(layers, head)
        feed([(self, ())])
        return self._tree.states([self.node_at(index) for index in self.tokens(span)], layers, head)

    def watching(
        self, heads: Sequence[tuple[int, int]], parts: Intervention = (), toward: "PromptRun | None" = None
    ) -> "PromptRun":
        """This prompt under an intervention, with its last token run again to keep the attention of these heads."""
        for layer, head in heads:
            self._tree.decoder.require_attention([layer], head)
        layers = tuple(sorted({layer for layer, _ in heads}))
        entry = min([*layers, *(part.first_layer_to_rerun for part in parts if part.layers)])
        return replace(self.edited(parts, toward, entry), watched=layers)  # type: ignore[call-arg]

    def is_aligned(self, parts: Intervention, toward: "PromptRun | None") -> bool:
        """Whether each span that is taken from the other run has as many tokens there."""
        spans = [part.span for part in parts if isinstance(part, Edit) and part.needs_toward]
        return all(toward and len(self.tokens(span)) == len(self.counterparts(span, toward)) for span in spans)

    def edited(
        self,
        parts: Intervention | Callable[[Answer], Intervention],
        toward: "PromptRun | None" = None,
        entry: int | None = None,
        follows: Sequence["PromptRun"] = (),
    ) -> "PromptRun":
        """This prompt under an intervention, or under one for each answer so far. `toward` stands in for a reference.

        Its last token is run again from the layer `entry`, if that is given, and a function of the answer needs it.
        Runs with one entry are rounded alike in half precision. The function may look at the runs that it `follows`.
        """
        own: Intervention = () if callable(parts) else tuple(part for part in parts if part.layers)
        if entry is None and not own:
            return self
        return EditedRun(
            self._tree,
            self.prefix,
            self.prompt,
            self.spans,
            follows=[self, *([toward] if toward else []), *follows],
            base=self,
            toward=toward,
            parts=own,
            parts_at=parts if callable(parts) else None,
            entry=min(part.first_layer_to_rerun for part in own) if entry is None else entry,
            is_always_run=entry is not None,
        )


@dataclass(eq=False, kw_only=True)
class EditedRun(PromptRun):
    """It shares the tokens of its `base` up to the first that is changed."""

    base: PromptRun
    toward: PromptRun | None
    parts: Intervention
    parts_at: Callable[[Answer], Intervention] | None
    entry: int
    is_always_run: bool
    watched: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._positions: dict[Edit | Block, dict[int, int]] = {}  # of each token that a part changes, in its span
        self._barriers: dict[Block, Barrier] = {}
        self._others: dict[Edit, Array] = {}  # the tokens of `toward` that a patch takes
        for part in self.parts:
            if isinstance(part, Block):
                self._place_block(part)
            else:
                self._place_edit(part)

    def _place_block(self, block: Block) -> None:
        self._tree.decoder.require_attention(block.layers)
        readers, source = self.base.tokens(block.readers), self.base.tokens(block.source)
        self._positions[block] = dict.fromkeys(readers[readers >= source[0]].tolist(), 0)
        self._barriers[block] = Barrier(block.layers, source)

    def _place_edit(self, edit: Edit) -> None:
        if edit.head is not None:
            self._tree.decoder.require_attention(edit.layers, edit.head)
        tokens = self.base.tokens(edit.span).tolist()
        edit.require_tokens(len(tokens))
        self._positions[edit] = {index: position for position, index in enumerate(tokens)}
        if edit.needs_toward and self.toward:
            self._others[edit] = self.base.counterparts(edit.span, self.toward)

    def _position(self, part: Edit | Block, original: Node, answer: Answer) -> int | None:
        """The token's place in the part's span, if it has one. An answer's tokens count as the prompt's last."""
        span = part.readers if isinstance(part, Block) else part.span
        if span is None:
            return None if original.candidates is None else 0
        if answer:
            return -1 if len(self.base.leading_nodes) in self._positions[part] else None
        return self._positions[part].get(original.index)

    def _other(self, edit: Edit, position: int, answer: Answer) -> Node | None:
        if not (edit.needs_toward and self.toward):
            return None
        if answer or edit.span is None:
            return self.toward.nodes[answer]
        return self.toward.node_at(self._others[edit][position])

    def _edited(self, original: Node, parent: Node | None, parts: Intervention, answer: Answer = ()) -> Node:
        """The original itself, if nothing about it changes."""
        changes, barriers = [], []
        for part in parts:
            if (position := self._position(part, original, answer)) is None:
                continue
            if isinstance(part, Block):
                barriers.append(self._barriers[part])
            else:
                changes.append(Change(part, position, self._other(part, position, answer)))
        is_changed = barriers or any(change.toward is not original for change in changes)
        must_run = self.is_always_run and original.candidates is not None
        if parent is original.parent and not (is_changed or must_run):
            return original
        edited = {"original": original, "entry": self.entry, "changes": tuple(changes), "barriers": tuple(barriers)}
        watched = self.watched if must_run else ()
        return Node(original.token, parent, original.prefix, original.index, original.candidates, watched, **edited)  # type: ignore[arg-type]

    def _last_leading_node(self) -> Node | None:
        leading_nodes = self.base.leading_nodes
        changed = [index for positions in self._positions.values() for index in positions]
        first = min(changed, default=len(leading_nodes))
        node = leading_nodes[first - 1] if first else None
        for original in leading_nodes[first:]:
            node = self._edited(original, node, self.parts)
        return node

    def grow(self, answer: Answer) -> Node:
        parent = self.nodes[answer[:-1]] if answer else self._last_leading_node()
        parts = self.parts_at(answer) if self.parts_at else self.parts
        return self._edited(self.base.nodes[answer], parent, parts, answer)


def _rank(run: PromptRun) -> int:
    """It is above that of every run that this one follows."""
    return 1 + max(map(_rank, run.follows), default=0)


def _want(run: PromptRun, answer: Answer, answers: dict[PromptRun, dict[Answer, None]]) -> None:
    """Add what is not yet run of it to `answers`, where each stands after its beginnings."""
    if answer not in run.nodes and answer not in answers[run]:
        if answer:
            _want(run, answer[:-1], answers)
        answers[run][answer] = None
        for other in run.follows:
            _want(other, answer, answers)


def _grown(run: PromptRun, answers: Collection[Answer]) -> list[Node]:
    """Give the run a node for each answer. Returns those that are yet to be computed."""
    for answer in answers:
        run.nodes[answer] = run.grow(answer)
    return [run.nodes[answer] for answer in answers if run.nodes[answer].output is None]


def feed(wanted: Iterable[tuple[PromptRun, Answer]]) -> None:
    """Compute each run along its answer, as far as it has not been, and before that the runs that it follows."""
    answers: dict[PromptRun, dict[Answer, None]] = defaultdict(dict)
    for run, answer in wanted:
        _want(run, answer, answers)
    together = defaultdict(list)
    for run in sorted(answers, key=_rank):
        together[_rank(run), run._tree].append(run)
    for (_, tree), runs in together.items():
        leaves = [nodes for run in runs if (nodes := _grown(run, answers[run]))]
        if leaves:
            tree.run(leaves, will_grow=any(run.prompt.generates for run in runs))


def generate(runs: Sequence[PromptRun]) -> list[Answer]:
    """Each run's greedy reply."""
    replies: dict[PromptRun, Answer] = dict.fromkeys(runs, ())
    unfinished = [run for run in replies if run.prompt.query.longest_reply]
    while unfinished:
        feed((run, replies[run]) for run in unfinished)
        going_on = []
        for run in unfinished:
            token = run.at(replies[run]).best
            if token in run._tree.head.stops:
                continue
            replies[run] += (token,)
            if len(replies[run]) < run.prompt.query.longest_reply:
                going_on.append(run)
        unfinished = going_on
    return [replies[run] for run in runs]


def _log_probs(prompt_run: PromptRun) -> Array:
    """Of each answer. One that another begins with must end there, so it loses that other's probability."""
    answers = prompt_run.prompt.answers
    log_probs = np.array([prompt_run.log_prob(answer) for answer in answers])
    for number in sorted(range(len(answers)), key=lambda number: -len(answers[number])):
        own = answers[number]
        if longer := [index for index, other in enumerate(answers) if other != own and other[: len(own)] == own]:
            going_on = np.exp(np.logaddexp.reduce(log_probs[longer]) - log_probs[number])
            log_probs[number] += np.log(max(1 - going_on, np.finfo(np.float32).eps))
    return log_probs


def _reading(prompt_run: PromptRun, reply: Answer) -> Reading:
    prompt, log_probs = prompt_run.prompt, _log_probs(prompt_run)
    logits = log_probs if prompt.generates else log_probs + prompt_run.at(()).log_total
    vectors = np.mean([prompt_run.at(answer).vectors for answer in prompt.deciding], axis=0)
    text = prompt.decode(reply) if prompt.generates else None
    return Reading(logits.astype(np.float32), float(np.exp(log_probs).sum()), vectors, text)


def _along_their_answers(runs: Iterable[PromptRun]) -> Iterator[tuple[PromptRun, Answer]]:
    """An answer's last token is predicted, and never fed."""
    for run in runs:
        for answer in run.prompt.answers or [()]:
            yield run, answer[:-1]


def read(runs: Sequence[PromptRun]) -> list[Reading]:
    """Runs that are read in one call share their passes through the model."""
    unread = [run for run in dict.fromkeys(runs) if run.result is None]
    bases = [run.base if isinstance(run, EditedRun) else run for run in unread]
    feed(_along_their_answers(bases))
    together = defaultdict(list)
    for run, base in zip(unread, bases, strict=True):
        shared_cache = run._tree if run._tree.is_packed else base  # unless they are packed, each prompt has its own
        together[shared_cache].append(run)
    for own in together.values():
        feed(_along_their_answers(own))
        for run, reply in zip(own, generate(own), strict=True):
            run.result = _reading(run, reply)
    return [run.result for run in runs if run.result]
