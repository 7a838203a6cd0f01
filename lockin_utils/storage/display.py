"""How a table is shown to a reader."""

from dataclasses import dataclass

import pandas as pd

WHOLE_NUMBERS = ("n", "scenes", "force", "strength")


def _number(value: float) -> str:
    return "–" if pd.isna(value) else f"{round(value, 3) + 0:.3f}"  # adding 0 turns −0 into 0


def _with_interval(value: float, low: float, high: float) -> str:
    return _number(value) if pd.isna(low) else f"{_number(value)} [{_number(low)}, {_number(high)}]"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text, each estimate joined with its interval."""
    table = table.rename(columns={"low": "ours_low", "high": "ours_high"})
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

    def __repr__(self) -> str:
        return readable(self.table).to_string(index=False) if len(self.table) else "No case to show."

    def _repr_html_(self) -> str:
        html = readable(self.table).to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")
        return "".join(line.strip() for line in html.splitlines()) if len(self.table) else f"<p>{self!r}</p>"
