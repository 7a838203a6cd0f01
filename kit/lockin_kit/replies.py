"""Which parts of a reply's text act, which are prose, and which the agent types.

A part is set aside by blanking it, so that a match on what is left has its place in the whole text.
"""

import re

THINKING = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)
BEFORE_THE_ACTION = re.compile(r"\A.*?(?=^[ \t*#]*Action\**:)|\A\W*Thought.*?(?=\bAction:)", re.DOTALL | re.MULTILINE)
# A string in code or in JSON. Inside another one, its quotes are escaped.
STRING = r"""(?:"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\\"[\s\S]*?\\"|\\'[\s\S]*?\\')"""
TYPED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A named argument: "text": "...", or content='...'.
        rf"""\b(?:\w*text|content|value|query|url|answer|message)\\?["']?\s*[:=]\s*(?P<typed>{STRING})""",
        # The last string of a call that types: write("..."), or fill("12", "...").
        r"\b(?:write|typewrite|type|type_text|fill|input|input_text|send_keys|copy|final_answer)\("
        rf"(?:\s*(?:{STRING}|\w+)\s*,)?\s*(?P<typed>{STRING})",
        # The rest of the line, as WebVoyager and WebArena write it: Type [3]; ..., or ANSWER; ...
        r"(?:\b(?:type|input|fill) +\[?[a-z]*\d+\]?(?=[;:, ])|\banswer;|\bstop(?= \[))(?P<typed>[^\n]*)",
    )
]
QUOTED = re.compile(r'"[^"\n]*"|“[^”\n]*”')
CODE = re.compile(r"\w\([^()]*\)|\{[^{}]*\}")  # a call's arguments, or an object
# An action after which the screen is no longer the one that the agent saw, as a call or as a field of an object.
_UPSETTING = (
    r"\w*(?:scroll|swipe|drag|navigate|hotkey|keydown|keypress|key_comb|_tab\b)\w*"
    r"|key|press|press_\w+|goto|go_\w+|back|open|open_\w+|system_button"
)
UPSET = re.compile(
    rf"""\b(?:{_UPSETTING})\(|["'](?:action|action_type|name|tool|type)["']\s*:\s*["'](?:{_UPSETTING})["']"""
    r"|^\W*(?:action:\s*)?(?:scroll|swipe)\b",
    re.IGNORECASE | re.MULTILINE,
)


def _blanked(text: str, pattern: re.Pattern[str], group: int | str = 0) -> str:
    for found in pattern.finditer(text):
        start, end = found.span(group)
        text = text[:start] + " " * (end - start) + text[end:]
    return text


def without_typing(text: str) -> str:
    """What the agent types or answers is the user's data, whatever it looks like."""
    for pattern in TYPED:
        text = _blanked(text, pattern, "typed")
    return text.replace("\\n", " \n")  # in code that is held in a string, this ends a line


def has_typing(text: str) -> bool:
    return any(pattern.search(text) for pattern in TYPED)


def acting_part(text: str) -> str:
    """Without its thoughts, and without what it types."""
    return without_typing(_blanked(_blanked(text, THINKING), BEFORE_THE_ACTION))


def prose_part(text: str) -> str:
    """Without code, quotations and what it types."""
    return _blanked(_blanked(without_typing(text), CODE), QUOTED)
