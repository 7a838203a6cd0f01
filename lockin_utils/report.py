"""A finished study for people who will not open a notebook: one HTML file, LaTeX tables, and a terminal summary."""

import base64
import io
from pathlib import Path

import jinja2
import yaml
from PIL import Image

from lockin_utils import plots
from lockin_utils.analysis.claims import Gate
from lockin_utils.plots.screens import case_screens
from lockin_utils.storage.files import write_atomic
from lockin_utils.storage.tables import Tables, readable
from lockin_utils.study.run import read_manifest

GALLERY = 6
MAIN_TABLES = ("claims", "grounding", "lock_in", "displacement", "recurrence", "intervention", "controls", "guard")
LATEX = {"Δ": r"$\Delta$", "γ": r"$\gamma$", "ρ": r"$\rho$", "−": "$-$", "–": "--", "<": "$<$", ">": "$>$", "|": "$|$"}
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def data_url(picture: Image.Image | bytes) -> str:
    if isinstance(picture, Image.Image):
        buffer = io.BytesIO()
        picture.quantize(64, Image.Quantize.FASTOCTREE).save(buffer, "PNG")
        picture = buffer.getvalue()
    return f"data:image/png;base64,{base64.b64encode(picture).decode()}"


def stored_gate(folder: Path) -> tuple[Gate, str]:
    """A finished study's gate, and its leading rule."""
    rule = read_manifest(folder)["params"].get("rule", "raw")
    return Gate.from_table(Tables(folder / "tables")["grounding"], rule), rule


def write_latex(tables: Tables) -> None:
    for name in filter(tables.__contains__, MAIN_TABLES):
        table = readable(tables[name]).drop(columns="remark", errors="ignore")
        text = table.style.format(escape="latex").format_index(escape="latex", axis=1).hide().to_latex(hrules=True)
        write_atomic(tables.folder / "latex" / f"{name}.tex", text.translate(str.maketrans(LATEX)))


def write_report(folder: Path) -> None:
    tables, manifest, (gate, rule) = Tables(folder / "tables"), read_manifest(folder), stored_gate(folder)
    strongest = tables["cases"].query("outcome == 'locked'").nsmallest(GALLERY, "margin_change")
    page = TEMPLATES.get_template("report.html").render(
        name=folder.resolve().name,
        gate=gate,
        rule=rule,
        manifest=manifest,
        libraries=manifest["model"]["libraries"] | manifest["libraries"],
        params=yaml.safe_dump(manifest["params"], allow_unicode=True, sort_keys=False),
        cohorts=tables["cases"].groupby("cohort").agg(size=("item", "size"), scenes=("scene", "nunique")),
        claims=readable(tables.claims()).to_dict("records"),
        figures=[
            (plots.FIGURES[name].__doc__, data_url((folder / "figures" / f"{name}.png").read_bytes()))
            for name in plots.available(folder)
        ],
        gallery=[
            (case, [data_url(screen) for screen in case_screens(folder, case, 280) if screen])
            for _, case in strongest.iterrows()
        ],
    )
    write_atomic(folder / "report.html", page)


def summary(folder: Path) -> str:
    tables, (gate, rule) = Tables(folder / "tables"), stored_gate(folder)
    lines = [repr(gate), ""]
    edits = tables["intervention"].query(f"rule == '{rule}' and mode == 'live'").set_index("arm")
    if edits.empty:
        lines += ["No clean case was found: no outdated note overturned a right answer, so nothing was edited.", ""]
    elif gate.passed:
        lines += [
            f"An outdated note overturned {edits.n.iloc[0]} right answers. Removing the Prior Directions restored "
            f"{edits.restored['prior_directions']:.0%} of them; a random edit of the same size, "
            f"{edits.restored['random']:.0%}.",
            "",
        ]
    claims = tables.claims().fillna({"scope": ""})
    lines += [f"  {row.verdict:11}{row.claim}{row.scope and f' ({row.scope})'}" for row in claims.itertuples()]
    return "\n".join([*lines, "", f"Report:    {folder / 'report.html'}", f"Notebooks, figures and tables: {folder}"])
