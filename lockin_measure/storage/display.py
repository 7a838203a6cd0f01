"""How a table is shown to a reader."""

import html
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

WHOLE_NUMBERS = ("n", "scenes", "force", "strength")
NO_CASE = "No case to show."
NO_MATH = "tex2jax_ignore mathjax_ignore"  # the classes in which Jupyter leaves a dollar sign alone


def in_markdown(text: str) -> str:
    """A user's text, so that Markdown shows it letter for letter."""
    if re.fullmatch(r"[^\W_]+([ -][^\W_]+)*", text):
        return text
    spelt = "".join(f"&#{ord(each)};" if each in string.punctuation + "\r\n" else each for each in text)
    return f'<span class="{NO_MATH}">{spelt}</span>'


def _number(value: float) -> str:
    return "–" if pd.isna(value) else f"{round(value, 3) + 0:.3f}"  # adding 0 turns −0 into 0


def _with_interval(value: float, low: float, high: float) -> str:
    return _number(value) if pd.isna(low) else f"{_number(value)} [{_number(low)}, {_number(high)}]"


def with_plain_columns(table: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """With every label in a column or in a column's name, as after a `groupby`. Mere row numbers are dropped."""
    is_a_series = isinstance(table, pd.Series)  # its numbers may well be a `groupby`'s labels
    table = pd.DataFrame(table)
    names = [name if isinstance(name, tuple) else (name,) for name in table.columns]
    table = table.set_axis(["_".join(str(part) for part in name if part != "") for name in names], axis="columns")
    labels = {}
    for level, name in enumerate(table.index.names):
        values = table.index.get_level_values(level)
        may_count_rows = name is None and values.dtype.kind in "iu" and bool((values >= 0).all())
        is_row_number = may_count_rows and (not is_a_series or values.equals(pd.RangeIndex(len(values))))
        is_a_column_too = name in table and table[name].tolist() == values.tolist()
        if is_row_number or is_a_column_too or values.empty:
            continue
        column = "index" if name is None else str(name)
        labels[f"{column}_{level}" if column in table or column in labels else column] = values
    return pd.concat([pd.DataFrame(labels), table.reset_index(drop=True)], axis="columns") if labels else table


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text, each estimate joined with its interval."""
    table = with_plain_columns(table).rename(columns={"low": "ours_low", "high": "ours_high"})
    shown = {}
    for name, column in table.items():
        if str(name).endswith(("_low", "_high")):
            continue
        if f"{name}_low" in table:
            shown[name] = list(map(_with_interval, column, table[f"{name}_low"], table[f"{name}_high"]))
        elif name in WHOLE_NUMBERS:
            shown[name] = ["" if pd.isna(value) else f"{value:g}" for value in column]
        elif column.dtype.kind == "f" and column.notna().any():
            shown[name] = [_number(value) for value in column]
        else:
            shown[name] = ["" if missing else str(value) for value, missing in zip(column, column.isna(), strict=True)]
    return pd.DataFrame(shown)


@dataclass(frozen=True, eq=False, repr=False)
class Shown:
    """A table for display: whole, rounded, and with text escaped."""

    table: pd.DataFrame
    caption: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)  # in place of the columns' names

    def __repr__(self) -> str:
        shown = readable(self.table).rename(columns=self.headers)
        return f"{self.caption}\n{shown.to_string(index=False) if len(shown) else NO_CASE}".lstrip("\n")

    def _repr_html_(self) -> str:
        caption = f'<p class="{NO_MATH}">{html.escape(self.caption)}</p>' if self.caption else ""
        if not len(self.table):
            return f"{caption}<p>{NO_CASE}</p>"
        markup = readable(self.table).rename(columns=self.headers).to_html(index=False, border=0, classes=NO_MATH)
        return caption + "".join(line.strip() for line in markup.splitlines())
