"""A widget for looking at single cases of finished studies."""

from .controls import Inspector

__all__ = ["Inspector"]
