"""A folder of CSV tables. Those that a command has published are never changed by a notebook."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lockin_kit import ownership
from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest, relative
from lockin_measure.storage.display import Shown, with_plain_columns
from lockin_measure.storage.manifest import copy_manifest, read_manifest
from lockin_measure.storage.publishing import VARIANTS, copy_files, files_in, further_screenshots, is_finished

# Columns that may hold a user's words, where "007" and "NA" must stay as they are.
TEXT = (
    *("item", "scene", "target", "note", "question", "prompt", "condition", "run", "paper", "remark", "scope"),
    *("correct", "outdated", "answer", "reference", "predicted", "predicted_calibrated", "move", "screens"),
    *("reply", "reference_reply", "outcome", "episode", "page", "reached", "history"),
    *("place", "outdated_place", "places", "remembered", "top_token", "toward", "away"),
)
# A spreadsheet computes a cell that begins so. It gets an apostrophe, as does one that would seem to have got one.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
DECIMALS = 5
ROUNDING = 1e-4  # by which two machines may differ
# A stored claim is read in today's words, where the old ones said more than was tested.
REWORDED_CLAIMS = {"An outdated note redirects the answer": "An outdated note lowers the margin"}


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


def _as_stored(table: pd.DataFrame) -> str:
    return to_csv(table.round(DECIMALS))


def from_csv(source: Path | io.StringIO) -> pd.DataFrame:
    table = pd.read_csv(source, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])
    return table.assign(**{name: table[name].map(as_typed) for name in _text_columns(table)})


def rows_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    """As `to_dict("records")`, which fetches text one cell at a time and so is several times slower."""
    names = table.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in table.to_numpy(object).tolist()]


def announce(variant: Path, reason: str) -> None:
    where = relative(variant, Path())
    tell(f"{reason} What is stored stays as it is, and the results go to {where}, which is `run.folder` from now on.")


class Tables:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._saved: dict[str, pd.DataFrame] = {}
        self._read: set[str] = set()

    @property
    def study(self) -> Path:
        """The folder that has these tables, with their figures. It changes if an edited cell leads to a variant."""
        return self.folder.parent

    @property
    def _home(self) -> Path:
        """The study itself, or the one that it is a variant of."""
        study = self.study.resolve()
        return study.parents[1] if study.parent.name == VARIANTS else self.study

    def _file(self, name: str) -> str:
        return f"{self.folder.name}/{name}.csv"

    def _is_published(self, name: str) -> bool:
        """Whether this stored table is one that a command publishes. A table of the user's own is not."""
        finished = [folder for folder in (self.study, self._home) if is_finished(folder)]
        if name not in self or not finished:
            return False
        is_listed = name in read_manifest(finished[0]).get("tables", [name])
        return is_listed or bool(ownership.foreign(self.study, [self._file(name)]))

    def _fill_variant(self, variant: Path) -> None:
        """With the screenshots, and the tables that the notebook has read, since it may not compute those again."""
        read = [self._file(name) for name in self._read - self._saved.keys() if name in self]
        copy_files(self.study, variant, [*files_in(self.study, ["scenes"]), *further_screenshots(self.study), *read])
        copy_manifest(self.study, variant)

    def _move_to(self, variant: Path, reason: str) -> None:
        """The one place where `folder` changes. It is always said, and what was saved so far comes along."""
        announce(variant, reason)
        self._fill_variant(variant)
        self.folder = variant / self.folder.name
        for name, table in list(self._saved.items()):
            self._write(name, table)

    def _spare_the_published(self, name: str, table: pd.DataFrame) -> None:
        """Move on to a variant if `table` would change a published one."""
        while self._is_published(name) and not self.holds(name, table):
            label = f"edited-{digest([self.study.resolve().name, name, _as_stored(table)])[:8]}"
            reason = f"The table `{name}` is not the stored one: a cell was changed, or the release."
            self._move_to(self._home / VARIANTS / label, reason)

    def _write(self, name: str, table: pd.DataFrame) -> None:
        self._saved.pop(name, None)
        self._read.discard(name)
        self._spare_the_published(name, table)
        if not self._is_published(name):
            ownership.write_results(self.study, {self._file(name): _as_stored(table)})
        self._saved[name] = table

    def _for_storing(self, table: pd.DataFrame) -> pd.DataFrame:
        return table

    def save(
        self, name: str, table: pd.DataFrame | pd.Series, caption: str = "", headers: Mapping[str, str] | None = None
    ) -> Shown:
        """Store a table, and return it for display under its `caption`, with `headers` in place of columns' names.

        A finished study is never changed: if this table differs from its own, the results go on in a variant.
        """
        table, before = with_plain_columns(table), self.study
        self._write(name, self._for_storing(table))
        moved = "" if self.study == before else f"From here on, the results go to {VARIANTS}/{self.study.name}."
        return Shown(table, " ".join(filter(None, [caption, moved])), headers or {})

    def __contains__(self, name: str) -> bool:
        return (self.folder / f"{name}.csv").exists()

    def __getitem__(self, name: str) -> pd.DataFrame:
        table = self._stored(name)
        self._read.add(name)
        return table

    def _stored(self, name: str) -> pd.DataFrame:
        path = self.folder / f"{name}.csv"
        if name not in self:
            raise LockinError(f"{path} does not exist yet. Run that study first, with `lockin run`.")
        try:
            table = from_csv(path)
        except ValueError as error:
            raise LockinError(f"{path} is damaged ({str(error).strip()}). Run that study again.") from None
        return table.replace({"claim": REWORDED_CLAIMS}) if name.startswith("claims") else table

    def names(self) -> list[str]:
        files = sorted(map(Path, files_in(self.folder, ["."])))
        return [file.with_suffix("").as_posix() for file in files if file.suffix == ".csv"]

    def holds(self, name: str, table: pd.DataFrame) -> bool:
        """Whether saving `table` would change the stored one by no more than rounding."""
        stored, new = self._stored(name), from_csv(io.StringIO(_as_stored(table)))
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
