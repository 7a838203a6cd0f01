"""Tables of several finished studies, joined."""

from pathlib import Path

import pandas as pd

from lockin_utils.analysis.scoring import against
from lockin_utils.errors import LockinError
from lockin_utils.report import stored_gate
from lockin_utils.storage.files import digest
from lockin_utils.storage.tables import Tables


def stacked(folders: dict[str, Path], name: str) -> pd.DataFrame:
    """One table of every study, with a `run` column."""
    tables = {run: Tables(folder / "tables") for run, folder in folders.items()}
    parts = [(own.claims() if name == "claims" else own[name]).assign(run=run) for run, own in tables.items()]
    return pd.concat(parts, ignore_index=True)


def screen_identity(folder: Path, trial: pd.Series) -> str:
    """The same in two studies exactly if an item is the same question about the same screenshot."""
    return digest([digest((folder / trial.image).read_bytes()), trial.target, trial.correct])


def swept_trials(folders: dict[str, Path]) -> pd.DataFrame:
    """Stale trials against their references, under each run's leading rule, for the items that all runs share."""
    parts, identities = [], {}
    for run, folder in folders.items():
        trials = Tables(folder / "tables")["trials"].query("cohort == 'behavior'")
        reference = trials[trials.condition == "irrelevant"]
        identities[run] = {trial["item"]: screen_identity(folder, trial) for _, trial in reference.iterrows()}
        pairs = against(trials[trials.condition == "stale"], reference)
        parts.append(pairs[pairs.rule == stored_gate(folder)[1]].assign(run=run))
    shared = pd.DataFrame(identities).dropna().loc[lambda rows: rows.nunique(axis=1) == 1].index
    if shared.empty:
        raise LockinError(
            "These studies share no item. Give them the same task and the same screenshots: "
            "copy one study's scenes folder into the others' before you run them."
        )
    swept = pd.concat(parts, ignore_index=True)
    return swept[swept.item.isin(shared)]
