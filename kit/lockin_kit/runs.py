"""What a log holds: the runs of an agent, and a count of all that had to be skipped."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lockin_kit.conversations import Turn

RUN_NAMES = ("run", "run_id", "episode", "task_id", "session_id", "conversation_id")  # keys that say whose an entry is


@dataclass(frozen=True)
class Run:
    file: Path
    turns: list[Turn]
    agent: str | None = None  # the built-in format, where the layout tells it


@dataclass
class Log:
    runs: list[Run] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by what they are, as in "lines that are not JSON"
    first_problem: str = ""

    def skip(self, what: str, problem: str) -> None:
        self.skipped[what] += 1
        self.first_problem = self.first_problem or problem


def run_name(entry: dict[str, Any]) -> tuple[str, ...]:
    return tuple(str(entry[key]) for key in RUN_NAMES if entry.get(key) is not None)


def by_run(entries: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for entry in entries:
        groups.setdefault(run_name(entry), []).append(entry)
    return list(groups.values())
