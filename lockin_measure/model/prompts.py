"""From a user's text to the exact prompt, and from the prompt to token ids."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from PIL import Image

from lockin_kit.clicks import Written
from lockin_kit.errors import LockinError
from lockin_measure.chat import PLAIN_PREFIX, Chat, Message, Shot, as_messages, continued, prefix_of, shots
from lockin_measure.model.settings import ModelSettings
from lockin_measure.spacing import BY_SCRIPT, is_open

Answer = tuple[int, ...]  # its tokens
ZERO_WIDTH_SPACE = "\u200b"
LONGEST_PROMPT = 16_384  # tokens after the image
PROMPTS_KEPT = 1024  # a prompt is counted before its batch is made, and should not be tokenised twice
ENOUGH_CONTEXT = 40  # characters of a prompt that can bear on the tokens of its answer


@dataclass(frozen=True)
class Query:
    """What is asked of one screenshot: the user's turn, the start of the answer, and what to score."""

    text: str = ""
    prefill: str = ""
    options: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()  # stretches of the text and the prefill whose reserved tokens are meant
    system: str = ""
    chat: Chat = ()  # in place of the one turn with the screenshot and `text`. It need not have a screenshot
    answers: tuple[Written, ...] = ()  # scored in place of the options: whole, or with no reply by where they part
    longest_reply: int = 0  # in tokens. Above 0, a reply is generated
    spacing: str = BY_SCRIPT
    image: str = ""  # the screenshot's name
    traced: bool = False  # every token's states are kept, so that any span can be read or edited
    # The text keeps its outer spaces, the prompt ends with the prefill whatever the options, and the model may think.
    as_written: bool = False

    @property
    def messages(self) -> Chat:
        system = (Message("system", (self.system,)),) if self.system else ()
        return (*system, *(self.chat or continued(PLAIN_PREFIX, self.text)))

    @property
    def prefix(self) -> Chat:
        return prefix_of(self.messages)

    @property
    def start(self) -> tuple[str, Chat]:
        """Queries with the same start share their tokens up to the last screenshot."""
        return self.image, self.prefix

    @property
    def screenshots(self) -> list[str]:
        """Their names, in order."""
        return [shot.path or self.image for shot in shots(self.messages)]


PLAIN_QUERY = Query()  # the screenshot, and then any text


@dataclass(frozen=True, eq=False)
class Prompt:
    """A query in tokens."""

    query: Query
    text: str  # as the processor gets it
    ids: list[int]  # after the prefix. Tokens that every answer begins with are among them
    answers: Sequence[Answer]
    axis_tokens: Sequence[int]  # the output head tells the answers apart by these
    decode: Callable[[Sequence[int]], str]
    generates: bool = False
    deciding: Sequence[Answer] = ((),)  # the answers so far whose mean state stands for the prompt

    def candidates(self, so_far: Answer) -> tuple[int, ...]:
        """The tokens by which an answer goes on."""
        end = len(so_far)
        return tuple({answer[end] for answer in self.answers if answer[:end] == so_far and len(answer) > end})


