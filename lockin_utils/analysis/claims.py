"""The claims, and the verdict on each."""

import re

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.stimuli.cohorts import FEWEST_SCENES
from lockin_utils.analysis.stats import EXACT_UP_TO

FEWEST_MODELS = 5
NO_VERDICT = "no verdict"
NOT_TESTED = "not tested"
# The short names of some claims, each with its wording and what the paper reports. Any other is given as a sentence.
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
    "special": ("The directions beat other subspaces", NOT_TESTED),
    "few": ("Two directions undo most of the gap", NOT_TESTED),
    "reverse": ("Adding them causes lock-in", NOT_TESTED),
    "carries": ("The directions transfer", NOT_TESTED),
    "transfer": ("They transfer better than random directions of like variance", NOT_TESTED),
    "arrived": ("By the paper's first layer, the old place has left the note", NOT_TESTED),
    "window": ("Blocking the note in a fifth of the layers restores most lost answers", NOT_TESTED),
    "heads": ("A few heads carry most of the old place", NOT_TESTED),
    "unusual": ("They carry more of it than random heads", NOT_TESTED),
    "writers": ("They write more into the Prior Directions than random heads", NOT_TESTED),
    "looks": ("They look at the old place more than random heads", NOT_TESTED),
    "rest": ("All the other heads together carry less than half of it", NOT_TESTED),
    "silenced": ("Silencing them restores most lost answers, with no second run", NOT_TESTED),
    "free": ("Silencing them costs under 2 points under true notes", NOT_TESTED),
    "better": ("Silencing them beats hiding the note", NOT_TESTED),
    "same_heads": ("The heads that carry a number carry a place, more than random heads do", NOT_TESTED),
}
COLUMNS = ["claim", "scope", "paper", "contrast", "ours", "low", "high", "scenes", "verdict", "remark"]


def _worded(claim: str) -> tuple[str, str]:
    if claim not in CLAIMS and re.fullmatch(r"[a-z_]+", claim):
        raise LockinError(f"No claim is named {claim!r}. Give yours as a sentence, which the report will show.")
    return CLAIMS.get(claim, (claim, NOT_TESTED))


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

    `claim` is a sentence, or a name in `CLAIMS`. It holds if every row of `result` does, and the weakest row is
    shown. `void` is a reason to give no verdict.
    """
    text, paper = _worded(claim)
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
    correlation beyond their training's true share. They are too closely related to decide a claim about models.
    """
    text, paper = _worded(claim)
    kind = "exact p" if models <= EXACT_UP_TO else "permutation p"
    size = "< 0.001" if p < 0.001 else f"= {p:.3f}"
    compared = "grounded models" if given_share is None else "adapters"
    remark = f"{kind} {size} over {models} {compared}" if models > 1 else f"fewer than two {compared}"
    if given_share is not None and not np.isnan(given_share):
        remark += f"; given the true share, ρ = {given_share:+.2f}"
    if given_share is not None:
        remark += "; adapters of one model cannot decide a claim about models"
    if void:
        verdict, remark = NO_VERDICT, void
    elif scenes < FEWEST_SCENES:
        verdict, remark = "undecided", f"fewer than {FEWEST_SCENES} scenes"
    elif models >= FEWEST_MODELS and p < 0.05 and given_share is None:
        verdict = "holds" if rho * sign > 0 else "fails"
    else:
        verdict = "undecided"
    row = [text, scope, paper, "Spearman's ρ", rho, np.nan, np.nan, np.nan, verdict, remark]
    return pd.DataFrame([row], columns=COLUMNS)
