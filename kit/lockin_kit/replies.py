"""Which parts of a reply's text act, which are prose, and which the agent types.

A part is set aside by blanking it, so that a match on what is left has its place in the whole text.
"""

import re

THINKING = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)
BEFORE_THE_ACTION = re.compile(r"\A.*?(?=^[ \t*#]*Action\**:)|\A\W*Thought.*?(?=\bAction:)", re.DOTALL | re.MULTILINE)
# A string in code or in JSON. Inside another one, its quotes are escaped.
STRING = r"""(?:"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\\"[\s\S]*?\\"|\\'[\s\S]*?\\')"""
# One, perhaps with Python's prefix, or a list of them.
STRINGS = rf"(?:[rf]{{0,2}}{STRING}|\[\s*(?>{STRING})(?:\s*,\s*{STRING})*+\s*\])"
_DATA = r"\w*text|content|values?|keys|options?|query|url|answer|message"  # names of arguments
_TYPING = r"write|typewrite|type\w*|fill|input\w*|send_\w+|select_option|copy|final_answer"  # names of calls
_TYPING_LINE = r"(?:\A|(?<=\n)|\bAction:)[ \t]*(?:type|input|write|answer|finish)"
_BARE_TEXT = r"""[ \t]+(?:["'“]|\d+[ \t]?(?:\n|\Z))"""
TYPED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # UI-TARS does not escape an apostrophe.
        r"\bcontent=(?P<typed>'.*?')\s*\)",
        # A named argument: "text": "...", or content='...'.
        rf"""\b(?:{_DATA})\\?["']?\s*[:=]\s*(?P<typed>{STRINGS})""",
        # An `input` may be code, unless the action types.
        rf"""["'](?:{_TYPING})["'],[^\n]*?["']input["']\s*:\s*(?P<typed>{STRINGS})""",
        # A string that code keeps for later.
        rf"(?m)^[ \t]*\w+ = (?P<typed>{STRINGS})",
        # The last string of a call that types: write("..."), or fill("12", "...").
        rf"\b(?:{_TYPING})\((?:\s*(?:{STRING}|\w+)\s*,)?\s*(?P<typed>{STRINGS})",
        # The rest of the line, as WebVoyager and WebArena write it: Type [3]; ..., or ANSWER; ...
        r"(?:\b(?:type|input|fill|select) +\[?[a-z]*\d+\]?(?=[;:, ]+\S)"
        r"|\banswer;|\b(?:stop|finish)(?= \[))(?P<typed>[^\n]*)",
        # The same with no mark before the text: Type: ..., Type '...', Type 3, or ANSWER: and more than a number.
        rf"{_TYPING_LINE}(?=:(?![^\n]*(?:click|tap))[^\n]*[a-z]{{2}}|{_BARE_TEXT})(?P<typed>[^\n]*)",
    )
]
QUOTED = re.compile(r'"[^"\n]*"|“[^”\n]*”')
CODE = re.compile(r"(?m)\w\([^()]*\)|\{[^{}]*\}|^[ \t]*\w\w+ = .*")  # a call's arguments, an object or an assignment
# An action after which the screen is no longer the one that the agent saw, as a call or as a field of an object.
_UPSETTING = (
    r"\w*(?:scroll|swipe|drag|navigate|hotkey|keydown|keypress|key_comb|mouse_?down|select_text|_tab\b)\w*"
    r"|key|press|press_\w+|goto|go_\w+|back|open|open_\w+|system_button"
)
UPSET = re.compile(
    rf"""\b(?:{_UPSETTING})\(|["'](?:action|action_type|name|tool|type)["']\s*:\s*["'](?:{_UPSETTING})["']"""
    r"|^\W*(?:action:\s*)?(?:scroll|swipe|drag)\b",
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


def without_thoughts(text: str) -> str:
    return _blanked(_blanked(text, THINKING), BEFORE_THE_ACTION)


def acting_part(text: str) -> str:
    return without_typing(without_thoughts(text))


def prose_part(text: str) -> str:
    """Without code, quotations and what it types."""
    return _blanked(_blanked(without_typing(text), CODE), QUOTED)
