"""Which mark an earlier one's control has now, by its id or its label."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from lockin_kit.marks import Mark

ALIKE = 0.6  # difflib's usual bound for a close match: “Cart (2)” and “Cart (3)” pass, and unrelated words do not


def _with(marks: Sequence[Mark], name: str, value: str | None) -> list[Mark]:
    return [mark for mark in marks if value and getattr(mark, name) == value]


def _are_alike(label: str | None, other: str) -> bool:
    return SequenceMatcher(None, label or "", other).ratio() >= ALIKE


def is_named(mark: Mark, marks: Sequence[Mark]) -> bool:
    """Whether it has an id or a label that no other mark of its screen has."""
    return len(_with(marks, "id", mark.id)) == 1 or len(_with(marks, "label", mark.label)) == 1


def _is_relabelled(mark: Mark, found: Mark, then: Sequence[Mark], now: Sequence[Mark]) -> bool:
    """Whether the labels say that the id has passed to another control, as in a list that reuses its rows."""
    if not (mark.label and found.label) or mark.label == found.label:
        return False
    has_changed_hands = _with(now, "label", mark.label) or _with(then, "label", found.label)
    is_one_of_a_series = any(other is not mark and _are_alike(other.label, found.label) for other in then)
    return bool(has_changed_hands) or is_one_of_a_series or not _are_alike(mark.label, found.label)


def _are_ids_made_anew(then: Sequence[Mark], now: Sequence[Mark]) -> bool:
    """Whether most labels have stayed and no id has, as when a framework numbers its elements at each rendering."""
    if any(_with(now, "id", mark.id) for mark in then):
        return False
    return 2 * sum(bool(_with(now, "label", mark.label)) for mark in then) > len(then)


def namesakes(mark: Mark, then: Sequence[Mark], now: Sequence[Mark]) -> list[Mark] | None:
    """The marks among `now` that may be the control which had `mark` among `then`. None if the names do not tell.

    An id counts if one mark alone has it on each screen. Otherwise a label that was unique decides.
    """
    by_id = _with(now, "id", mark.id)
    has_its_own_id = len(_with(then, "id", mark.id)) == 1 and len(by_id) <= 1
    if has_its_own_id and any(other.id for other in now) and not _are_ids_made_anew(then, now):
        if not (by_id and _is_relabelled(mark, by_id[0], then, now)):
            return by_id
        if not _with(now, "label", mark.label):
            return None
    if len(_with(then, "label", mark.label)) == 1 and any(other.label for other in now):
        return _with(now, "label", mark.label)
    return None
