"""What `recheck_messages` found, and what it did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lockin_kit.replay import Check


@dataclass(frozen=True)
class Report:
    """The counts are of actions, except the last three, which are of messages."""

    same: int
    moved: int
    gone: int
    unsure: int
    reasons: dict[str, int]  # why some could not be checked, and how many
    corrections: str  # a line for each outdated action, whether or not the messages were changed
    replies: int
    signed: bool  # a thought is signed, so no message could be changed
    rewritten: int
    dropped: int
    appended: int

    @classmethod
    def of(cls, checks: Sequence[Check], **others: Any) -> "Report":
        statuses = Counter(check.found.status for check in checks if check.found)
        reasons = Counter(check.problem for check in checks if not check.found)
        return cls(statuses["same"], statuses["moved"], statuses["gone"], statuses["unsure"], dict(reasons), **others)

    @property
    def checked(self) -> int:
        return self.same + self.moved + self.gone + self.unsure

    @property
    def unchecked(self) -> int:
        return sum(self.reasons.values())

    def __str__(self) -> str:
        if not self.checked + self.unchecked:
            return f"Replies: {self.replies}. None has an action in this agent's format, so nothing was checked."
        statuses = f"same: {self.same}, moved: {self.moved}, gone: {self.gone}, unsure: {self.unsure}"
        sentences = [f"Actions checked: {self.checked} ({statuses})."]
        sentences += [f"Not checked, as {reason}: {count}." for reason, count in self.reasons.items()]
        sentences.append(f"Messages rewritten: {self.rewritten}, dropped: {self.dropped}, appended: {self.appended}.")
        if self.signed:
            sentences.append("A thought is signed, so no message may change.")
        return " ".join(sentences)


class Rechecked(list[Any]):
    """A list of messages, with a `report`."""

    report: Report
