"""The inspector's HTML. The templates escape all text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from lockin_measure.params import STRONGEST
from lockin_measure.stimuli.images import with_palette
from lockin_utils.inspector.charts import svgs
from lockin_utils.inspector.stored import Study, View
from lockin_utils.markup import TEMPLATES, data_url
from lockin_utils.plots.screens import case_screens


@lru_cache(maxsize=16)
def _screens(study: Study, item: str, force: int) -> list[str | None]:
    screens = case_screens(study.folder, View.of(study, item, force).drawn)
    return [data_url(with_palette(screen, 64)) if screen else None for screen in screens]


def _macros() -> Any:
    return TEMPLATES.get_template("inspector.html").module


def _reply_in(prompt: str, step: str) -> str:
    """A history's step is a request and a reply. The chat template parts the two, so the longest ending is found."""
    words = step.split(" ")
    endings = (" ".join(words[start:]) for start in range(len(words)))
    return next((ending for ending in endings if ending in prompt), "")


def _around_the_note(prompt: str, note: str) -> list[str]:
    """The prompt in pieces, of which every second one is the note, or a reply of the history."""
    marked = {note} if note in prompt else {_reply_in(prompt, step) for step in note.splitlines()}
    if not (texts := sorted(filter(None, marked), key=len, reverse=True)):
        return [prompt]
    return re.split(f"({'|'.join(map(re.escape, texts))})", prompt)


def case_html(views: Sequence[View]) -> str:
    first = views[0]
    parts = _around_the_note(first.trial.prompt, first.trial.note.strip())
    columns = [(view, svgs(view)) for view in views]
    screens = _screens(first.study, first.case["item"], first.force if "x" in first.case else STRONGEST)
    return str(_macros().case(first, screens, parts, columns))


def decisions_html(decisions: Sequence[dict[str, Any]], rule: str) -> str:
    return str(_macros().decisions(decisions, rule))


def looks_html(looks: pd.DataFrame) -> str:
    return str(_macros().attention(looks, "Where the chosen heads look under this note, before the edit"))


def message_html(text: str, problem: bool = False) -> str:
    return str(_macros().message(text, problem)) if text else ""


def terms_html() -> str:
    return str(_macros().explanations())


def style_html() -> str:
    return str(_macros().style())
