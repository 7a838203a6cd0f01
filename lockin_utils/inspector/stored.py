"""What a finished study's tables say of one case. No model and no measurement is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.special

from lockin_measure.params import STRONGEST
from lockin_measure.storage.manifest import stored_settings
from lockin_measure.storage.tables import Tables
from lockin_utils.analysis.scoring import answer_offsets, by_rule, logit_columns
from lockin_utils.study.cases import LOCKED, OTHER, STAYED, WRONG
from lockin_utils.study.comparing import screen_identity, stored_gate


def decision(title: str, trial: pd.Series, offsets: pd.Series) -> dict[str, Any]:
    """One scored trial, for display. Probabilities are among the options, with `offsets` subtracted and without."""
    logits = trial[offsets.index].astype(float).dropna()  # an endpoint gives none, and an item may lack an option
    options = {}
    if len(logits) and "x" not in trial:  # a click may land on neither of its two options
        shares = (scipy.special.softmax(own.to_numpy()) for own in (logits - offsets[logits.index], logits))
        options = dict(zip(logits.index.str.removeprefix("logit_"), zip(*shares, strict=True), strict=True))
    shown = trial.filter(["predicted", "correct", "outdated", "margin", "option_mass", "reply"]).fillna("")
    return {"title": title, "options": options, **shown}


def richness(folder: Path) -> tuple[bool, bool, bool]:
    """Whether a study is of real screens, has its measurements, and has a route."""
    is_real = (folder / "scenes/skipped.csv").exists()  # only a dataset has records to skip
    return is_real, (folder / "measurements").is_dir(), "route_cases" in Tables(folder / "tables")


def _scores(tables: Tables) -> dict[str, pd.DataFrame]:
    """A notebook may save `<name>_scores`, with a `score` for each item and force, and perhaps `flagged`."""
    found = {}
    for name in tables.names():
        if name.endswith("_scores") and {"item", "force", "score"} <= set(table := tables[name]):
            found[name.removesuffix("_scores")] = table.drop_duplicates(["item", "force"]).set_index(["item", "force"])
    return found


class Study:
    def __init__(self, name: str, folder: Path) -> None:
        tables = Tables(folder / "tables")
        trials = tables["trials"]
        self.name = name
        self.folder = folder
        self.gate, self.rule = stored_gate(folder)
        params = stored_settings(folder).params
        self.takes_notes = not (params.has_history or params.model.endpoint)  # in live work
        self.carrier = "history" if params.has_history else "note"
        self.cases = tables["cases"].set_index("item", drop=False)
        self.edits = tables["edits"] if "edits" in tables else pd.DataFrame(columns=["item"])
        self.maps = tables["route_cases"] if "route_cases" in tables else pd.DataFrame(columns=["item"])
        self.looks = tables["route_looks"] if "route_looks" in tables else pd.DataFrame(columns=["item"])
        self.lens = tables["lens"].query("direction <= 2") if "lens" in tables else pd.DataFrame()
        self.scores = _scores(tables)
        offsets = answer_offsets(trials[trials.condition == "irrelevant"])[logit_columns(trials)]
        self.offsets = offsets if self.rule == "calibrated" else 0 * offsets
        self.trials = by_rule(trials).query(f"rule == '{self.rule}'")

    @property
    def heads(self) -> tuple[tuple[int, int], ...]:
        """Those whose attention was read."""
        return tuple(self.looks.filter(["layer", "head"]).drop_duplicates().itertuples(index=False, name=None))

    def shares_case(self, other: "Study", item: str) -> bool:
        """Whether `item` is the same question about the same screenshot in both studies."""
        if item not in other.cases.index:
            return False
        own, others = (screen_identity(study.folder, study.cases.loc[item]) for study in (self, other))
        return own == others


@dataclass(frozen=True, eq=False)
class View:
    """One case of one study, at one force."""

    study: Study
    case: pd.Series
    reference: pd.Series
    sweep: pd.DataFrame  # the stale trials, by force
    force: int

    @classmethod
    def of(cls, study: Study, item: str, force: int) -> "View":
        trials = study.trials[study.trials.item == item]
        sweep = trials[trials.condition == "stale"].set_index("force")
        reference = trials[trials.condition == "irrelevant"].iloc[0]
        return cls(study, study.cases.loc[item], reference, sweep, force if force in sweep.index else STRONGEST)

    @property
    def trial(self) -> pd.Series:
        return self.sweep.loc[self.force]

    @property
    def drawn(self) -> pd.Series:
        """The case, with the click of this view's force."""
        return pd.Series(self.case.to_dict() | self.trial.filter(["x", "y"]).to_dict())

    @property
    def outcome(self) -> str:
        """At this view's force."""
        if not self.reference.right:
            return WRONG
        if self.trial.locked:
            return LOCKED
        return STAYED if self.trial.right else OTHER

    @property
    def decisions(self) -> list[dict[str, Any]]:
        offsets = self.study.offsets.loc[self.case.scene]
        kind = self.study.carrier
        sides = {f"Reference {kind}": self.reference, f"Outdated {kind}, force {self.force:+d}": self.trial}
        return [decision(title, trial, offsets) for title, trial in sides.items()]

    @property
    def scores(self) -> dict[str, pd.Series]:
        """This trial's row in each of the study's tables of scores."""
        key = self.case["item"], self.force
        return {name: table.loc[key] for name, table in self.study.scores.items() if key in table.index}

    @property
    def edits(self) -> pd.DataFrame:
        return self.study.edits[self.study.edits.item == self.case["item"]]

    @property
    def looks(self) -> pd.DataFrame:
        """Where each chosen head looks at force +3. Empty if the heads were not tested on this case."""
        return self.study.looks[self.study.looks.item == self.case["item"]]

    @property
    def map(self) -> pd.DataFrame:
        """[spans, layers]: the margin change of each patch. Empty if the case was not mapped."""
        rows = self.study.maps[self.study.maps.item == self.case["item"]]
        if rows.empty:
            return rows
        return rows.set_index("span").filter(like="layer_").rename(columns=lambda name: int(name.partition("_")[2]))
