"""Find and mend outdated clicks in a GUI agent's history. It needs no model; README.md is its manual."""

from lockin_kit.clicks import read_click
from lockin_kit.errors import LockinError
from lockin_kit.messages import recheck_messages
from lockin_kit.places import recheck
from lockin_kit.tracker import Tracker

__all__ = ["LockinError", "Tracker", "read_click", "recheck", "recheck_messages"]
