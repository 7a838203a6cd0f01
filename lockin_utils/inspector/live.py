"""Your own note and edit on one case, with the model loaded. Nothing is stored."""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from lockin_utils.analysis.scoring import by_rule, score
from lockin_utils.inspector.stored import decision
from lockin_utils.stimuli.images import open_image
from lockin_utils.study.arms import PROJECTORS, Arm, run_arms
from lockin_utils.study.interventions import UNEDITED, pair_for
from lockin_utils.study.measuring import query_of
from lockin_utils.study.plan import PAPER_ARMS
from lockin_utils.study.run import open_run

if TYPE_CHECKING:
    from lockin_utils.model.engine import Case, Screen

# Each is fitted on the geometry scenes outside the case's fold, so never on the case's own scene.
ARMS = (*PAPER_ARMS, "whole_state", "complement", "mean_displacement", "reference_pcs", "valid_notes")


class Session:
    """Keeps the last screenshot encoded and its last notes read, so that a new edit is one replay."""

    def __init__(self, folder: Path) -> None:
        self.run = run = open_run(folder)
        self.engine, self.offsets = run.meter.engine, run.offsets * (run.params.rule == "calibrated")
        self.references = run.design[run.design.condition == "irrelevant"].set_index("item", drop=False)
        self._screen, self._case = lru_cache(1)(self._see), lru_cache(4)(self._read)
        for source in filter(None, {PROJECTORS.get(name) for name in ARMS}):
            for fold in run.items.fold.unique():
                run.subspaces.basis(source, fold, 1, run.layers)

    def _see(self, image: str) -> "Screen":
        return self.engine.see(open_image(self.run.folder / image))

    def _read(self, item: str, note: str) -> "Case":
        trial = self.references.loc[item].to_dict() | {"note": note}
        return self.engine.read(self._screen(trial["image"]), [query_of(trial)])[0]

    def attempt(self, item: str, note: str, arm: str, mode: str, rank: int, strength: float) -> list[dict[str, Any]]:
        """The decision under `note`, before and after the edit."""
        run, reference = self.run, self.references.loc[[item]].reset_index(drop=True)
        keys, case = run.meter.keys(pd.concat([reference.assign(note=note), reference])), self._case(item, note)
        pair = replace(pair_for(run, reference.fold[0], keys, [case]), draws=1)
        arms = [UNEDITED, Arm(arm, mode, rank, strength, run.layers)]
        readings = [vars(draws[0]) for draws in run_arms(arms, pair, partial(self.engine.replay, case))]
        trials = by_rule(score(run.with_logits(pd.concat([reference] * 2), readings), run.offsets))
        before, after = (row for _, row in trials[trials.rule == run.params.rule].iterrows())
        offsets = self.offsets.loc[before.scene]
        return [decision("Your note", before, offsets), decision("After the edit", after, offsets)]
