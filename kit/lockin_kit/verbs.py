"""What the name of a tool, or of its action, says that it does. Only whole words count: `remove` is no `move`."""

import re

_PASSIVE = {"zoom", "crop", "view", "screenshot", "cursor_position", "read_page", "get_page_text", "find"}
_SHOWING_ELSE = {"zoom", "crop", "view", "read", "file", "image", "picture", "plot", "chart", "download", "attachment"}
_SCREEN = {"screen", "screenshot", "page"}
_CLICKING = {"click", "tap", "touch"}
_MOVING = {"mouse_move", "move_mouse", "move", "move_to"}
_POINTING = {"computer", "point", "locate", "press", "select", "type", "input"}  # with a place, these click there
_NO_CLICK = {"scroll", "drag", "swipe", "zoom", "hover", "down", "up"}
_STEADY = {"type", "input", "hover", "wait"}


def _words(name: str) -> list[str]:
    """Of `left_click` or `leftClick`. A command line is no name, and has none."""
    return [] if " " in name.strip() else [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


def _has(name: str, verbs: set[str]) -> bool:
    return not verbs.isdisjoint(_words(name))


def moves_the_pointer(name: str) -> bool:
    return "_".join(_words(name)) in _MOVING


def holds_a_button(name: str) -> bool:
    """As a drag begins that is made of several calls."""
    return {"mouse", "down"} <= set(_words(name))


def is_no_click(name: str) -> bool:
    """It has a place, as a scroll or a drag does."""
    return _has(name, _NO_CLICK)


def may_click(name: str) -> bool:
    """Whether a bare place among its arguments is one on the screen. Another tool's is data."""
    return not is_no_click(name) and (_has(name, _CLICKING | _POINTING) or moves_the_pointer(name))


def shows_something_else(name: str) -> bool:
    """Whether an image that it returns is not the screen."""
    return _has(name, {"zoom", "crop"}) or (_has(name, _SHOWING_ELSE) and not _has(name, _SCREEN | _CLICKING))


def is_passive(name: str) -> bool:
    """Whether it only looks."""
    return name in _PASSIVE


def is_steady(name: str) -> bool:
    """Whether a click that follows it in one reply may still be of the screen that the agent saw."""
    return is_passive(name) or moves_the_pointer(name) or _has(name, _CLICKING | _STEADY | {"screenshot"})
