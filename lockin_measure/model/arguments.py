"""From what a caller of `Model` passes to queries: one row for each prompt, with its image and its edits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from lockin_kit.errors import LockinError
from lockin_kit.screenshots import screenshot_of
from lockin_measure.chat import CURRENT, Chat, Message, Shot, shots
from lockin_measure.model.edits import Block, Edit, Intervention
from lockin_measure.model.prompts import Query

IMAGE_KEYS = ("image", "path", "url", "image_url")  # under which a part of a message may hold its image
MARKER = re.compile(r"[<\[].+[>\]]")
ROLES = ("system", "user", "assistant")


def _is_a_conversation(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _listed(value: Any) -> list[Any]:
    is_several = isinstance(value, list | tuple) and not _is_a_conversation(value)
    is_a_column = hasattr(value, "tolist") and getattr(value, "ndim", 0) == 1  # of NumPy or pandas
    return list(value) if is_several or is_a_column else [value]


def rows_of(**arguments: Any) -> list[dict[str, Any]]:
    """Each argument is one value for all rows, or a list with one for each."""
    listed = {name: _listed(value) for name, value in arguments.items()}
    lengths = {len(values) for values in listed.values()} - {1}
    if len(lengths) > 1 or 0 in lengths:
        counts = ", ".join(f"{len(values)} for `{name}`" for name, values in listed.items() if len(values) != 1)
        raise LockinError(f"Give one value for all prompts, or a list with one for each. There are {counts}.")
    count = max(lengths, default=1)
    return [{name: values[row % len(values)] for name, values in listed.items()} for row in range(count)]


def sides_of(row: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """A row's image and prompt, and those that it is patched toward, if it has any."""
    sides = [(row["image"], row["prompts"])]
    if row.get("toward") is not None or row.get("toward_image") is not None:
        image = row["image"] if row["toward_image"] is None else row["toward_image"]
        sides.append((image, row["prompts"] if row["toward"] is None else row["toward"]))
    return sides


def layers_of(layers: Sequence[int] | int, depth: int) -> list[int]:
    """A negative one counts from the end."""
    listed = [layers] if isinstance(layers, int) else [int(layer) for layer in layers]
    if not all(-depth <= layer < depth for layer in listed):
        raise LockinError(f"This model's layers are 0 to {depth - 1}, not {listed}.")
    return [layer % depth for layer in listed]


def heads_of(heads: Sequence[tuple[int, int]], depth: int) -> list[tuple[int, int]]:
    try:
        pairs = [(int(layer), int(head)) for layer, head in heads]
    except (TypeError, ValueError):
        pairs = []
    if not pairs:
        raise LockinError("Give the heads as a list of (layer, head), such as [(23, 2)].")
    return [(layers_of(layer, depth)[0], head) for layer, head in pairs]


def intervention_of(edits: Any, depth: int, width: int, has_toward: bool) -> Intervention:
    """From one row's `edits`: None, an Edit, a Block, or a list of those that act together."""
    parts = []
    for part in [] if edits is None else _listed(edits):
        if not isinstance(part, Edit | Block):
            raise LockinError(f"`edits` takes an Edit, a Block, or a list of them; not {part!r}.")
        parts.append(own := replace(part, layers=tuple(layers_of(part.layers, depth))))
        if isinstance(own, Block):
            own.check(depth)
        elif own.needs_toward and not has_toward:
            raise LockinError("An edit with no `vector` and no `reference` is a patch, and needs the prompts `toward`.")
        else:
            own.check(depth, width, has_toward)
    return tuple(parts)


def needs_tracing(parts: Intervention) -> bool:
    return any(isinstance(part, Block) or part.span is not None or part.head is not None for part in parts)


class Images:
    """The images of one call, under names for its queries. A file is opened only when its batch comes."""

    def __init__(self) -> None:
        self._sources: dict[str, Any] = {}

    def name(self, source: Any) -> str:
        name = f"given as {source}" if isinstance(source, str | Path) else f"object {id(source)}"
        self._sources[name] = source
        return name

    def open(self, name: str) -> Image.Image:
        return screenshot_of(self._sources[name])

    def _part(self, part: Any) -> str | Shot:
        if isinstance(part, str):
            return part
        kind = part.get("type") if isinstance(part, Mapping) else None
        if kind == "text" and isinstance(part.get("text"), str):
            return str(part["text"])
        if kind not in ("image", "image_url"):
            raise LockinError(f"A part of a message is a text or an image, not {kind or part!r}.")
        source = next((part[key] for key in IMAGE_KEYS if part.get(key) is not None), None)
        source = source.get("url") if isinstance(source, Mapping) else source
        return CURRENT if source is None else Shot(self.name(source))

    def _chat(self, prompt: Any) -> Chat:
        if isinstance(prompt, str):
            return (Message("user", (prompt,)),)
        if not _is_a_conversation(prompt):
            raise LockinError(f"A prompt is a text or a list of chat messages, not {type(prompt).__name__}.")
        chat = []
        for message in prompt:
            if not (isinstance(message, Mapping) and message.get("role") in ROLES and "content" in message):
                raise LockinError(f"A message has a `content`, and a `role` that is one of {', '.join(ROLES)}.")
            content = message["content"]
            parts = content if isinstance(content, list | tuple) else [content]
            chat.append(Message(message["role"], tuple(map(self._part, parts))))
        return tuple(chat)

    def query(self, image: Any, prompt: Any, prefill: str) -> Query:
        """A last message of the assistant is the start of its answer. The image goes first in the user's last turn,
        unless a message has a place for it."""
        chat = self._chat(prompt)
        if chat[-1].role == "assistant":
            if prefill or shots(chat[-1:]):
                raise LockinError("The start of the answer is one text: the last message, or else `prefill`.")
            chat, prefill = chat[:-1], "".join(map(str, chat[-1].parts))
        if not (chat and chat[-1].role == "user" and isinstance(prefill, str)):
            raise LockinError("A prompt ends with the user's turn, and perhaps a text that starts the answer.")
        has_a_place = CURRENT in shots(chat)
        if has_a_place and image is None:
            raise LockinError("A message has a place for an image, and `image` is None.")
        if image is not None and not has_a_place:
            chat = (*chat[:-1], Message("user", (CURRENT, *chat[-1].parts)))
        name = "" if image is None else self.name(image)
        commands = (prefill,) if MARKER.search(prefill) else ()  # the model's own words may hold its own markers
        return Query(chat=chat, prefill=prefill, commands=commands, image=name, as_written=True)
