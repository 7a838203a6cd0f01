"""The inspector's HTML. The templates escape all text."""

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


def case_html(views: Sequence[View]) -> str:
    first = views[0]
    prompt, note = first.trial.prompt, first.trial.note.strip()
    parts = prompt.partition(note) if note and note in prompt else (prompt, "", "")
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
