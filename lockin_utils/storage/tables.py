"""A folder of CSV tables, and how a table is shown to a reader."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lockin_utils.errors import LockinError
from lockin_utils.storage.files import write_atomic

# Columns that may hold a user's words, where "007" and "NA" must stay as they are.
TEXT = (
    *("item", "scene", "target", "note", "question", "prompt", "condition", "run", "paper", "remark", "scope"),
    *("correct", "outdated", "answer", "reference", "predicted", "predicted_calibrated"),
)


def _number(value: float) -> str:
    return "–" if pd.isna(value) else f"{round(value, 3) + 0:.3f}"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text, each estimate joined with its interval."""
    table, shown = table.rename(columns={"low": "ours_low", "high": "ours_high"}), {}
    for name, column in table.items():
        if str(name).endswith(("_low", "_high")):
            continue
        if f"{name}_low" in table:
            ends = zip(column, table[f"{name}_low"], table[f"{name}_high"], strict=True)
            shown[name] = [_number(v) + ("" if pd.isna(a) else f" [{_number(a)}, {_number(b)}]") for v, a, b in ends]
        elif name in ("n", "scenes", "force", "strength"):
            shown[name] = ["" if pd.isna(value) else f"{value:g}" for value in column]
        elif column.dtype.kind == "f" and name not in TEXT:
            shown[name] = [_number(value) for value in column]
        else:
            shown[name] = ["" if value is None or value != value else str(value) for value in column]
    return pd.DataFrame(shown)


@dataclass(frozen=True, eq=False, repr=False)
class Shown:
    """A table for display: whole, rounded, and with text escaped."""

    table: pd.DataFrame

    def __repr__(self) -> str:
        return readable(self.table).to_string(index=False) if len(self.table) else "No case to show."

    def _repr_html_(self) -> str:
        html = readable(self.table).to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")
        return "".join(line.strip() for line in html.splitlines()) if len(self.table) else f"<p>{self!r}</p>"


@dataclass(frozen=True)
class Tables:
    folder: Path

    def save(self, name: str, table: pd.DataFrame) -> Shown:
        write_atomic(self.folder / f"{name}.csv", table.round(5).to_csv(index=False, lineterminator="\n"))
        return Shown(table)

    def __contains__(self, name: str) -> bool:
        return (self.folder / f"{name}.csv").exists()

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self:
            raise LockinError(f"{self.folder / name}.csv does not exist yet. Run that study first, with `lockin run`.")
        path = self.folder / f"{name}.csv"
        return pd.read_csv(path, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])

    def claims(self) -> pd.DataFrame:
        """The verdicts of all notebooks, in their order."""
        parts = [self[f"claims/{path.stem}"] for path in sorted(self.folder.glob("claims/*.csv"))]
        return pd.concat(parts or [self["claims"]], ignore_index=True)
