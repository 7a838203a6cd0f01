"""Measure, locate and undo visual lock-in. These names are the public API; docs/api.md describes them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .edits import Edit
    from .errors import LockinError
    from .guard import load_guard
    from .inspector import Inspector
    from .run import open_run
    from .stats import contrast, estimate

__all__ = ["Edit", "Inspector", "LockinError", "contrast", "estimate", "load_guard", "open_run"]
_HOMES = dict(zip(__all__, ("edits", "inspector", "errors", "stats", "stats", "guard", "run"), strict=True))


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line does not wait for SciPy and ipywidgets."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
