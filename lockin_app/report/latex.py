"""A study's tables, for a paper."""

import re
from pathlib import Path

import pandas as pd

from lockin_app.report.contents import is_for_readers, sections_of
from lockin_kit.ownership import write_results
from lockin_measure.storage.display import readable
from lockin_measure.storage.manifest import read_manifest, stored_settings
from lockin_measure.storage.tables import Tables
from lockin_utils.plots.style import label
from lockin_utils.project.outline import Wording
from lockin_utils.study.comparing import stored_gate

CLAIMS = Wording("Each claim, its contrast and its verdict")
# For columns that mean the same in every table. A notebook gives others with the table, as its `headers`.
HEADERS = {
    "n": "Items",
    "paper": "The paper",
    "auroc": "AUROC",
    "locked": "Locked in",
    "margin_change": "Margin change",
    "c_disp": "Share of displacement",
    "o_state": "Share of state",
}
SYMBOLS = {
    "Δ": r"$\Delta$",
    "γ": r"$\gamma$",
    "ρ": r"$\rho$",
    "λ": r"$\lambda$",
    "−": "$-$",
    "–": "--",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}
SPECIALS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
ESCAPES = str.maketrans(SYMBOLS | SPECIALS | {character: f"\\{character}" for character in "&%$#_{}"})
NAMES = ("arm", "fit", "scope", "contrast")  # columns whose words are joined by underscores


def _escaped(text: str) -> str:
    """A row that began with a bracket or a star would be taken for an argument of the line break before it."""
    escaped = text.translate(ESCAPES).replace("\n", " ")
    return f"{{}}{escaped}" if escaped.startswith(("[", "*")) else escaped


def _tabular(table: pd.DataFrame, wording: Wording) -> str:
    def header(column: object) -> str:
        return _escaped(str((HEADERS | wording.headers).get(str(column), label(column).capitalize())))

    implied = ["screens", "model"] if "run" in table else []
    shown = readable(table.drop(columns=["remark", "caution", *implied], errors="ignore"))
    shown = shown.assign(**{name: shown[name].map(label) for name in NAMES if name in shown})
    styled = shown.style.format(_escaped).format_index(header, axis="columns").hide()
    return styled.to_latex(hrules=True).strip()


def _in_latin(name: str, otherwise: str) -> str:
    """pdfLaTeX stops at a letter of any other script."""
    return name if re.fullmatch("[ -~À-ÖØ-öø-ÿ]*", name) else otherwise


def _caption(folder: Path, name: str, table: pd.DataFrame, wording: Wording) -> str:
    subject = wording.caption.rstrip(".") or label(name).capitalize()
    if read_manifest(folder):
        params, (gate, _) = stored_settings(folder).params, stored_gate(folder)
        model, screens = _in_latin(params.model.title, "the model"), _in_latin(params.screens_name, "the screenshots")
        sentences = [] if gate.passed else [gate.headline]
        sentences.append(f"{subject}: {model} on {screens}.")
    else:  # a comparison of several studies
        cautions = table.get("caution", pd.Series()).dropna().unique()
        sentences = [*cautions, f"{subject}."]
    if len(table.filter(regex="(^|_)low$").columns):
        sentences.append("Brackets are 95% intervals.")
    return " ".join(sentences)


def write_latex(folder: Path) -> None:
    tables = Tables(folder / "tables")
    wordings = {name: wording for section in sections_of(folder) for name, wording in section.tables.items()}
    if "claims" in tables:
        wordings["claims"] = CLAIMS
    files = {}
    for name, wording in wordings.items():
        if not is_for_readers(len(table := tables[name]), wording):
            continue
        lines = [
            r"\begin{table}",
            rf"\caption{{{_escaped(_caption(folder, name, table, wording))}}}",
            rf"\label{{tab:{re.sub('[^A-Za-z0-9]', '-', name)}}}",
            r"\resizebox{\linewidth}{!}{%",
            _tabular(table, wording) + "}",
            r"\end{table}",
        ]
        files[f"tables/latex/{name}.tex"] = "\n".join(lines) + "\n"
    write_results(folder, files)
