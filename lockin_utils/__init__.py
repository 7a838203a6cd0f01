"""Measure, locate and undo visual lock-in. docs/api.md describes these names, and those of `toolkit`."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lockin_utils._released import OldPaths

if TYPE_CHECKING:
    from lockin_utils.analysis.stats import contrast, estimate
    from lockin_utils.defence.messages import recheck_messages
    from lockin_utils.defence.rechecking import recheck
    from lockin_utils.errors import LockinError
    from lockin_utils.guard import load_guard
    from lockin_utils.inspector import Inspector
    from lockin_utils.model.edits import Block, Edit
    from lockin_utils.stimuli.clicks import read_click
    from lockin_utils.study.opening import open_run
    from lockin_utils.study.tracing import span_states, spans, trace

__all__ = [
    "Block",
    "Edit",
    "Inspector",
    "LockinError",
    "contrast",
    "estimate",
    "load_guard",
    "open_run",
    "read_click",
    "recheck",
    "recheck_messages",
    "span_states",
    "spans",
    "trace",
]
_HOMES = {
    "Block": "model.edits",
    "Edit": "model.edits",
    "Inspector": "inspector",
    "LockinError": "errors",
    "contrast": "analysis.stats",
    "estimate": "analysis.stats",
    "load_guard": "guard",
    "open_run": "study.opening",
    "read_click": "stimuli.clicks",
    "recheck": "defence.rechecking",
    "recheck_messages": "defence.messages",
    "span_states": "study.tracing",
    "spans": "study.tracing",
    "trace": "study.tracing",
}

sys.meta_path.append(OldPaths())


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line does not wait for SciPy and ipywidgets."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
