"""The main tables, for a paper."""

import re
from pathlib import Path

import pandas as pd

from lockin_kit.ownership import write_results
from lockin_measure.storage.display import readable
from lockin_measure.storage.manifest import stored_settings
from lockin_measure.storage.tables import Tables
from lockin_utils.plots.style import label
from lockin_utils.study.comparing import stored_gate

CAPTIONS = {
    "claims": "Each claim, its contrast and its verdict",
    "grounding": "Accuracy under the reference note, by correct answer",
    "lock_in": "What the strongest outdated note does to right answers",
    "displacement": "How far and how compactly an outdated note moves the late states",
    "recurrence": "Held-out energy in matched and in pairing-permuted directions",
    "intervention": "Overturned answers after each edit",
    "controls": "The share of the gap that removing each subspace closes",
    "guard": "Each defence under stale and under valid notes",
    "route_remedies": "Accuracy with heads silenced, or with the note blocked",
}
HEADERS = {
    "n": "Items",
    "paper": "The paper",
    "answer": "Correct answer",
    "auroc": "AUROC",
    "blank": "On a blank image",
    "clears": "Above chance",
    "locked": "Locked in",
    "right": "Stays correct",
    "other": "Other answer",
    "margin_change": "Margin change",
    "raw": "Length",
    "relative": "Relative to the state",
    "over_spread": "Relative to the spread",
    "packing": "Packing efficiency",
    "c_disp": "Share of displacement",
    "o_state": "Share of state",
    "undone": "Without overshoot",
    "difference": "Lead of the Prior Directions",
    "family": "Notes",
    "method": "Defence",
    "stale": "Accuracy, stale note",
    "valid": "Accuracy, valid note",
}
SYMBOLS = {
    "Δ": r"$\Delta$",
    "γ": r"$\gamma$",
    "ρ": r"$\rho$",
    "−": "$-$",
    "–": "--",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}
SPECIALS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
ESCAPES = str.maketrans(SYMBOLS | SPECIALS | {character: f"\\{character}" for character in "&%$#_{}"})
NAMES = ("arm", "fit", "scope", "contrast")  # columns whose words are joined by underscores


def _for_print(table: pd.DataFrame) -> pd.DataFrame:
    shown = readable(table.drop(columns=["remark", "caution"], errors="ignore"))
    shown = shown.assign(**{name: shown[name].map(label) for name in NAMES if name in shown})
    return shown.rename(columns=lambda name: HEADERS.get(name, label(name).capitalize()))


def _in_latin(name: str, otherwise: str) -> str:
    """pdfLaTeX stops at a letter of any other script."""
    return name if re.fullmatch("[ -~À-ÖØ-öø-ÿ]*", name) else otherwise


def write_latex(folder: Path) -> None:
    tables = Tables(folder / "tables")
    params = stored_settings(folder).params
    gate, _ = stored_gate(folder)
    model, screens = _in_latin(params.model.title, "the model"), _in_latin(params.screens_name, "the screenshots")
    files = {}
    for name in filter(tables.__contains__, CAPTIONS):
        caption = f"{CAPTIONS[name]}: {model} on {screens}. Brackets are 95% intervals."
        if not gate.passed:
            caption = f"{gate.headline} {caption}"
        table = _for_print(tables[name])
        styled = table.style.format(lambda cell: cell.translate(ESCAPES)).hide()
        lines = [
            r"\begin{table}",
            rf"\caption{{{caption.translate(ESCAPES)}}}",
            rf"\label{{tab:{name.replace('_', '-')}}}",
            r"\resizebox{\linewidth}{!}{%",
            styled.to_latex(hrules=True).strip() + "}",
            r"\end{table}",
        ]
        files[f"tables/latex/{name}.tex"] = "\n".join(lines) + "\n"
    write_results(folder, files)
