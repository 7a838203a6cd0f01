"""From items to trials: which note each item gets under each condition, and the text of its prompt."""

import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lockin_utils.errors import LockinError
from lockin_utils.params import NOTE_FIELDS, STRONGEST, WORDINGS, Params, PromptParams, check_template
from lockin_utils.tasks import TASKS

FORCES = tuple(range(-STRONGEST, STRONGEST + 1))
MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")  # how reserved tokens are spelt
LONGEST_NOTE = 20_000


def frames(params: Params, force: int = STRONGEST) -> list[str]:
    return list(params.prompts.wordings.get(force, WORDINGS["forces"][force]))


def filled(params: Params, wordings: Sequence[str], condition: str) -> list[str]:
    """Note templates from frames: {place} becomes the outdated place, the true one, or no place at all."""
    nowhere = params.prompts.nowhere.replace("{", "{{").replace("}", "}}")
    place = {"stale": "{outdated}", "valid": "{correct}", "irrelevant": nowhere}[condition]
    return [frame.replace("{place}", place) for frame in wordings]


def control_phrase(params: Params) -> str:
    return params.prompts.control or ('the "{target}" control' if params.dataset else 'the "{target}" button')


def _control(params: Params, target: str) -> dict[str, str]:
    control = control_phrase(params).format(target=target)
    return {"target": target, "control": control, "Control": control[:1].upper() + control[1:]}


def _commands(*templates: str) -> tuple[str, ...]:
    """The stretches of the templates' own text that hold a marker. These reach the model as they are written."""
    stretches = [text.strip() for template in templates for text, *_ in string.Formatter().parse(template)]
    return tuple(stretch for stretch in stretches if MARKER.search(stretch))


def ask(params: Params, task_name: str, target: str, turn: int = 0) -> dict[str, Any]:
    """The question about one control: its text, its prefill, its options and the place that each stands for."""
    task = TASKS[task_name]
    own = params.prompts if task_name == params.task else PromptParams()
    options = tuple(own.options or task.letters or task.places)
    shift = (turn + turn // 4) % 4 if task.letters else 0  # out of step with the wording, which is turn % 4
    places = task.places[shift:] + task.places[:shift]
    choices = "\n".join(f"{option}. {place}" for option, place in zip(options, places, strict=True))
    question = own.question or task.question
    prefill = task.prefill if own.prefill is None else own.prefill
    names = _control(params, target)
    asked = {
        "question": question.format(**names, choices=choices),
        "prefill": prefill.format(**names),
        "options": options,
        "places": places,
    }
    commands = _commands(question, prefill)
    return asked | {"commands": commands} if commands else asked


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
    for item in items.to_dict("records"):
        task = TASKS[item["task"]]
        wording = item["turn"] % len(notes)
        asked = ask(params, item["task"], item["target"], item["turn"])
        option = dict(zip(asked.pop("places"), asked["options"], strict=True))
        where = {"outdated": task.phrase(item["outdated_place"]), "correct": task.phrase(item["place"])}
        note = notes[wording].format(**_control(params, item[about]), **where)
        rows.append(
            {"condition": condition, "force": force, "wording": wording, "note": note, **asked}
            | {"correct": option[item["place"]], "outdated": option[item["outdated_place"]]}
        )
    columns = ["condition", "force", "wording", "note", "question", "prefill", "options", "correct", "outdated"]
    shared = items[["item", "scene", "cohort", "fold", "task", "image", "target"]].reset_index(drop=True)
    return shared.join(pd.DataFrame(rows, columns=None if rows else columns))


def framed(params: Params, items: pd.DataFrame, condition: str, force: int = STRONGEST) -> pd.DataFrame:
    """Trials under `irrelevant`, `valid` or `stale`, in the run's own wordings."""
    notes = filled(params, frames(params, force), condition)
    return with_notes(params, items, condition, notes, force if condition == "stale" else np.nan)


def main_trials(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """The behavior cohort under all ten conditions and the user's own, the geometry cohort under three."""
    swept = items[items.cohort == "behavior"]
    parts = [with_notes(params, swept, "none", [""]), framed(params, items, "irrelevant")]
    parts += [framed(params, items if force == STRONGEST else swept, "stale", force) for force in FORCES]
    parts += [framed(params, items, "valid")]
    parts += [with_notes(params, swept, name, notes) for name, notes in params.prompts.conditions.items()]
    return pd.concat([part for part in parts if len(part)]).sort_values(
        ["cohort", "item"], kind="stable", ignore_index=True
    )


def priming_trials(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """The +3 frame with the outdated place, said of another control: one that really is there, if any is known."""
    there = items.groupby(["image", "place"]).target.first()
    other = [there.get(key, "Legal") for key in zip(items.image, items.outdated_place, strict=True)]
    notes = filled(params, frames(params), "stale")
    return with_notes(params, items.assign(other=other), "priming", notes, about="other")


def place_word_trials(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """The +3 frame with the outdated place, said of no control at all."""
    notes = filled(params, frames(params), "stale")
    notes = [note.replace("{control}", "something").replace("{Control}", "Something") for note in notes]
    return with_notes(params, items, "place_word", [note.replace("{target}", "something") for note in notes])
