"""A study's tables and figures, under the notebook that made them. The notebooks' own cells say which that is."""

from dataclasses import dataclass
from pathlib import Path

from lockin_kit.errors import LockinError
from lockin_measure.storage.tables import Tables
from lockin_utils.project.files import SHIPPED, notebooks_in
from lockin_utils.project.outline import Outline, Wording, outline_of

MOST_ROWS = 100  # of a table for readers. A longer one with no caption is data, and is only named


@dataclass(frozen=True)
class Section:
    outline: Outline
    tables: dict[str, Wording]
    figures: list[str]


def is_for_readers(rows: int, wording: Wording) -> bool:
    return rows <= MOST_ROWS or bool(wording.caption)


def _outlines(folder: Path) -> list[Outline]:
    """Of the study's executed notebooks, and then the shipped ones: a study may be handed on without its own."""
    outlines = []
    for path in [*notebooks_in(folder).values(), *notebooks_in(SHIPPED).values()]:
        try:
            outlines.append(outline_of(path))
        except LockinError:  # its results stand among the others
            continue
    return outlines


def sections_of(folder: Path) -> list[Section]:
    """Every table but the claims is in one of them, and so is every figure that was saved."""
    tables = [name for name in Tables(folder / "tables").names() if name.partition("/")[0] != "claims"]
    figures = sorted(path.stem for path in folder.glob("figures/[!.]*.png"))
    sections: dict[str, Section] = {}
    for outline in _outlines(folder):
        own_tables = {name: wording for name, wording in outline.tables.items() if name in tables}
        own_figures = [name for name in dict.fromkeys(outline.figures) if name in figures]
        if outline.name not in sections and (own_tables or own_figures):
            sections[outline.name] = Section(outline, own_tables, own_figures)
            tables = [name for name in tables if name not in own_tables]
            figures = [name for name in figures if name not in own_figures]
    ordered = [section for _, section in sorted(sections.items())]
    if tables or figures:
        ordered.append(Section(Outline("", "Other results"), dict.fromkeys(tables, Wording()), figures))
    return ordered
