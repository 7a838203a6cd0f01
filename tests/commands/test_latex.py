"""The LaTeX tables hold their CSV's values, each under its own header."""

import re
import shutil

import pytest

from lockin_app.report import write_latex
from lockin_measure.storage.tables import Tables

from ..support import MEASURED, ROOT

# table: {header: column}
COLUMNS = {
    "lock_in": {"Locked in": "locked", "Stays correct": "right", "Margin change": "margin_change"},
    "grounding": {"Accuracy": "accuracy", "On a blank image": "blank"},
    "displacement": {"Length": "raw", "Relative to the state": "relative", "Packing efficiency": "packing"},
    "recurrence": {"Share of displacement": "c_disp", "Share of state": "o_state"},
    "intervention": {"Restored": "restored", "Other answer": "other", "Gap": "gap"},
    "controls": {"Without overshoot": "undone", "Lead of the Prior Directions": "difference"},
    "guard": {"Accuracy, stale note": "stale", "Accuracy, valid note": "valid"},
    "route_remedies": {"Accuracy": "right"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    copy = tmp_path_factory.mktemp("latex")
    shutil.copytree(ROOT / "outputs" / MEASURED / "tables", copy / "tables", ignore=shutil.ignore_patterns("latex"))
    shutil.copy(ROOT / "outputs" / MEASURED / "manifest.json", copy)
    write_latex(copy)
    return copy


def cells_by_header(path):
    headers, *rows = (line.removesuffix(r" \\").split(" & ") for line in path.read_text().splitlines() if " & " in line)
    return dict(zip(headers, zip(*rows, strict=True), strict=True))


@pytest.mark.parametrize("name", COLUMNS)
def test_each_value_and_its_interval_stand_under_their_header(folder, name):
    table, cells = Tables(folder / "tables")[name], cells_by_header(folder / f"tables/latex/{name}.tex")
    for header, column in COLUMNS[name].items():
        printed = [[float(number) for number in re.findall(r"-?[\d.]+", cell)] for cell in cells[header]]
        stored = table[[column, f"{column}_low", f"{column}_high"]].to_numpy()
        assert printed == pytest.approx(stored, abs=5.01e-4), header
    assert list(map(int, cells["Items"])) == list(table.n)


def test_each_claim_has_its_own_verdict(folder):
    claims, cells = Tables(folder / "tables")["claims"], cells_by_header(folder / "tables/latex/claims.tex")
    assert [cell.replace("\\%", "%") for cell in cells["Claim"]] == list(claims.claim)
    assert list(cells["Verdict"]) == list(claims.verdict)
    assert [float(cell.split()[0]) for cell in cells["Ours"]] == pytest.approx(list(claims.ours), abs=5.01e-4)


def test_the_committed_files_are_those_that_the_tables_give(folder):
    committed = list((ROOT / "outputs" / MEASURED).glob("tables/latex/*.tex"))
    assert len(committed) > len(COLUMNS)
    for path in committed:
        assert path.read_text() == (folder / "tables/latex" / path.name).read_text()
