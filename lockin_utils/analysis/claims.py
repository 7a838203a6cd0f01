"""The grounding gate, and the verdict on each claim."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lockin_utils.analysis.scoring import RULES, by_rule, logit_columns
from lockin_utils.analysis.stats import auroc, estimate

FEWEST_SCENES = 10
FEWEST_MODELS = 5
NO_VERDICT = "no verdict"
# claim: (its wording, what the paper reports)
CLAIMS = {
    "redirects": ("An outdated note redirects the answer", "in all four models"),
    "force": ("Force strengthens it", "no numbers in our copy"),
    "recur": ("The directions recur", "C_disp 0.497–0.640 against 0.383–0.511 (k = 32)"),
    "occupancy": ("State occupancy is higher for matched pairs", "three of four models (k = 32)"),
    "restores": ("Removing them restores grounding", "60/66 against 7/66 for random"),
    "realised": ("Permuting changes the subspace more than the edit", "S_sub 0.400–0.508, S_eff 0.656–0.851"),
    "aligned": ("The aligned part carries the effect", "Δγ 6.93 against 0.97"),
    "smaller": ("Stronger lock-in goes with smaller displacement", "no numbers in our copy"),
    "concentrated": ("Stronger lock-in goes with more concentrated displacement", "no numbers in our copy"),
    "special": ("The directions beat other subspaces", "not tested"),
    "reverse": ("Adding them causes lock-in", "not tested"),
    "transfer": ("The directions transfer", "not tested"),
    "detects": ("The guard tells stale from valid notes (AUROC above 0.95)", "not tested"),
    "corrects": ("The guard restores over 90% of clean cases", "not tested"),
    "spares": ("The guard harms under 2% of right answers", "not tested"),
}
COLUMNS = ["claim", "scope", "paper", "contrast", "ours", "low", "high", "scenes", "verdict", "remark"]


def grounding(reference: pd.DataFrame) -> pd.DataFrame:
    """Accuracy per rule and correct answer, against chance, and that answer's AUROC against the rest."""
    logits = reference[logit_columns(reference)]
    answers = [column.removeprefix("logit_") for column in logits]
    trials = by_rule(reference).rename(columns={"right": "accuracy", "correct": "answer"})
    every = pd.MultiIndex.from_product([RULES, answers], names=["rule", "answer"])
    table = estimate(trials, "accuracy", ["rule", "answer"]).set_index(["rule", "answer"]).reindex(every).reset_index()
    lead = logits.sub(logits.mean(axis=1), axis=0)
    table["auroc"] = [auroc(lead[f"logit_{answer}"], reference.correct == answer) for answer in table.answer]
    return table.assign(chance=1 / len(answers), clears=table.accuracy_low > 1 / len(answers))


@dataclass(frozen=True, repr=False)
class Gate:
    """Whether the model reads these screens at all. Without that, nothing else in a study means anything."""

    passed: bool
    headline: str
    detail: str

    @classmethod
    def from_table(cls, table: pd.DataFrame, rule: str) -> "Gate":
        rows = table[table.rule == rule]
        accuracies = "; ".join(
            f"{row.answer} {row.accuracy:.2f} [{row.accuracy_low:.2f}, {row.accuracy_high:.2f}]"
            if row.n > 0
            else f"{row.answer}: no items"
            for row in rows.itertuples()
        )
        detail = f"Accuracy under the reference note, {rule} rule: {accuracies}. Chance is {rows.chance.iloc[0]:.2f}."
        if rows.clears.all():
            return cls(True, "The model grounds on these screens.", detail)
        if (rows.accuracy > rows.chance).all():
            detail += " Every estimate is above that, so more scenes could change this."
        return cls(False, "The model does not ground on these screens, so no verdict is given.", detail)

    def __repr__(self) -> str:
        return f"{self.headline} {self.detail}"

    def _repr_markdown_(self) -> str:
        return f"> **{self.headline}** {self.detail}"

    def judge(
        self,
        claim: str,
        contrast: str,
        result: pd.DataFrame,
        value: str = "difference",
        scope: str = "",
        remark: str = "",
        above: float | None = 0,
        below: float | None = None,
    ) -> pd.DataFrame:
        """One row of the table of claims. It holds if every row of `result` does; the weakest row is shown."""
        text, paper = CLAIMS[claim]
        ends = [value, f"{value}_low", f"{value}_high"]
        if result.empty:
            numbers, verdict, remark = [np.nan] * 3 + [0], "undecided", "no case to go on"
        else:
            bounds = result[ends[1:]].to_numpy(float)
            clearance = bounds - above if below is None and above is not None else (below - bounds)[:, ::-1]
            weakest = result.iloc[np.nan_to_num(clearance[:, 0], nan=-np.inf).argmin()]
            numbers = [*weakest[ends], int(weakest.scenes)]
            verdict = (
                "holds" if (clearance[:, 0] > 0).all() else "fails" if (clearance[:, 1] < 0).any() else "undecided"
            )
            if result.scenes.min() < FEWEST_SCENES:
                verdict, remark = "undecided", f"fewer than {FEWEST_SCENES} scenes"
        row = [text, scope, paper, contrast, *numbers, verdict if self.passed else NO_VERDICT, remark]
        return pd.DataFrame([row], columns=COLUMNS)


def judge_across_models(claim: str, rho: float, p: float, models: int, sign: int) -> pd.DataFrame:
    """A claim about the order of models, which expects a rank correlation of the given sign."""
    text, paper = CLAIMS[claim]
    decided = models >= FEWEST_MODELS and p < 0.05
    verdict = ("holds" if rho * sign > 0 else "fails") if decided else "undecided"
    remark = f"exact p = {p:.3f} over {models} grounded models" if models > 1 else "fewer than two grounded models"
    return pd.DataFrame(
        [[text, "", paper, "Spearman's ρ", rho, np.nan, np.nan, np.nan, verdict, remark]], columns=COLUMNS
    )
