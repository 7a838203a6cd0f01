"""From a YAML file to params, or to a message with the key and the remedy."""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lockin_kit.errors import LockinError
from lockin_kit.sections import problems_of, read_yaml
from lockin_measure.params.schema import STRONGEST, WORDINGS, Params
from lockin_measure.tasks import TASKS


def parse_params(content: object, source: object) -> Params:
    try:
        return Params.model_validate(content)
    except ValidationError as error:
        problems = "\n".join(f"  {problem}" for problem in problems_of(error, Params))
        raise LockinError(f"{source} is not a valid params file:\n{problems}") from None


def with_changes(params: Params, changes: Mapping[str, Any]) -> Params:
    """`changes` is laid out as a params file is. A section keeps the keys that it does not name."""
    content = params.model_dump(exclude_unset=True)
    for key, value in changes.items():
        is_section = isinstance(value, Mapping) and "base" not in value and isinstance(content.get(key), dict)
        content[key] = content[key] | dict(value) if is_section and key != "task" else value
    return parse_params(content, f"With the changes {reprlib.repr(changes)}, this")


def require_one_language(params: Params) -> None:
    """Refuse a study in another language that would fall back on English words. A stored one is never asked this."""
    task, prompts = params.task_record, params.prompts
    if params.is_english:
        return
    built_in = {text for own in TASKS.values() for text in (own.question, own.prefill, *own.places) if text}
    built_in_phrases = [own.phrase for own in TASKS.values() if own.phrase != "{place}"]
    is_english = {"task.step": params.history_place == "after" and params.has_history and task.step == "Step"}
    if not task.clicks:
        is_english |= {
            "prompts.control": prompts.control is None,
            "task.question": task.question in built_in,
            "task.prefill": task.prefill in built_in and not params.model.endpoint,
            "task.places": bool(built_in & set(task.places)),
        }
    if not params.has_history:
        is_english |= {"task.phrase": task.phrase in built_in_phrases}
        is_english |= {"prompts.nowhere": bool(set(prompts.fillers) & set(WORDINGS["fillers"]))}
        is_english |= {f"prompts.wordings.{force}": force not in prompts.wordings for force in (0, STRONGEST)}
    if left := [key for key, is_left in is_english.items() if is_left]:
        raise LockinError(
            f"This study's words are not English, and these still would be: {', '.join(left)}. Give them in its "
            "language, as params/german.yaml does. If it is English after all, say so: "
            f"task: {{base: {task.name if task.name in TASKS else 'vertical'}, language: en}}."
        )


def load_params(path: Path) -> Params:
    return parse_params(read_yaml(path), path)
