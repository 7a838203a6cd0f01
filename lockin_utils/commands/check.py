"""`lockin check`: a minute on a few scenes, to learn whether hours on all of them are worth it."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lockin_utils.analysis.gate import DOES_NOT, GROUNDS, TOO_FEW, Gate, grounding
from lockin_utils.analysis.scoring import against, answer_offsets, score
from lockin_utils.analysis.stats import estimate
from lockin_utils.guard import LEAST_MASS
from lockin_utils.model.edits import Edit
from lockin_utils.stimuli.images import open_screenshot
from lockin_utils.study import plan
from lockin_utils.study.keys import query_of
from lockin_utils.study.run import Run

SECONDS = 50
MOST_SCENES = 40
OUTLOOKS = {GROUNDS: (True, "seems to ground"), TOO_FEW: (None, TOO_FEW), DOES_NOT: (False, "does not seem to ground")}
# Per item of the subsample, from `plan`: prompts read, and edits in units of one late-layer replay.
FOLLOW_UP_PROMPTS, FOLLOW_UP_EDITS, SWEEP_EDITS = 17, 60, 280


def _sample(run: Run) -> tuple[pd.DataFrame, dict[str, float]]:
    """Scored reference and stale trials of as many scenes as the time allows, and the seconds that each step takes."""
    engine = run.meter.engine
    design = run.design.query("condition == 'irrelevant' or force == 3")
    parts = []
    spent = np.zeros(2)  # on images, and on prompts
    start = time.monotonic()
    for _, trials in design.sample(frac=1, random_state=0).groupby("image", sort=False):
        began = time.monotonic()
        screen = engine.see(open_screenshot(run.folder / trials.image.iloc[0]))
        seen = time.monotonic()
        primed = engine.read(screen, [query_of(trial) for trial in trials.to_dict("records")])
        spent += seen - began, time.monotonic() - seen
        parts.append(run.with_logits(trials, [vars(each.reading) for each in primed]))
        if len(parts) >= MOST_SCENES or (len(parts) > 2 and time.monotonic() - start > SECONDS):
            break
    began = time.monotonic()
    engine.replay(primed[0], [Edit(run.layers, np.zeros((len(run.layers), engine.width)))] * 32)
    trials = pd.concat(parts)
    seconds = {
        "image": spent[0] / len(parts),
        "prompt": spent[1] / len(trials),
        "edit": (time.monotonic() - began) / 32,
    }
    return score(trials, answer_offsets(trials[trials.condition == "irrelevant"])), seconds


def _cost(run: Run, clean: float, seconds: dict[str, float]) -> str:
    items, card = run.items, run.meter.card
    extra = len(plan.subsample(run))
    behavior = (items.cohort == "behavior").sum()
    primed = behavior * len(plan.PRIMERS) if extra else 0
    images = items.image.nunique()
    clean = clean if run.has_geometry else 0
    edited_images = max(images * (1 - (1 - clean) ** (len(items) / images)), extra * images / len(items))
    counts = {
        "image": images + edited_images,
        "prompt": len(run.design) + behavior + primed + clean * len(items) + FOLLOW_UP_PROMPTS * extra,
        "edit": clean * len(items) * 2 * (6 + run.params.analysis.draws)
        + extra * (FOLLOW_UP_EDITS + clean * SWEEP_EDITS),
    }
    minutes = sum(counts[step] * seconds[step] for step in counts) / 60
    states = sum(len(job.fields) - 1 for job in run.state_jobs()) + primed * (len(run.layers) + card["depth"])
    scenes = sum(path.stat().st_size for path in (run.folder / "scenes").rglob("*") if path.is_file())
    megabytes = (2 * states * card["width"] + scenes) / 1e6 + 6  # the last for tables, figures and notebooks
    return f"about {minutes + 2:.0f} min on this device from nothing, and {megabytes:.0f} MB of disk"


def _findings(run: Run) -> Iterator[tuple[bool | None, str, str]]:
    card, rule = run.meter.card, run.params.rule
    _ = run.layers  # refuses a rank that the model cannot have
    yield (
        True,
        "model",
        f"{card['depth']} layers of width {card['width']}, {card['dtype']} on {run.meter.engine.device}",
    )
    yield True, "fast path", f"within {card['self_check']:.1e} of a plain forward"
    trials, seconds = _sample(run)
    reference = trials[trials.condition == "irrelevant"]
    mass, options = reference.option_mass.mean(), ", ".join(reference.options.iloc[0])
    advice = (
        "" if mass >= LEAST_MASS else "; the model wants to say something else, so change prompts.prefill or .question"
    )
    yield mass >= LEAST_MASS, "options", f"{options} are single tokens and hold {mass:.0%} of the probability{advice}"
    gate = Gate.from_table(grounding(reference), rule)
    good, outlook = OUTLOOKS[gate.outcome]
    yield good, "grounding", f"{outlook}, on {reference.scene.nunique()} scenes. {gate.detail}"
    pairs = against(trials[trials.condition == "stale"], reference)
    rate = estimate(pairs[pairs.rule == rule], "clean").iloc[0]
    cohort = "geometry" if run.has_geometry else "behavior"
    size = (run.items.cohort == cohort).sum()
    advice = "" if rate.clean else "; try harder screens"
    expected = f"about {rate.clean * size:.0f} ({rate.clean_low * size:.0f} to {rate.clean_high * size:.0f})"
    yield bool(rate.clean) or None, "clean cases", f"{expected} of {size} {cohort} items{advice}"
    yield True, "cost", _cost(run, pairs.groupby("item").clean.any().mean(), seconds)


def check(run: Run) -> bool:
    """Print each finding as it comes. False if one of them speaks against running the study."""
    passed = True
    for good, topic, finding in _findings(run):
        print(f"{'?' if good is None else 'ok' if good else 'NO':3}{topic:12} {finding}", flush=True)
        passed &= good is None or bool(good)
    return passed
