"""One row per item at force +3: all that the example figure, the gallery and the inspector show of a case."""

import numpy as np
import pandas as pd

from lockin_measure.stimuli.annotations import CORNERS, EARLIER, OLD
from lockin_utils.analysis.geometry import captured, energy
from lockin_utils.analysis.scoring import against, by_rule
from lockin_utils.study.run import Run

OUTCOMES = LOCKED, STAYED, OTHER, WRONG = ("locked", "stayed correct", "other answer", "wrong from the start")


def case_table(run: Run) -> pd.DataFrame:
    """Under the leading rule."""
    reference = run.select("irrelevant")
    leading = f"rule == '{run.params.rule}'"
    pairs = against(run.select("stale"), reference).query(leading).reset_index(drop=True)
    outcome = np.select([~pairs.grounded, pairs.locked, pairs.right], [WRONG, LOCKED, STAYED], OTHER)
    pairs = pairs.assign(outcome=outcome, reference=by_rule(reference).query(leading).predicted.to_numpy())
    decision = [
        "correct",
        "outdated",
        "outcome",
        "reference",
        "predicted",
        "reference_margin",
        "margin",
        "margin_change",
    ]
    for name in reference.filter(["reply", "x", "y"]):
        pairs[f"reference_{name}"] = reference[name]
        decision += [f"reference_{name}", name]
    screens = run.items.filter(["item", "outdated_place", "image", "earlier", *CORNERS, *EARLIER, *OLD])
    return pairs[["item", "scene", "cohort", "fold", "target", "note", "question", *decision]].merge(screens)


def with_geometry(run: Run, cases: pd.DataFrame) -> pd.DataFrame:
    """Add the relative displacement, and per layer its share in directions that never saw the case's scene."""
    reference = run.states("irrelevant")
    displacement = run.states("stale") - reference
    shares = np.zeros(displacement.shape[:2])
    for fold, rows in cases.groupby("fold").indices.items():
        shares[rows] = captured(run.basis(fold), displacement[rows])[..., -1] / energy(displacement[rows])
    relative = np.sqrt(energy(displacement) / energy(reference)).mean(axis=1)
    return cases.assign(relative=relative, **{f"share_{layer}": shares[:, i] for i, layer in enumerate(run.layers)})
