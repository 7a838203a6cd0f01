"""`report.html`."""

import io
from importlib.resources import files
from pathlib import Path

import yaml
from PIL import Image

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

GALLERY = 6
MAIN_FIGURES = ("lock_in", "sweep", "recurrence", "intervention", "controls", "route_map", "origin_shares", "defences")


def _embedded(png: bytes) -> str:
    """The same pixels, in a quarter less room."""
    smaller = io.BytesIO()
    Image.open(io.BytesIO(png)).save(smaller, "WEBP", lossless=True)
    return data_url(smaller.getvalue(), "webp")


def write_report(folder: Path) -> None:
    tables = Tables(folder / "tables")
    manifest = read_manifest(folder)
    gate, rule = stored_gate(folder)
    figures = {
        name: (plot.__doc__, _embedded(path.read_bytes()))
        for name, plot in plots.available(folder).items()
        if (path := folder / "figures" / f"{name}.png").exists()
    }
    strongest = tables["cases"].query("outcome == 'locked'").nsmallest(GALLERY, "margin_change")
    gallery = [
        (case, [_embedded(with_palette(screen, 64)) for screen in case_screens(folder, case, 280) if screen])
        for _, case in strongest.iterrows()
    ]
    template = TEMPLATES.from_string((files(__package__) / "report.html").read_text(encoding="utf-8"))
    page = template.render(
        params=stored_settings(folder).params,
        gate=gate,
        rule=rule,
        findings=findings(folder),
        example=figures.pop("example", None),
        main_figures=[figure for name, figure in figures.items() if name in MAIN_FIGURES],
        more_figures=[figure for name, figure in figures.items() if name not in MAIN_FIGURES],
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
