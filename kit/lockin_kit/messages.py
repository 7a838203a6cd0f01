"""Replace the outdated numbers in an agent's chat messages, where they stand."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from lockin_kit.actions import Reader, actions_in
from lockin_kit.clicks import agent_of
from lockin_kit.conversations import Conversation, Turn, conversation_of, with_marks
from lockin_kit.corrections import Correction, corrected, correction, replacements_in, unsaid
from lockin_kit.errors import LockinError
from lockin_kit.formats import require_readable
from lockin_kit.layouts import Message, calls_of, is_result, is_signed, parts_of, role_of, user_message
from lockin_kit.marks import Forms
from lockin_kit.refusals import require_a_check, require_a_history
from lockin_kit.replay import NO_LATER_SCREEN, Check, check_actions
from lockin_kit.replies import UPSET, acting_part, has_typing
from lockin_kit.reports import Rechecked, Report
from lockin_kit.texts import words_of
from lockin_kit.tracker import Tracker


def _is_unsure(check: Check) -> bool:
    if check.found:
        return check.found.status == "unsure"
    return check.action.numbers is not None and check.problem != NO_LATER_SCREEN


def _is_plain(turn: Turn, messages: Sequence[Message]) -> bool:
    """Whether the reply is only words, which nothing answers as a call, and which neither type nor scroll."""
    index, *others = turn.indexes
    reply = messages[index]
    is_only_words = not (others or calls_of(reply)) and all(part.get("text") for part in parts_of(reply))
    is_answered = any(map(is_result, messages[index + 1 : index + 2]))
    does_more = has_typing(turn.reply) or UPSET.search(acting_part(turn.reply))
    return is_only_words and not is_answered and not does_more


def _request_of(reply: int, messages: Sequence[Message]) -> range:
    """The user's messages just before it. Those of the last reply stay, since they hold the current screenshot."""
    first = reply
    while first > 0 and role_of(messages[first - 1]) == "user" and not is_result(messages[first - 1]):
        first -= 1
    return range(first, reply) if reply < len(messages) - 1 else range(0)


def _dropped(turns: Sequence[Turn], messages: Sequence[Message], keep_task: bool) -> set[int]:
    replies = [turn.indexes[0] for turn in turns if _is_plain(turn, messages)]
    requests = [] if keep_task else [index for reply in replies for index in _request_of(reply, messages)]
    return {*replies, *requests}


def _appended(corrections: Sequence[Correction], checks: Sequence[Check], messages: Sequence[Message]) -> list[Message]:
    """One message with those that have not been given yet. None may follow a call that still waits for its result."""
    if not checks or role_of(messages[-1]) == "assistant":
        return []
    new = unsaid(corrections, checks, [words_of(message) for message in messages if role_of(message) == "user"])
    return [user_message("\n".join(map(str, new)), messages)] if new else []


def _checked(conversation: Conversation, reader: Reader, tracker: Tracker | None) -> list[Check]:
    actions = [actions_in(turn.texts, reader) for turn in conversation.turns]
    if not any(actions) and not any(text.action for turn in conversation.turns for text in turn.texts):
        require_a_history(conversation, reader)
    require_readable(conversation.turns, [action for own in actions for action in own], reader)
    checks = check_actions(conversation, actions, reader, tracker or Tracker())
    require_a_check(conversation, checks, has_a_tracker=tracker is not None)
    if tracker and tracker.sight:
        tracker.sight.keep()
    return checks


def _mended(
    messages: Sequence[Any], checks: Sequence[Check], reader: Reader, is_unwanted: Callable[[Check], bool]
) -> tuple[list[Any], list[Correction], list[Turn]]:
    """The messages with their new numbers, the corrections as sentences, and the turns that have no action to keep."""
    mended, corrections, unwanted = list(messages), [], []
    for indexes, group in groupby(checks, lambda check: check.turn.indexes):
        own = list(group)
        replacements = replacements_in(own, reader)
        if replacements:
            turn = slice(indexes[0], indexes[-1] + 1)
            mended[turn] = corrected(messages[turn], replacements)
        outdated = [check for check in own if check.numbers or check.is_taken_away or is_unwanted(check)]
        corrections += [correction(check, replacements) for check in outdated]
        if all(map(is_unwanted, own)):
            unwanted.append(own[0].turn)
    return mended, list(dict.fromkeys(corrections)), unwanted


def recheck_messages(
    messages: Sequence[Any],
    agent: Any,
    *,
    tracker: Tracker | None = None,
    screenshots: Sequence[Any] = (),
    marks: Sequence[Any] | None = None,
    processor: Any = None,
    append: bool = False,
    gone: str = "keep",
    unsure: str = "keep",
    keep_task: bool = True,
) -> Rechecked:
    """The messages, with new numbers in each earlier action whose control has moved. The list has a `report`.

    No message is dropped, added, joined or moved, and what you pass is not changed. A history with a signed thought
    comes back as it is. `agent` and `processor` are as for `read_click`.

    `tracker` is this conversation's: it remembers screenshots that are pruned later, and spares reading them again.
    `screenshots` are for messages that do not hold theirs.

    For an agent that answers with a numbered mark, `marks` has those of the screen that each reply answered, and then
    those of the current one. `agent` is then the form of a reply, such as `Click [{number}]`.

    With `append`, no message changes, and one is added that has the corrections. `gone="remove"` drops a plain reply
    whose control was taken off the page, and `unsure="remove"` one whose control cannot be told. The user's request
    goes with it only if `keep_task` is false.
    """
    for name, choice in (("gone", gone), ("unsure", unsure)):
        if choice not in ("remove", "keep"):
            raise LockinError(f"`{name}` must be 'remove' or 'keep', not {choice!r}.")
    if not isinstance(tracker, Tracker | None):
        raise LockinError(f"`tracker` must be a `Tracker()`, not {tracker!r}.")
    try:
        conversation = conversation_of(messages, screenshots)
        signed = any(is_signed(own) for own in conversation.messages if role_of(own) in ("assistant", ""))
    except RecursionError:
        raise LockinError("These messages are nested too deeply to be a chat.") from None
    reader = agent_of(agent, processor) if marks is None else Forms(agent)
    if marks is not None:
        conversation = with_marks(conversation, marks)
    checks = _checked(conversation, reader, tracker)

    def is_unwanted(check: Check) -> bool:
        return (gone == "remove" and check.is_taken_away) or (unsure == "remove" and _is_unsure(check))

    mended, corrections, unwanted = _mended(messages, checks, reader, is_unwanted)
    may_change = not (append or signed)
    dropped = _dropped(unwanted, conversation.messages, keep_task) if may_change else set()
    kept = {index: own for index, own in enumerate(mended if may_change else messages) if index not in dropped}
    appended = _appended(corrections, checks, conversation.messages) if append else []
    result = Rechecked([*kept.values(), *appended])
    result.report = Report.of(
        checks,
        corrections="\n".join(map(str, corrections)),
        replies=len(conversation.turns),
        signed=signed,
        rewritten=sum(own is not messages[index] for index, own in kept.items()),
        dropped=len(dropped),
        appended=len(appended),
    )
    return result
