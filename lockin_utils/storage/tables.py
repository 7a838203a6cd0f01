"""A folder of CSV tables."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import write_atomic
from lockin_utils.storage.display import Shown

# Columns that may hold a user's words, where "007" and "NA" must stay as they are.
TEXT = (
    *("item", "scene", "target", "note", "question", "prompt", "condition", "run", "paper", "remark", "scope"),
    *("correct", "outdated", "answer", "reference", "predicted", "predicted_calibrated", "move", "screens"),
    *("reply", "reference_reply", "outcome", "episode", "page", "reached", "history"),
)
# A spreadsheet computes a cell that begins so. It gets an apostrophe, as does one that would seem to have got one.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
ROUNDING = 1e-4  # by which two machines may differ


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def as_typed(cell: object) -> object:
    """The inverse of `as_text`."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and FORMULA.match(cell) else cell


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if table[name].dtype.kind == "O" and table[name].notna().any()]


def to_csv(table: pd.DataFrame, float_format: str | None = None) -> str:
    escaped = table.assign(**{name: table[name].map(as_text) for name in _text_columns(table)})
    return escaped.to_csv(index=False, lineterminator="\n", float_format=float_format)


def from_csv(source: Path | io.StringIO) -> pd.DataFrame:
    table = pd.read_csv(source, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])
    return table.assign(**{name: table[name].map(as_typed) for name in _text_columns(table)})


def rows_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    """As `to_dict("records")`, which fetches text one cell at a time and so is several times slower."""
    names = table.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in table.to_numpy(object).tolist()]


@dataclass(eq=False)
class Tables:
    folder: Path

    def save(self, name: str, table: pd.DataFrame) -> Shown:
        write_atomic(self.folder / f"{name}.csv", to_csv(table.round(5)))
        return Shown(table)

    def __contains__(self, name: str) -> bool:
        return (self.folder / f"{name}.csv").exists()

    def __getitem__(self, name: str) -> pd.DataFrame:
        path = self.folder / f"{name}.csv"
        if name not in self:
            raise LockinError(f"{path} does not exist yet. Run that study first, with `lockin run`.")
        try:
            return from_csv(path)
        except ValueError as error:
            raise LockinError(f"{path} is damaged ({str(error).strip()}). Run that study again.") from None

    def names(self) -> list[str]:
        paths = sorted(self.folder.rglob("*.csv"))
        return [path.relative_to(self.folder).with_suffix("").as_posix() for path in paths]

    def holds(self, name: str, table: pd.DataFrame) -> bool:
        """Whether saving `table` would change the stored one by no more than rounding."""
        stored, new = self[name], from_csv(io.StringIO(to_csv(table.round(5))))
        if list(stored.columns) != list(new.columns) or len(stored) != len(new):
            return False
        numbers = list(stored.select_dtypes("number").columns.intersection(new.select_dtypes("number").columns))
        old_numbers, new_numbers = stored[numbers].to_numpy(float), new[numbers].to_numpy(float)
        is_close = np.allclose(old_numbers, new_numbers, ROUNDING, ROUNDING, equal_nan=True)
        return is_close and stored.drop(columns=numbers).equals(new.drop(columns=numbers))

    def claims(self) -> pd.DataFrame:
        """The verdicts of all notebooks, in their order."""
        parts = [self[name] for name in self.names() if name.startswith("claims/")]
        return pd.concat(parts or [self["claims"]], ignore_index=True)
