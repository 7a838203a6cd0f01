"""From a user's text to the exact prompt, and from the prompt to token ids."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from PIL import Image

from lockin_kit.clicks import Written
from lockin_kit.errors import LockinError
from lockin_utils.chat import PLAIN_OPENING, Chat, Message, Shot, as_messages, continued, opening_of
from lockin_utils.params import ModelParams

Answer = tuple[int, ...]  # its tokens
ZERO_WIDTH_SPACE = "\u200b"
ENOUGH_CONTEXT = 40  # characters of a prompt that can bear on the tokens of its answer
# An opening bracket, a marker such as <|begin_of_box|>, or a quote or emphasis that opens.
OPEN_END = re.compile(r"""(?:[(\[{<“‘«]|<[^<>\s]+>|(?:^|[\s(\[{:=])["'`*]+)\Z""")


@dataclass(frozen=True)
class Query:
    """What is asked of one screenshot: the user's turn, the start of the answer, and what to score."""

    text: str
    prefill: str
    options: tuple[str, ...]
    commands: tuple[str, ...] = ()  # stretches of the text and the prefill whose reserved tokens are meant
    system: str = ""
    chat: Chat = ()  # in place of the one turn with the screenshot and `text`
    answers: tuple[Written, ...] = ()  # in place of one-token options; the reply is then generated too
    longest_reply: int = 0

    @property
    def messages(self) -> Chat:
        system = (Message("system", (self.system,)),) if self.system else ()
        return (*system, *(self.chat or continued(PLAIN_OPENING, self.text)))

    @property
    def opening(self) -> Chat:
        """Queries with the same opening share a cached prefix."""
        return opening_of(self.messages)


def is_open(prefill: str) -> bool:
    """Whether the answer follows the prefill without a space."""
    last = prefill.strip()[-1:]
    is_unspaced_script = bool(last) and unicodedata.east_asian_width(last) in "WF"
    return is_unspaced_script or bool(OPEN_END.search(prefill.strip()))


class Prompter:
    """Renders and tokenises prompts as the processor would, without running the image processor for each."""

    def __init__(self, processor: Any, params: ModelParams) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.params = params
        reserved = self.tokenizer.get_added_vocab()
        markers = sorted((token for token in reserved if re.fullmatch(r"[<\[].+[>\]]", token)), key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self.marker_ids = {reserved[token] for token in markers}
        self._head = lru_cache(256)(self._find_head)

    def _find_head(self, opening: Chat, commands: tuple[str, ...]) -> list[int]:
        """The ids that every prompt with this opening begins with."""
        one, other = (self._encode(self._opened(opening, commands, text)) for text in ("a", "0"))
        shared = shared_length(one, other)
        # Reserved tokens never merge with their neighbours, so the cut after the last one suits every prompt.
        cut = max((index + 1 for index in range(shared) if one[index] in self.marker_ids), default=0)
        return one[:cut]

    def _opened(self, opening: Chat, commands: tuple[str, ...], text: str) -> str:
        return self.render(Query("", "", (), commands, chat=continued(opening, text)))

    def _defuse(self, text: str) -> str:
        """Break up spellings such as <image>, which the tokenizer would read as commands."""
        return self._markers.sub(lambda found: found[0][0] + ZERO_WIDTH_SPACE + found[0][1:], text)

    def escape(self, text: str, commands: tuple[str, ...]) -> str:
        meant = "|".join(map(re.escape, commands)) or "(?!)"
        parts = re.split(f"({meant})", text.strip())
        return "".join(part if part in commands else self._defuse(part) for part in parts)

    def _encode(self, prompt: str) -> list[int]:
        return list(self.tokenizer(prompt, add_special_tokens=False)["input_ids"])

    def render(self, query: Query) -> str:
        """The exact text given to the processor."""

        def escaped(part: str | Shot) -> str | Shot:
            return self.escape(part, query.commands) if isinstance(part, str) else part

        messages = tuple(Message(role, tuple(map(escaped, parts))) for role, parts in query.messages)
        text = " ".join(part for _, parts in messages for part in parts if isinstance(part, str))
        settings = {"enable_thinking": False} if "enable_thinking" in str(self.processor.chat_template) else {}
        chat = self.processor.apply_chat_template(
            as_messages(messages), add_generation_prompt=True, tokenize=False, **(settings | self.params.chat_template)
        )
        prompt = continue_with(chat, self.escape(query.prefill, query.commands))
        if prompt.count("<think>") - text.count("<think>") > prompt.count("</think>") - text.count("</think>"):
            raise LockinError(
                "The chat template leaves a <think> block open, so the next token would be a thought and not an "
                "answer. Switch thinking off under model.chat_template, or use the model's instruct variant."
            )
        return prompt

    def suffix(self, prompt: str, opening: Chat = PLAIN_OPENING, commands: tuple[str, ...] = ()) -> list[int]:
        """The ids that follow the last image."""
        ids, head = self._encode(prompt), self._head(opening, commands)
        if ids[: len(head)] != head:
            raise LockinError("This chat template does not begin every prompt alike, so the image cannot be shared.")
        return ids[len(head) :]

    def answer_ids(self, prompt: str, answers: Sequence[str]) -> list[Answer]:
        """Each answer's tokens, as the model would write them after the prompt."""
        end = prompt[-ENOUGH_CONTEXT:]
        start, *wholes = map(self._encode, [end, *(continue_with(end, answer) for answer in answers)])
        if any(whole[: len(start)] != start for whole in wholes):
            raise LockinError(f"agent.click: the start of {answers[0]!r} merges with the end of the model's prompt.")
        return [tuple(whole[len(start) :]) for whole in wholes]

    def deciding_tokens(self, prompt: str, click: Written) -> list[int]:
        """Where, among the click's tokens, those stand that first tell x, and y."""
        texts = [click.text[:at] + digit for at in (click.x_at, click.y_at) for digit in "19"]
        whole, *parts = self.answer_ids(prompt, [click.text, *texts])
        return [min(shared_length(whole, one), shared_length(one, other)) for one, other in (parts[:2], parts[2:])]

    def option_ids(self, query: Query) -> list[int]:
        """Each option's token as the model would write it here, with its leading space if it needs one."""
        if query.answers:
            return [self._encode(digit)[-1] for digit in "0123456789"]
        prompt = self.render(query)
        start = self._encode(prompt)
        ids: list[int] = []
        for option in query.options:
            full = self._encode(prompt + option if is_open(query.prefill) else continue_with(prompt, option))
            if full[:-1] != start or full[-1] in (*ids, self.tokenizer.unk_token_id):
                raise LockinError(
                    f"prompts.options: {option!r} is not one distinct token for {self.params.name} after "
                    f"{query.prefill!r}. Choose a shorter, more common word, or use letters (task: quadrant)."
                )
            ids.append(full[-1])
        return ids

    def inputs(self, images: Image.Image | Sequence[Image.Image], prompt: str) -> Any:
        """The processor's output for one whole prompt."""
        bos = self.tokenizer.bos_token
        settings = {"add_special_tokens": not (bos and prompt.startswith(bos))} | self.params.processor
        listed = [images] if isinstance(images, Image.Image) else list(images)
        return self.processor(text=[prompt], images=[listed], return_tensors="pt", **settings)

    def prefix_inputs(
        self, images: Image.Image | Sequence[Image.Image], opening: Chat = PLAIN_OPENING, commands: tuple[str, ...] = ()
    ) -> Any:
        """The processor's output, cut just after the last image."""
        prompt = self._opened(opening, commands, "a")
        inputs = self.inputs(images, prompt)
        suffix = self.suffix(prompt, opening, commands)
        shape = inputs["input_ids"].shape
        if inputs["input_ids"][0, -len(suffix) :].tolist() != suffix:
            raise LockinError("This model's chat template does not put the image before the text, as the study needs.")
        for name, value in inputs.items():
            if getattr(value, "shape", None) == shape:  # ids, mask and token types alike
                inputs[name] = value[:, : -len(suffix)]
        return inputs


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    pairs = zip(one, other, strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


def continue_with(text: str, more: str) -> str:
    return text + more if not more or text[-1].isspace() else f"{text} {more}"
