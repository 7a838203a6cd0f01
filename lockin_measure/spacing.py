"""Whether a space stands between the start of a reply and its answer, and how a reply ends."""

import unicodedata
from typing import Literal

import regex

# Studies up to release 0.3 went by a character's width, which is wrong for Korean and Thai. A stored one still does.
Spacing = Literal["by_script", "by_width"]
BY_SCRIPT: Spacing = "by_script"
BY_WIDTH: Spacing = "by_width"
# With their punctuation, which is in the blocks from U+3000 and from U+FF00.
CHINESE_OR_JAPANESE = regex.compile(r"[\p{Han}\u3000-\u30ff\uff00-\uff9f]")
OTHER_UNSPACED = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
# An opening bracket, a marker such as <|begin_of_box|>, or a quote or emphasis that opens.
OPEN_END = regex.compile(r"""(?:[(\[{<“‘«]|<[^<>\s]+>|(?:^|[\s(\[{:=])["'`*]+)\Z""")


def is_wide(character: str) -> bool:
    return bool(character) and unicodedata.east_asian_width(character) in "WF"


def may_touch_a_word(character: str) -> bool:
    """Whether a word may begin or end with it and have no space beside it. Korean joins its particles so."""
    return is_wide(character) or bool(OTHER_UNSPACED.match(character))


def is_open(prefill: str, spacing: str = BY_SCRIPT) -> bool:
    """Whether the answer follows the prefill without a space. One that ends with a space keeps it."""
    text = prefill.strip()
    if spacing == BY_WIDTH:
        return is_wide(text[-1:]) or bool(OPEN_END.search(text))
    is_unspaced = CHINESE_OR_JAPANESE.match(text[-1:]) or OTHER_UNSPACED.match(text[-1:])
    return not prefill.endswith(" ") and bool(is_unspaced or OPEN_END.search(text))


def whole_reply(prefill: str, answer: str, ending: str | None, spacing: str = BY_SCRIPT) -> str:
    """Spaced as the answer is scored. With no `ending`, it ends with its script's full stop."""
    if spacing == BY_WIDTH and ending is None:
        return f"{prefill}{answer}。" if is_wide(answer[-1]) else f"{prefill} {answer}.".strip()
    if ending is None:
        is_chinese_or_japanese = CHINESE_OR_JAPANESE.match(answer[-1]) or CHINESE_OR_JAPANESE.match(prefill[-1:])
        ending = "。" if is_chinese_or_japanese else "."
    start = prefill if spacing == BY_WIDTH else prefill.rstrip(" ")
    return f"{start}{'' if is_open(prefill, spacing) else ' '}{answer}{ending}".strip()


def spacings_differ(prefill: str, answer: str, ending: str | None) -> bool:
    by_script, by_width = (
        (is_open(prefill, spacing), whole_reply(prefill, answer, ending, spacing)) for spacing in (BY_SCRIPT, BY_WIDTH)
    )
    return by_script != by_width
