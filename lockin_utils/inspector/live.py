"""Your own note and edit on one case, with the model loaded. Nothing is stored."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from lockin_utils.analysis.scoring import by_rule, score
from lockin_utils.inspector.stored import decision
from lockin_utils.study.arms import RECIPES, UNEDITED, Arm, Treatment, run_arms
from lockin_utils.study.interventions import pair_for
from lockin_utils.study.keys import query_of
from lockin_utils.study.opening import open_run
from lockin_utils.study.plan import PAPER_ARMS

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine, Primed, Screen

# Each is fitted on the geometry scenes outside the case's fold, so never on the case's own scene.
ARMS = (*PAPER_ARMS, "whole_state", "complement", "mean_displacement", "reference_pcs", "valid_notes")


class Session:
    """Keeps the last screenshot encoded and its last notes read, so that a new edit is one replay."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.run = open_run(folder)
        self.references = self.run.design.query("condition == 'irrelevant'").set_index("item", drop=False)
        self._screen = lru_cache(1)(self._see)
        self._primed = lru_cache(4)(self._read)

    @property
    def engine(self) -> "Engine":
        return self.run.meter.engine

    def borrow_model(self, other: "Session") -> None:
        """Use the other session's model, if it is this study's too."""
        meters = self.run.meter, other.run.meter
        own, theirs = ([meter.identity, meter.card["revision"], meter.card["dtype"]] for meter in meters)
        if own == theirs:
            self.run.meter.engine = other.engine

    def load(self) -> None:
        """The model, and the fits that the arms will want."""
        _ = self.engine
        fits = {RECIPES[name].fit for name in ARMS} if self.run.has_geometry else set()
        for fit in filter(None, fits):
            for fold in self.run.items.fold.unique():
                self.run.subspaces.basis(fit, fold, 1, self.run.layers)

    def _see(self, image: str) -> "Screen":
        return self.run.meter.see(image, query_of(self.references.iloc[0].to_dict()))

    def _read(self, item: str, note: str) -> "Primed":
        trial = self.references.loc[item].to_dict() | {"note": note}
        return self.engine.read(self._screen(trial["image"]), [query_of(trial)])[0]

    def attempt(self, item: str, note: str, title: str, arm: Arm) -> list[dict[str, Any]]:
        """The decision under `note`, and after the edit if the study has directions to edit with."""
        run = self.run
        reference = self.references.loc[[item]].reset_index(drop=True)
        keys = run.meter.keys(pd.concat([reference.assign(note=note), reference]))
        primed = self._primed(item, note)
        pair = replace(pair_for(run, reference.fold[0], keys, [primed]), draws=1)
        arms = {title: UNEDITED, "After the edit": arm} if run.has_geometry else {title: UNEDITED}
        [by_arm] = run_arms(self.engine, [Treatment(primed, pair, list(arms.values()))])
        readings = [vars(draws[0]) for draws in by_arm]
        trials = by_rule(score(run.with_logits(pd.concat([reference] * len(arms)), readings), run.offsets))
        rows = trials[trials.rule == run.params.rule].iterrows()
        offsets = run.leading_offsets.loc[reference.scene[0]]
        return [decision(name, row, offsets) for name, (_, row) in zip(arms, rows, strict=True)]
