"""From items to trials: which note each item gets under each condition, and the text of its prompt."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.params import NOTE_FIELDS, STRONGEST, WORDINGS, Params, check_template
from lockin_measure.stimuli import prompts
from lockin_measure.stimuli.annotations import CORNERS
from lockin_measure.stimuli.cohorts import WORDINGS_PER_FORCE
from lockin_measure.stimuli.datasets import giveaway
from lockin_measure.stimuli.prompts import Row, answer_of, ask, names_of
from lockin_measure.storage.tables import rows_of
from lockin_measure.tasks import TASKS, Task

LONGEST_NOTE = 20_000


def has_own_language(params: Params) -> bool:
    """Whether no built-in words may be used. That takes a task record: a stored study without one opens as it was."""
    return isinstance(params.task, Task) and not params.is_english


def forces(params: Params) -> list[int]:
    """A study in another language has only those that it words."""
    if params.has_history:
        return list(prompts.ABOUT_THE_TARGET)
    return sorted(params.prompts.wordings if has_own_language(params) else WORDINGS["forces"])


def frames(params: Params, force: int = STRONGEST) -> list[str]:
    if force in params.prompts.wordings:
        return list(params.prompts.wordings[force])
    built_in = list(WORDINGS["forces"][force])
    if params.task_record.about == "state":
        for of_a_place, of_a_state in WORDINGS["for_states"].items():
            built_in = [frame.replace(of_a_place, of_a_state) for frame in built_in]
    return built_in


def filler_of(params: Params, turn: int) -> str:
    """What the reference note says in place of a place, in the scene whose turn it is. Each meets every wording."""
    fillers = params.prompts.fillers
    lap = turn // math.lcm(len(fillers), WORDINGS_PER_FORCE)
    return fillers[(turn + lap) % len(fillers)]


def filled(wordings: Sequence[str], condition: str) -> list[str]:
    """Note templates from frames: {place} becomes the outdated place, the true one, or no place at all."""
    place = {"stale": "{outdated}", "valid": "{correct}", "irrelevant": "{nowhere}"}[condition]
    return [frame.replace("{place}", place) for frame in wordings]


def _trial(params: Params, item: Row, note: str, about: str) -> dict[str, Any]:
    true, old = (answer_of(params, item, is_outdated) for is_outdated in (False, True))
    places = {"correct": true.in_a_note, "outdated": old.in_a_note, "nowhere": filler_of(params, item["turn"])}
    note = note.format(**names_of(params, item[about]), **places)
    chat = {"chat": prompts.conversation(params, item, [], note)} if params.agent else {}
    return {"note": note, **ask(params, item), **chat, "correct": true.option, "outdated": old.option}


def with_notes(
    params: Params,
    items: pd.DataFrame,
    condition: str,
    notes: Sequence[str],
    force: float = np.nan,
    about: str = "target",
) -> pd.DataFrame:
    """One trial per item. A scene takes one of `notes`, in turn, so each is spread evenly over the answers."""
    if (longest := max(map(len, notes))) > LONGEST_NOTE:
        raise LockinError(f"A note for `{condition}` has {longest:,} characters, and the limit is {LONGEST_NOTE:,}.")
    try:
        notes = [check_template(note, NOTE_FIELDS) for note in notes]
    except ValueError as error:
        raise LockinError(f"The note for `{condition}` cannot be filled in: {error}.") from None
    rows = []
    for item in rows_of(items):
        wording = item["turn"] % len(notes)
        trial = _trial(params, item, notes[wording], about)
        rows.append({"condition": condition, "force": force, "wording": wording, **trial})
    columns = ["condition", "force", "wording", "note", "question", "prefill", "options", "correct", "outdated"]
    shared = items.filter(["item", "scene", "cohort", "fold", "task", "image", "target", "places"])
    return shared.reset_index(drop=True).join(pd.DataFrame(rows, columns=None if rows else columns))


def with_written_notes(params: Params, items: pd.DataFrame, condition: str, notes: Sequence[str]) -> pd.DataFrame:
    """One trial per item, each with its own note, letter for letter."""
    return with_notes(params, items, condition, [""]).assign(note=list(notes))


def _with_histories(
    params: Params, items: pd.DataFrame, condition: str, force: int = STRONGEST, about: str = "target"
) -> pd.DataFrame:
    """Their `note` is the history in words. The column `about` names the control that its steps give a place for."""
    trials = with_notes(params, items, condition, [""], force if condition == "stale" else np.nan)
    notes, chats = [], []
    for item in items.to_dict("records"):
        steps = prompts.steps_of(params, {**item, "target": item[about]}, condition, force)
        notes.append("\n".join(prompts.as_lines(params, steps)))
        chats.append(prompts.conversation(params, item, steps))
    return trials.assign(note=notes, chat=pd.Series(chats, dtype=object))


def _in_notes(params: Params, items: pd.DataFrame, condition: str, force: int = STRONGEST) -> pd.DataFrame:
    notes = filled(frames(params, force), condition)
    return with_notes(params, items, condition, notes, force if condition == "stale" else np.nan)


def framed(params: Params, items: pd.DataFrame, condition: str, force: int = STRONGEST) -> pd.DataFrame:
    """Trials under `irrelevant`, `valid` or `stale`, in the run's own wordings or as a history."""
    return (_with_histories if params.has_history else _in_notes)(params, items, condition, force)


def about_halves(params: Params, items: pd.DataFrame, name: str, condition: str) -> pd.DataFrame:
    """Trials of the task `vertical` or `horizontal`, under a note, of those items that have a place in it."""
    task = TASKS[name]

    def place_of(item: Row) -> str | None:
        box = tuple(item[corner] for corner in CORNERS)
        return None if giveaway(item["target"], task) else task.place_of(box, (item["width"], item["height"]))

    items = items.drop(columns="places", errors="ignore")
    items = items.assign(task=name, place=list(map(place_of, rows_of(items)))).dropna(subset="place")
    return _in_notes(params, items.assign(outdated_place=items.place.map(task.opposite)), condition)


def main_trials(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """The behavior cohort under every condition, the user's own too, the geometry cohort under three."""
    swept = items[items.cohort == "behavior"]
    parts = [with_notes(params, swept, "none", [""]), framed(params, items, "irrelevant")]
    parts += [framed(params, items if force == STRONGEST else swept, "stale", force) for force in forces(params)]
    parts += [framed(params, items, "valid")]
    parts += [with_notes(params, swept, name, notes) for name, notes in params.prompts.conditions.items()]
    trials = pd.concat([part for part in parts if len(part)])
    return trials.sort_values(["cohort", "item"], kind="stable", ignore_index=True)


def priming_trials(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """The +3 frame with the outdated place, said of another control: one that really is there, if any is known."""
    there = items.groupby(["image", "place"]).target.first()
    other = [there.get(key, "Legal") for key in zip(items.image, items.outdated_place, strict=True)]
    if params.has_history:
        return _with_histories(params, items.assign(other=other), "stale", about="other").assign(condition="priming")
    notes = filled(frames(params), "stale")
    return with_notes(params, items.assign(other=other), "priming", notes, about="other")


def place_word_trials(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """The +3 frame with the outdated place, said of no control at all."""
    nothing = "…" if has_own_language(params) else "something"
    if params.has_history:
        trials = _with_histories(params, items.assign(other=nothing), "stale", about="other")
        return trials.assign(condition="place_word")
    notes = filled(frames(params), "stale")
    for name, word in {"{control}": nothing, "{Control}": nothing.capitalize(), "{target}": nothing}.items():
        notes = [note.replace(name, word) for note in notes]
    return with_notes(params, items, "place_word", notes)
