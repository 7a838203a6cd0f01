"""The claims, and the verdict on each."""

import numpy as np
import pandas as pd

from lockin_measure.stimuli.cohorts import FEWEST_SCENES
from lockin_utils.analysis.stats import EXACT_UP_TO

FEWEST_MODELS = 5
NO_VERDICT = "no verdict"
# claim: (its wording, what the paper reports)
CLAIMS = {
    "redirects": ("An outdated note lowers the margin", "in all four models"),
    "force": ("Force strengthens it", "no numbers in our copy"),
    "recur": ("The directions recur", "C_disp 0.497–0.640 against 0.383–0.511 (k = 32)"),
    "occupancy": ("State occupancy is higher for matched pairs", "three of four models (k = 32)"),
    "restores": ("Removing them restores grounding", "60/66 against 7/66 for random"),
    "realised": ("Permuting changes the subspace more than the edit", "S_sub 0.400–0.508, S_eff 0.656–0.851"),
    "aligned": ("The aligned part carries the effect", "Δγ 6.93 against 0.97"),
    "smaller": ("Stronger lock-in goes with smaller displacement", "no numbers in our copy"),
    "concentrated": ("Stronger lock-in goes with more concentrated displacement", "no numbers in our copy"),
    "packed": ("Stronger lock-in goes with higher packing efficiency", "no numbers in our copy"),
    "special": ("The directions beat other subspaces", "not tested"),
    "few": ("Two directions undo most of the gap", "not tested"),
    "reverse": ("Adding them causes lock-in", "not tested"),
    "carries": ("The directions transfer", "not tested"),
    "transfer": ("They transfer better than random directions of like variance", "not tested"),
    "detects": ("The guard tells stale from valid notes (AUROC above 0.95)", "not tested"),
    "corrects": ("The guard restores over 90% of clean cases", "not tested"),
    "spares": ("The guard harms under 2% of right answers", "not tested"),
    "ignores": ("The guard flags under 2% of true notes about another control", "not tested"),
    "needed": ("The guard beats a simpler defence", "not tested"),
    "arrived": ("By the paper's first layer, the old place has left the note", "not tested"),
    "window": ("Blocking the note in a fifth of the layers restores most lost answers", "not tested"),
    "heads": ("A few heads carry most of the old place", "not tested"),
    "unusual": ("They carry more of it than random heads", "not tested"),
    "writers": ("They write more into the Prior Directions than random heads", "not tested"),
    "looks": ("They look at the old place more than random heads", "not tested"),
    "rest": ("All the other heads together carry less than half of it", "not tested"),
    "silenced": ("Silencing them restores most lost answers, with no second run", "not tested"),
    "free": ("Silencing them costs under 2 points under true notes", "not tested"),
    "better": ("Silencing them beats hiding the note", "not tested"),
    "same_heads": ("The heads that carry a number carry a place, more than random heads do", "not tested"),
    "learned": ("Training on histories that are more often true teaches lock-in", "not tested"),
    "helped": ("A true history still helps after training on mixed ones", "not tested"),
    "cured": ("A short training on mixed histories lowers lock-in", "not tested"),
    "misleads": ("After a move, the agent does worse with its history than without", "not tested"),
    "recovers": ("After a move, the recheck loses under 2 points to no history", "not tested"),
    "mends": ("After a move, the recheck gains over 30 points on the history as it is", "not tested"),
    "worth": ("A rechecked history beats no history", "not tested"),
    "ceiling": ("After a move, the recheck from pixels is within 5 points of that from ids", "not tested"),
    "appended": ("After a move, an appended correction is within 5 points of a rewritten history", "not tested"),
    "stable": ("After a move, the recheck beats marks that keep their numbers", "not tested"),
    "keeps": ("With no move, the recheck loses under 2 points to the full history", "not tested"),
}
COLUMNS = ["claim", "scope", "paper", "contrast", "ours", "low", "high", "scenes", "verdict", "remark"]


def judge(
    claim: str,
    contrast: str,
    result: pd.DataFrame,
    value: str = "difference",
    scope: str = "",
    remark: str = "",
    above: float = 0,
    below: float | None = None,
    void: str = "",
) -> pd.DataFrame:
    """One row of the table of claims: is `value` above `above`, or below `below` if that is given?

    It holds if every row of `result` does, and the weakest row is shown. `void` is a reason to give no verdict.
    """
    text, paper = CLAIMS[claim]
    if result.empty:
        verdict = NO_VERDICT if void else "undecided"
        row = [text, scope, paper, contrast, np.nan, np.nan, np.nan, 0, verdict, void or "no case to go on"]
        return pd.DataFrame([row], columns=COLUMNS)

    low, high = result[f"{value}_low"].to_numpy(float), result[f"{value}_high"].to_numpy(float)
    # How far each end of the interval lies on the claimed side.
    if below is None:
        worst, best = low - above, high - above
    else:
        worst, best = below - high, below - low

    if void:
        verdict, remark = NO_VERDICT, void
    elif result.scenes.min() < FEWEST_SCENES:
        verdict, remark = "undecided", f"fewer than {FEWEST_SCENES} scenes"
    elif (worst > 0).all():
        verdict = "holds"
    elif (best < 0).any():
        verdict = "fails"
    else:
        verdict = "undecided"

    weakest = np.nan_to_num(worst, nan=-np.inf).argmin()
    numbers = [result[value].iloc[weakest], low[weakest], high[weakest], int(result.scenes.iloc[weakest])]
    return pd.DataFrame([[text, scope, paper, contrast, *numbers, verdict, remark]], columns=COLUMNS)


def judge_across_models(
    claim: str,
    rho: float,
    p: float,
    models: int,
    sign: int,
    scope: str = "",
    void: str = "",
    scenes: float = np.inf,
    given_share: float | None = None,
) -> pd.DataFrame:
    """A claim about the order of models, which expects a rank correlation of the given sign.

    `scenes` is the number that the models were measured on. For adapters of one model, `given_share` is the
    correlation beyond their training's true share. If that has the other sign, nothing is decided.
    """
    text, paper = CLAIMS[claim]
    kind = "exact p" if models <= EXACT_UP_TO else "permutation p"
    size = "< 0.001" if p < 0.001 else f"= {p:.3f}"
    compared = "grounded models" if given_share is None else "adapters"
    remark = f"{kind} {size} over {models} {compared}" if models > 1 else f"fewer than two {compared}"
    is_confounded = False
    if given_share is not None and not np.isnan(given_share):
        remark += f"; given the true share, ρ = {given_share:+.2f}"
        is_confounded = rho * given_share <= 0
    if void:
        verdict, remark = NO_VERDICT, void
    elif scenes < FEWEST_SCENES:
        verdict, remark = "undecided", f"fewer than {FEWEST_SCENES} scenes"
    elif models >= FEWEST_MODELS and p < 0.05 and not is_confounded:
        verdict = "holds" if rho * sign > 0 else "fails"
    else:
        verdict = "undecided"
    row = [text, scope, paper, "Spearman's ρ", rho, np.nan, np.nan, np.nan, verdict, remark]
    return pd.DataFrame([row], columns=COLUMNS)
