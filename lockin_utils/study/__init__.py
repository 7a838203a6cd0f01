"""What to measure, and measuring it."""

from typing import Any

from lockin_utils._released import look_up


def __getattr__(name: str) -> Any:
    """In release 0.1, `lockin_utils.study` was a module, with these functions."""
    if name not in ("follows_up", "require_follow_ups", "next_phase", "shard_of", "measure"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return look_up(name, ["study.phases", "study.plan"])
