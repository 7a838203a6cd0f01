"""Histories of which nothing can be checked as they are given. Each is refused with what to pass instead.

A history with nothing to check yet, such as one screenshot and a scroll, is no error. Its report says so.
"""

import re
from collections import Counter
from collections.abc import Sequence

from lockin_kit.actions import Reader
from lockin_kit.agents import Agent
from lockin_kit.conversations import Conversation
from lockin_kit.errors import LockinError
from lockin_kit.formats import has_words
from lockin_kit.layouts import is_result, role_of
from lockin_kit.replay import Check
from lockin_kit.targets import NO_SCREENSHOT, NO_SUCH_MARK, OFF_SCREEN
from lockin_kit.texts import words_of

MOST_MISSES = 2  # a model may begin with so many that hit nothing. More are taken for a wrong setting
# Words that introduce the agent's own steps in a request, and words that introduce an example of its format.
CUES = re.compile(
    r"\b(?:(?P<history>step\s*\d|previous|history|so far|earlier|progress|you have done)"
    r"|examples?\b|e\.g\.|such as|format\b|(?:this|following|in the) form\b|like(?= this| so|\W*$)"
    r"|as in\b|(?:reply|answer|respond) (?:with|as)\b)",
    re.IGNORECASE,
)
EXAMPLE_STEPS = re.compile(r"\b(examples?)\W+step\s*1.*?(?=\n\n|\Z)", re.IGNORECASE | re.DOTALL)


def _lists_actions(request: str, reader: Reader) -> bool:
    """The nearest cue before an action says what it is. With none, only a format with words of its own counts."""
    for action in reader.find(request):
        before = EXAMPLE_STEPS.sub(r"\1", request[: action.start()])
        cues = list(CUES.finditer(before))
        if cues[-1]["history"] if cues else isinstance(reader, Agent) and has_words(reader):
            return True
    return False


def _lists_steps(instructions: str, reader: Reader) -> bool:
    """A system prompt talks of a history, and shows actions. So there only a numbered step counts."""
    lines = instructions.splitlines()
    has_a_heading = any(cue["history"] and "step" not in cue[0].lower() for cue in CUES.finditer(instructions))
    steps = [line for line in lines if re.match(r"\W*step\s*\d", line, re.IGNORECASE) and reader.find(line)]
    return has_a_heading and bool(steps) and "example" not in instructions.lower()


def require_a_history(conversation: Conversation, reader: Reader) -> None:
    """Messages in which no reply acts are a first request, unless they show that the actions are elsewhere."""
    if not conversation.turns and any(map(is_result, conversation.messages)):
        raise LockinError(
            "These messages answer a call that is not among them, as with `previous_response_id`, so nothing can be "
            "checked. Pass the whole history. If the server keeps it, tell a `Tracker` each screenshot and action."
        )
    lists = {"user": _lists_actions, "system": _lists_steps}
    for message in conversation.messages:
        role = role_of(message)
        if role in lists and not is_result(message) and lists[role](words_of(message), reader):
            raise LockinError(
                f"The earlier actions stand in a {role}'s text, which is never rewritten. Pass each as an `assistant` "
                "message with its screenshot, and write the text from the result. Or ask a `Tracker` where each "
                "control is now."
            )


def require_a_check(conversation: Conversation, checks: Sequence[Check], has_a_tracker: bool) -> None:
    """A tracker that joins a conversation late cannot know its first screens, and will know the next."""
    if any(check.found for check in checks):
        return
    problems = Counter(check.problem for check in checks)
    if problems[OFF_SCREEN] > MOST_MISSES:
        raise LockinError(
            "No click lies on its screenshot, so none can be checked. Give an `agent` with the frame that yours uses, "
            "and the screenshots at the size at which it saw them."
        )
    if problems[NO_SUCH_MARK] > MOST_MISSES:
        raise LockinError(
            "No reply names a mark of its screen. Give as `marks` those of the screen that each answered."
        )
    if not problems[NO_SCREENSHOT]:
        return
    names = ", or marks with an `id` or a `label`" if conversation.marks is not None else ""
    if conversation.last is None:
        raise LockinError(f"These messages hold no screenshot, so no action can be checked. Give `screenshots`{names}.")
    if not has_a_tracker:
        raise LockinError(
            "No action can be checked, since the screenshots that they answered are no longer in the messages. Pass "
            f"the same `tracker=Tracker()` at every step, which remembers them. Or give `screenshots`{names}."
        )