class Prompter:
    """Renders and tokenises prompts as the processor would, without running the image processor for each."""

    def __init__(self, processor: Any, settings: ModelSettings) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.settings = settings
        reserved = self.tokenizer.get_added_vocab()
        markers = sorted((token for token in reserved if re.fullmatch(r"[<\[].+[>\]]", token)), key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self.marker_ids = {reserved[token] for token in markers}
        self._head = lru_cache(256)(self._find_head)
        self.encode = lru_cache(PROMPTS_KEPT)(self._find_prompt)

    def _find_head(self, prefix: Chat, commands: tuple[str, ...], as_written: bool) -> list[int]:
        """The ids that every prompt with this prefix begins with."""
        one, other = (self._encode(self._opened(prefix, commands, as_written, text)) for text in ("a", "0"))
        if not prefix:  # such prompts may differ from their first message on
            return one[:1]
        shared = shared_length(one, other)
        # Reserved tokens never merge with their neighbours, so the cut after the last one suits every prompt.
        cut = max((index + 1 for index in range(shared) if one[index] in self.marker_ids), default=0)
        return one[:cut]

    def _opened(self, prefix: Chat, commands: tuple[str, ...], as_written: bool, text: str) -> str:
        return self.render(Query(commands=commands, chat=continued(prefix, text), as_written=as_written))

    def _defuse(self, text: str) -> str:
        """Break up spellings such as <image>, which the tokenizer would read as commands."""
        return self._markers.sub(lambda found: found[0][0] + ZERO_WIDTH_SPACE + found[0][1:], text)

    def escape(self, text: str, query: Query) -> str:
        """A text of the query, as it stands in the prompt."""
        meant = "|".join(map(re.escape, query.commands)) or "(?!)"
        parts = re.split(f"({meant})", text if query.as_written else text.strip())
        return "".join(part if part in query.commands else self._defuse(part) for part in parts)

    def _encode(self, prompt: str) -> list[int]:
        return list(self.tokenizer(prompt, add_special_tokens=False)["input_ids"])

    def render(self, query: Query) -> str:
        """The exact text given to the processor."""

        def escaped(part: str | Shot) -> str | Shot:
            return self.escape(part, query) if isinstance(part, str) else part

        messages = tuple(Message(role, tuple(map(escaped, parts))) for role, parts in query.messages)
        text = " ".join(part for _, parts in messages for part in parts if isinstance(part, str))
        settings = {"enable_thinking": False} if "enable_thinking" in str(self.processor.chat_template) else {}
        chat = self.processor.apply_chat_template(
            as_messages(messages),
            add_generation_prompt=True,
            tokenize=False,
            **(settings | self.settings.chat_template),
        )
        prompt = continue_with(chat, self.escape(query.prefill, query))
        opened, closed = (prompt.count(tag) - text.count(tag) for tag in ("<think>", "</think>"))
        if opened > closed and not query.as_written:
            raise LockinError(
                "The chat template leaves a <think> block open, so the next token would be a thought and not an "
                "answer. Switch thinking off in the chat template's settings, or use the model's instruct variant."
            )
        return prompt

    def head(self, query: Query) -> list[int]:
        """The ids of its prefix, with each image as the template writes it."""
        return self._head(query.prefix, query.commands, query.as_written)

    def suffix(self, prompt: str, query: Query = PLAIN_QUERY) -> list[int]:
        """The ids that follow the last image."""
        ids, head = self._encode(prompt), self.head(query)
        if ids[: len(head)] != head:
            raise LockinError("This chat template does not begin every prompt alike, so the image cannot be shared.")
        return ids[len(head) :]

    def answer_ids(self, prompt: str, answers: Sequence[str]) -> list[Answer]:
        """Each answer's tokens, as the model would write them after the prompt."""
        end = prompt[-ENOUGH_CONTEXT:]
        start, *wholes = map(self._encode, [end, *(continue_with(end, answer) for answer in answers)])
        if any(whole[: len(start)] != start for whole in wholes):
            raise LockinError(f"The start of {answers[0]!r} merges with the end of the model's prompt.")
        return [tuple(whole[len(start) :]) for whole in wholes]

    def deciding_tokens(self, prompt: str, click: Written) -> list[int]:
        """Where, among the click's tokens, those stand that first tell x, and y."""
        texts = [click.text[:at] + digit for at in (click.x_at, click.y_at) for digit in "19"]
        whole, *parts = self.answer_ids(prompt, [click.text, *texts])
        return [min(shared_length(whole, one), shared_length(one, other)) for one, other in (parts[:2], parts[2:])]

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)).strip()

    def _with_reply(self, query: Query, text: str, ids: list[int]) -> Prompt:
        answers = self.answer_ids(text, [click.text for click in query.answers])
        ends = self.deciding_tokens(text, query.answers[0]) if answers else []
        digits = [self._encode(digit)[-1] for digit in "0123456789"]
        return Prompt(query, text, ids, answers, digits, self._decode, True, [answers[0][:end] for end in ends] or [()])

    def _with_options(self, query: Query, text: str, ids: list[int]) -> Prompt:
        """The prompt is made to end just where the options part, also if they merge with its last token."""
        words = [click.text for click in query.answers] or query.options
        end = text[-ENOUGH_CONTEXT:]
        is_joined = is_open(query.prefill, query.spacing)
        wholes = [self._encode(end + word if is_joined else continue_with(end, word)) for word in words]
        start = self._encode(end)
        shared = min(min(shared_length(whole, wholes[0]), len(whole) - 1) for whole in wholes)
        kept = shared_length(start, wholes[0][:shared])
        ids = ids[: len(ids) - len(start) + kept] + wholes[0][kept:shared]
        answers = [tuple(whole[shared:]) for whole in wholes]
        if query.answers:  # a traced click is judged by the first token in which the two differ
            answers = [answer[:1] for answer in answers]
        for word, answer in zip(words, answers, strict=True):
            if answers.count(answer) > 1 or self.tokenizer.unk_token_id in answer:
                raise LockinError(
                    f"The option {word!r} has no tokens of its own in {self.settings.title}, so it cannot be told from "
                    "the others. Word it differently."
                )
        return Prompt(query, text, ids, answers, list(dict.fromkeys(answer[0] for answer in answers)), self._decode)

    def _as_written(self, query: Query, text: str, ids: list[int]) -> Prompt:
        """Each option is the tokens that the model would have to write after the prompt as it is."""
        end = text[-ENOUGH_CONTEXT:]
        start, answers = self._encode(end), []
        for option in query.options:
            whole = end + option if is_open(query.prefill) else continue_with(end, option)
            tokens = self._encode(whole)
            merges = tokens[: len(start)] != start
            answers.append(tuple(self._encode(whole[len(end) :]) if merges else tokens[len(start) :]))
        return Prompt(query, text, ids, answers, [answer[0] for answer in answers], self._decode)

    def _find_prompt(self, query: Query, room: int | None = None) -> Prompt:
        """`room` is the model's own limit, in tokens."""
        text = self.render(query)
        ids = self.suffix(text, query)
        if len(ids) > (room := min(room or LONGEST_PROMPT, LONGEST_PROMPT)):
            raise LockinError(f"A prompt has {len(ids):,} tokens, and {room:,} fit. Shorten its text.")
        if query.longest_reply:
            return self._with_reply(query, text, ids)
        return (self._as_written if query.as_written else self._with_options)(query, text, ids)

    def inputs(self, images: Image.Image | Sequence[Image.Image], prompt: str) -> Any:
        """The processor's output for one whole prompt."""
        bos = self.tokenizer.bos_token
        settings = {"add_special_tokens": not (bos and prompt.startswith(bos)), "return_tensors": "pt"}
        listed = [images] if isinstance(images, Image.Image) else list(images)
        if not listed:
            return self.tokenizer([prompt], return_token_type_ids=False, **settings)
        return self.processor(text=[prompt], images=[listed], **(settings | self.settings.processor))

    def prefix_inputs(self, images: Image.Image | Sequence[Image.Image], query: Query = PLAIN_QUERY) -> Any:
        """The processor's output, cut just after the last image."""
        prompt = self._opened(query.prefix, query.commands, query.as_written, "a")
        inputs = self.inputs(images, prompt)
        suffix = self.suffix(prompt, query)
        shape = inputs["input_ids"].shape
        if inputs["input_ids"][0, -len(suffix) :].tolist() != suffix:
            raise LockinError("This model's chat template does not put the image before the text, as the engine needs.")
        for name, value in inputs.items():
            if getattr(value, "shape", None) == shape:  # ids, mask and token types alike
                inputs[name] = value[:, : -len(suffix)]
        return inputs


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    pairs = zip(one, other, strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


def continue_with(text: str, more: str) -> str:
    return text + more if not more or text[-1].isspace() or more[0].isspace() else f"{text} {more}"
