"""Which mark an earlier one's control has now, by its id or its label."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from lockin_kit.marks import Mark

ALIKE = 0.6  # difflib's usual bound for a close match: “Cart (2)” and “Cart (3)” pass, and unrelated words do not


def _with(marks: Sequence[Mark], name: str, value: str | None) -> list[Mark]:
    return [mark for mark in marks if value and getattr(mark, name) == value]


def is_named(mark: Mark, marks: Sequence[Mark]) -> bool:
    """Whether it has an id or a label that no other mark of its screen has."""
    return len(_with(marks, "id", mark.id)) == 1 or len(_with(marks, "label", mark.label)) == 1


def _is_relabelled(mark: Mark, found: Mark, then: Sequence[Mark], now: Sequence[Mark]) -> bool:
    """Whether the labels say that the id has passed to another control, as in a list that reuses its rows."""
    if not (mark.label and found.label) or mark.label == found.label:
        return False
    has_changed_hands = _with(now, "label", mark.label) or _with(then, "label", found.label)
    return bool(has_changed_hands) or SequenceMatcher(None, mark.label, found.label).ratio() < ALIKE


def namesakes(mark: Mark, then: Sequence[Mark], now: Sequence[Mark]) -> list[Mark] | None:
    """The marks among `now` that may be the control which had `mark` among `then`. None if the names do not tell.

    An id counts if one mark alone has it on each screen. Otherwise a label that was unique decides.
    """
    by_id = _with(now, "id", mark.id)
    if len(_with(then, "id", mark.id)) == 1 and any(other.id for other in now) and len(by_id) <= 1:
        if not (by_id and _is_relabelled(mark, by_id[0], then, now)):
            return by_id
        if not _with(now, "label", mark.label):
            return None
    if len(_with(then, "label", mark.label)) == 1 and any(other.label for other in now):
        return _with(now, "label", mark.label)
    return None
