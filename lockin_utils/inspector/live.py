"""Your own note and edit on one case, with the model loaded. Nothing is stored."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from lockin_measure.jobs.keys import query_of
from lockin_measure.model import PromptRun, read
from lockin_utils.analysis.scoring import by_rule, score
from lockin_utils.inspector.stored import decision
from lockin_utils.study.arms import RECIPES, UNEDITED, Arm
from lockin_utils.study.attention import Head, as_table, attention_jobs, by_span
from lockin_utils.study.interventions import arm_prompt_runs
from lockin_utils.study.open_run import open_run
from lockin_utils.study.plan import PAPER_ARMS

# Each is fitted on the geometry scenes outside the case's fold, so never on the case's own scene.
ARMS = (*PAPER_ARMS, "whole_state", "complement", "mean_displacement", "reference_pcs", "valid_notes")


class Session:
    """Keeps its last notes read, so that a new edit runs one token."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.run = open_run(folder)
        self.run.measurements.is_watched = lambda: True
        self.references = self.run.design.query("condition == 'irrelevant'").set_index("item", drop=False)
        self._prompt_runs = lru_cache(4)(self._find_prompt_runs)
        self.looks = lru_cache(4)(self._find_looks)

    def require_measurements(self) -> None:
        """The offsets and the fits rest on them. If many are missing, that is said before any model is loaded."""
        _ = self.run.offsets

    def borrow_model(self, other: "Session") -> None:
        """Use the other session's model, if it is this study's too."""
        own, theirs = self.run.measurements, other.run.measurements
        if own.pinned_identity == theirs.pinned_identity and own.model_info["dtype"] == theirs.model_info["dtype"]:
            own.local.borrow(theirs.local)

    def load(self) -> None:
        """The model, and the fits that the arms will want."""
        _ = self.run.measurements.local.model
        fits = {RECIPES[name].fit for name in ARMS} if self.run.has_geometry else set()
        for fit in filter(None, fits):
            for fold in self.run.items.fold.unique():
                self.run.subspaces.basis(fit, fold, 1, self.run.layers)

    def _find_prompt_runs(self, item: str, note: str) -> list[PromptRun]:
        reference = self.references.loc[item].to_dict()
        return self.run.measurements.local.prompt_runs([query_of(reference | {"note": note}), query_of(reference)])

    def _find_looks(self, item: str, note: str, heads: tuple[Head, ...]) -> pd.DataFrame:
        trial = self.references.loc[[item]].assign(note=note)
        [job] = attention_jobs(self.run, trial, heads)
        looks = by_span(as_table(trial, [job], self.run.measurements.local.perform([job])[job]))
        return looks.assign(top_token=looks.top_token.map(repr))

    def attempt(self, item: str, note: str, title: str, arm: Arm) -> list[dict[str, Any]]:
        """The decision under `note`, and after the edit if the study has directions to edit with."""
        run = self.run
        reference = self.references.loc[[item]].reset_index(drop=True)
        keys = run.measurements.keys(pd.concat([reference.assign(note=note), reference]))
        arms = {title: UNEDITED, "After the edit": arm} if run.has_geometry else {title: UNEDITED}
        by_arm = arm_prompt_runs(run, list(arms.values()), reference.fold[0], keys, *self._prompt_runs(item, note))
        results = [{"logits": own.logits, "mass": own.mass} for own in read([draws[0] for draws in by_arm])]
        trials = by_rule(score(run.with_results(pd.concat([reference] * len(arms)), results), run.offsets))
        rows = trials[trials.rule == run.params.rule].iterrows()
        offsets = run.leading_offsets.loc[reference.scene[0]]
        return [decision(name, row, offsets) for name, (_, row) in zip(arms, rows, strict=True)]
