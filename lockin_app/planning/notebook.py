"""What a command knows of a notebook beyond its cells.

A user's notebook needs none of it, and measures in its own cells. Ours also list their jobs beforehand, so that one
pass over the screenshots serves them all, shards can share the work, and `lockin check` can tell its cost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lockin_measure.jobs.job import Job
from lockin_measure.params import Params
from lockin_measure.storage.tables import Tables
from lockin_utils.study.run import Run

Jobs = list[Job]


class States(NamedTuple):
    """The first pass over the screenshots. It comes before the gate, so listing it must not ask the gate."""

    needed: Jobs
    if_cheap: Jobs  # for later fits. They are measured now where their screenshot is encoded anyway


class Edits(NamedTuple):
    edits: Jobs
    for_fits: Jobs  # the states that the missing edits need, which are measured before any edit


@dataclass(frozen=True, kw_only=True)
class Notebook:
    name: str
    is_default: Callable[[Run], bool] = lambda run: True  # whether it runs when the params list no `notebooks`
    why_not: Callable[[Run], str] = lambda run: ""  # what keeps it from running on this study
    inputs: tuple[str, ...] = ()  # tables that another command measures. It runs whenever the study has the first
    files: tuple[str, ...] = ()  # that it writes, beside tables and figures

    states: Callable[[Run], States] = lambda run: States([], [])
    edits: Callable[[Run], Edits] = lambda run: Edits([], [])
    traces: Callable[[Run], Jobs] = lambda run: []
    worked_example: Callable[[Run], None] = lambda run: None  # measures what a cell will, while the model is loaded
    measures_in_its_cells: bool = True  # beyond all of those
    guessed_passes: Callable[[Run], list[Jobs]] = lambda run: []  # its traces and what its cells measure, for the cost

    finish: Callable[[Path, Path], None] = lambda draft, folder: None  # before the draft replaces the study
    finding: Callable[[Tables, Params], str] = lambda tables, params: ""  # for the top of the report
