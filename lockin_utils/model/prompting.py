"""From a user's text to the exact prompt, and from the prompt to token ids."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from PIL import Image

from lockin_utils.errors import LockinError
from lockin_utils.params import ModelParams

ZERO_WIDTH_SPACE = "\u200b"
# An opening bracket, a marker such as <|begin_of_box|>, or a quote or emphasis that opens.
OPEN_END = re.compile(r"""(?:[(\[{<“‘«]|<[^<>\s]+>|(?:^|[\s(\[{:=])["'`*]+)\Z""")


@dataclass(frozen=True)
class Query:
    """What is asked of one screenshot: the user's turn, the start of the answer, and the words to score."""

    text: str
    prefill: str
    options: tuple[str, ...]
    commands: tuple[str, ...] = ()  # stretches of the text and the prefill whose reserved tokens are meant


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
        one, other = (self._encode(self.render(Query(text, "", ()))) for text in ("a", "0"))
        shared = next(index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        # Reserved tokens never merge with their neighbours, so the cut after the last one suits every prompt.
        marker_ids = {reserved[token] for token in markers}
        cut = max((index + 1 for index in range(shared) if one[index] in marker_ids), default=0)
        self._head = one[:cut]

    def _defuse(self, text: str) -> str:
        """Break up spellings such as <image>, which the tokenizer would read as commands."""
        return self._markers.sub(lambda found: found[0][0] + ZERO_WIDTH_SPACE + found[0][1:], text)

    def _escape(self, text: str, commands: tuple[str, ...]) -> str:
        meant = "|".join(map(re.escape, commands)) or "(?!)"
        parts = re.split(f"({meant})", text.strip())
        return "".join(part if part in commands else self._defuse(part) for part in parts)

    def _encode(self, prompt: str) -> list[int]:
        return list(self.tokenizer(prompt, add_special_tokens=False)["input_ids"])

    def render(self, query: Query) -> str:
        """The exact text given to the processor."""
        text = self._escape(query.text, query.commands)
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        settings = {"enable_thinking": False} if "enable_thinking" in str(self.processor.chat_template) else {}
        chat = self.processor.apply_chat_template(
            [turn], add_generation_prompt=True, tokenize=False, **(settings | self.params.chat_template)
        )
        prompt = _continue(chat, self._escape(query.prefill, query.commands))
        if prompt.count("<think>") - text.count("<think>") > prompt.count("</think>") - text.count("</think>"):
            raise LockinError(
                "The chat template leaves a <think> block open, so the next token would be a thought and not an "
                "answer. Switch thinking off under model.chat_template, or use the model's instruct variant."
            )
        return prompt

    def suffix(self, prompt: str) -> list[int]:
        """The ids that follow the image."""
        ids = self._encode(prompt)
        if ids[: len(self._head)] != self._head:
            raise LockinError("This chat template does not begin every prompt alike, so the image cannot be shared.")
        return ids[len(self._head) :]

    def option_ids(self, query: Query) -> list[int]:
        """Each option's token as the model would write it here, with its leading space if it needs one."""
        prompt = self.render(query)
        start = self._encode(prompt)
        ids: list[int] = []
        for option in query.options:
            full = self._encode(prompt + option if is_open(query.prefill) else _continue(prompt, option))
            if full[:-1] != start or full[-1] in (*ids, self.tokenizer.unk_token_id):
                raise LockinError(
                    f"prompts.options: {option!r} is not one distinct token for {self.params.name} after "
                    f"{query.prefill!r}. Choose a shorter, more common word, or use letters (task: quadrant)."
                )
            ids.append(full[-1])
        return ids

    def inputs(self, image: Image.Image, prompt: str) -> Any:
        """The processor's output for one whole prompt."""
        bos = self.tokenizer.bos_token
        settings = {"add_special_tokens": not (bos and prompt.startswith(bos))} | self.params.processor
        return self.processor(text=[prompt], images=[[image]], return_tensors="pt", **settings)

    def prefix_inputs(self, image: Image.Image) -> Any:
        """The processor's output, cut just after the image."""
        prompt = self.render(Query("a", "", ()))
        inputs = self.inputs(image, prompt)
        suffix = self.suffix(prompt)
        shape = inputs["input_ids"].shape
        if inputs["input_ids"][0, -len(suffix) :].tolist() != suffix:
            raise LockinError("This model's chat template does not put the image before the text, as the study needs.")
        for name, value in inputs.items():
            if getattr(value, "shape", None) == shape:  # ids, mask and token types alike
                inputs[name] = value[:, : -len(suffix)]
        return inputs


def _continue(text: str, more: str) -> str:
    return text + more if not more or text[-1].isspace() else f"{text} {more}"
