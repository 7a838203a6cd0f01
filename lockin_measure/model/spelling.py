"""Tokens as text. One token may be only some of a character's bytes, which a tokenizer shows as �."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")  # as SentencePiece writes a byte
# A byte-level vocabulary writes a printable byte as itself, and the others as the characters from 256 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + rank): byte for rank, byte in enumerate(_OTHERS)}


def _bytes_of(tokenizer: Any, token: int) -> bytes:
    text: str = tokenizer.decode([token])
    if UNKNOWN not in text:
        return text.encode()
    name = tokenizer.convert_ids_to_tokens(token)
    if byte := BYTE_TOKEN.fullmatch(name):
        return bytes.fromhex(byte[1])
    return bytes(map(BYTE_OF.__getitem__, name)) if set(name) <= BYTE_OF.keys() else text.encode()


def spell(tokenizer: Any, tokens: Sequence[int]) -> list[str]:
    """Each one's text by itself, with its spaces. A part of a character is shown as its bytes, such as \\xec."""
    return [_bytes_of(tokenizer, token).decode(errors="backslashreplace") for token in tokens]


def _continues(data: bytes, index: int) -> bool:
    """Whether this byte is inside a character of UTF-8, and not its first."""
    return index < len(data) and 0x80 <= data[index] < 0xC0


def spell_in_order(tokenizer: Any, tokens: Sequence[int]) -> list[str]:
    """For the tokens of a text. Each shows the whole characters that it has a part of, with … where it is cut."""
    pieces = [_bytes_of(tokenizer, token) for token in tokens]
    data, texts = b"".join(pieces), []
    for start, end in itertools.pairwise(itertools.accumulate(map(len, pieces), initial=0)):
        first, last = start, end
        while first > 0 and _continues(data, first):
            first -= 1
        while _continues(data, last):
            last += 1
        text = data[first:last].decode(errors="backslashreplace")
        texts.append(f"{'…' if first < start else ''}{text}{'…' if last > end else ''}")
    return texts
