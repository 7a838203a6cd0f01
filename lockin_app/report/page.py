"""`report.html`."""

import io
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from PIL import Image

from lockin_app.report.contents import Section, is_for_readers, sections_of
from lockin_app.report.findings import findings
from lockin_kit.ownership import write_results
from lockin_measure.stimuli.images import with_palette
from lockin_measure.storage.display import readable
from lockin_measure.storage.manifest import read_manifest, stored_settings
from lockin_measure.storage.publishing import REPORT
from lockin_measure.storage.tables import Tables
from lockin_utils import plots
from lockin_utils.markup import TEMPLATES, data_url
from lockin_utils.plots.screens import case_screens
from lockin_utils.study.comparing import stored_gate

EXAMPLE = "example"  # the figure that opens the report
GALLERY = 6  # cases
GALLERY_SIDE, GALLERY_COLOURS = 280, 64  # of a screenshot there


def _embedded(png: bytes) -> str:
    """The same pixels, in a quarter less room."""
    smaller = io.BytesIO()
    Image.open(io.BytesIO(png)).save(smaller, "WEBP", lossless=True)
    return data_url(smaller.getvalue(), "webp")


def _figure(folder: Path, name: str, captions: Mapping[str, str]) -> tuple[str, str]:
    """Its caption, and its picture."""
    return captions.get(name) or name, _embedded((folder / "figures" / f"{name}.png").read_bytes())


def _as_shown(section: Section, folder: Path, captions: Mapping[str, str]) -> dict[str, Any]:
    """Where a notebook has tagged its main figures, the others and its tables are folded away."""
    outline, tables = section.outline, Tables(folder / "tables")
    figures = {name: _figure(folder, name, captions) for name in section.figures if name != EXAMPLE}
    main = outline.main_figures or figures
    shown, named = {}, {}
    for name, wording in section.tables.items():
        table = tables[name].drop(columns="caution", errors="ignore")
        if is_for_readers(len(table), wording):
            shown[name] = wording.caption, readable(table).rename(columns=wording.headers)
        else:
            named[name] = len(table)
    return {
        "outline": outline,
        "main_figures": [figure for name, figure in figures.items() if name in main],
        "more_figures": [figure for name, figure in figures.items() if name not in main],
        "tables": shown,
        "long_tables": named,
    }


def write_report(folder: Path) -> None:
    tables = Tables(folder / "tables")
    manifest = read_manifest(folder)
    gate, rule = stored_gate(folder)
    captions = {name: plot.caption for name, plot in plots.definitions(folder).items()}
    has_an_example = (folder / "figures" / f"{EXAMPLE}.png").exists()
    strongest = tables["cases"].query("outcome == 'locked'").nsmallest(GALLERY, "margin_change")
    gallery = [
        (
            case,
            [
                _embedded(with_palette(screen, GALLERY_COLOURS))
                for screen in case_screens(folder, case, GALLERY_SIDE)
                if screen
            ],
        )
        for _, case in strongest.iterrows()
    ]
    template = TEMPLATES.from_string((files(__package__) / "report.html").read_text(encoding="utf-8"))
    page = template.render(
        params=stored_settings(folder).params,
        gate=gate,
        rule=rule,
        findings=findings(folder),
        example=_figure(folder, EXAMPLE, captions) if has_an_example else None,
        sections=[_as_shown(section, folder, captions) for section in sections_of(folder)],
        asked=tables["example" if "example" in tables else "cases"].iloc[0],
        answers=sorted({*tables["cases"].correct, *tables["cases"].outdated}),
        claims=readable(tables.claims()).to_dict("records"),
        gallery=gallery,
        manifest=manifest,
        libraries=manifest["model"]["libraries"] | manifest["libraries"],
        given_params=yaml.safe_dump(manifest["params"], allow_unicode=True, sort_keys=False),
        cohorts=tables["cases"].groupby("cohort").agg(size=("item", "size"), scenes=("scene", "nunique")),
    )
    write_results(folder, {REPORT: page})
