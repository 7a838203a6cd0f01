"""Measure, locate and undo visual lock-in. docs/api.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lockin_app.extras.guard.fitted import load_guard
    from lockin_kit.clicks import read_click
    from lockin_kit.errors import LockinError
    from lockin_kit.messages import recheck_messages
    from lockin_kit.places import recheck
    from lockin_kit.tracker import Tracker
    from lockin_measure.directions import load_directions, remove_directions
    from lockin_measure.model import Block, Edit, Model
    from lockin_measure.tasks import Task
    from lockin_utils.analysis.stats import contrast, estimate
    from lockin_utils.inspector import Inspector
    from lockin_utils.plots import figure_of
    from lockin_utils.study.attention import attention
    from lockin_utils.study.lens import lens
    from lockin_utils.study.open_run import open_run
    from lockin_utils.study.tracing import span_states, spans, trace

__all__ = [
    "Block",
    "Edit",
    "Inspector",
    "LockinError",
    "Model",
    "Task",
    "Tracker",
    "attention",
    "contrast",
    "estimate",
    "figure_of",
    "lens",
    "load_directions",
    "load_guard",
    "open_run",
    "read_click",
    "recheck",
    "recheck_messages",
    "remove_directions",
    "span_states",
    "spans",
    "trace",
]
_HOMES = {
    "Block": "lockin_measure.model",
    "Edit": "lockin_measure.model",
    "Inspector": "lockin_utils.inspector",
    "LockinError": "lockin_kit.errors",
    "Model": "lockin_measure.model",
    "Task": "lockin_measure.tasks",
    "Tracker": "lockin_kit.tracker",
    "attention": "lockin_utils.study.attention",
    "contrast": "lockin_utils.analysis.stats",
    "estimate": "lockin_utils.analysis.stats",
    "figure_of": "lockin_utils.plots",
    "lens": "lockin_utils.study.lens",
    "load_directions": "lockin_measure.directions",
    "load_guard": "lockin_app.extras.guard.fitted",
    "open_run": "lockin_utils.study.open_run",
    "read_click": "lockin_kit.clicks",
    "recheck": "lockin_kit.places",
    "recheck_messages": "lockin_kit.messages",
    "remove_directions": "lockin_measure.directions",
    "span_states": "lockin_utils.study.tracing",
    "spans": "lockin_utils.study.tracing",
    "trace": "lockin_utils.study.tracing",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line does not wait for SciPy and ipywidgets."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
