"""A widget for looking at single cases of finished studies."""

from lockin_utils.inspector.controls import Inspector

__all__ = ["Inspector"]
