"""`lockin check`: a minute on a few scenes, to learn whether hours on all of them are worth it."""

import re
import time
from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd

from lockin_kit.agents import NUMBER
from lockin_utils.analysis.gate import DOES_NOT, GROUNDS, TOO_FEW, Gate, grounding
from lockin_utils.analysis.scoring import against, answer_offsets, has_replies, score
from lockin_utils.analysis.stats import estimate
from lockin_utils.guard import LEAST_MASS
from lockin_utils.model.edits import Edit
from lockin_utils.study.costs import Pace, cost_in_words
from lockin_utils.study.keys import query_of
from lockin_utils.study.progress import in_words
from lockin_utils.study.run import Run
from lockin_utils.study.serving import EndpointMeter
from lockin_utils.tasks import CLICK, NO_ANSWER, NO_CLICK

Finding = tuple[bool | None, str, str]  # good, bad or open; its topic; its text
SECONDS = 50
MOST_SCENES = 40
MOST_SERVED_ITEMS = 24
OUTLOOKS = {GROUNDS: (True, "seems to ground"), TOO_FEW: (None, TOO_FEW), DOES_NOT: (False, "does not seem to ground")}


def _sample(run: Run) -> tuple[pd.DataFrame, Pace]:
    """Scored reference and stale trials of as many scenes as the time allows, and how long each step takes."""
    engine = run.meter.engine
    engine.eyes.shelf = None  # or a second check would not time the encoder
    design = run.design.query("condition == 'irrelevant' or force == 3")
    parts = []
    spent = np.zeros(3)  # on new screenshots, on known ones, and on prompts
    start = time.monotonic()
    for image, trials in design.sample(frac=1, random_state=0).groupby("image", sort=False):
        queries = [query_of(trial) for trial in trials.to_dict("records")]
        marks = [time.monotonic()]
        for _ in ("new", "known"):
            screen = run.meter.see(str(image), queries[0])
            marks.append(time.monotonic())
        primed = engine.read(screen, queries)
        spent += np.diff([*marks, time.monotonic()])
        parts.append(run.with_logits(trials, [vars(each.reading) for each in primed]))
        if len(parts) >= MOST_SCENES or (len(parts) > 2 and time.monotonic() - start > SECONDS):
            break
    began = time.monotonic()
    engine.replay(primed[0], [Edit(run.layers, np.zeros((len(run.layers), engine.width)))] * 32)
    edit = (time.monotonic() - began) / 32
    trials = pd.concat(parts)
    pace = Pace(spent[0] / len(parts), spent[1] / len(parts), spent[2] / len(trials), edit)
    return score(trials, answer_offsets(trials[trials.condition == "irrelevant"])), pace


def _model_findings(run: Run) -> Iterator[Finding]:
    card = run.meter.card
    _ = run.layers  # refuses a rank that the model cannot have
    yield (
        True,
        "model",
        f"{card['depth']} layers of width {card['width']}, {card['dtype']} on {run.meter.engine.device}",
    )
    yield True, "fast path", f"within {card['self_check']:.1e} of a plain forward"


def _findings(run: Run) -> Iterator[Finding]:
    rule = run.params.rule
    yield from _model_findings(run)
    trials, pace = _sample(run)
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
    yield True, "cost", cost_in_words(run, pairs.groupby("item").clean.any().mean(), pace)


def _try_out(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """Trials of one screenshot. A model's results are not stored; an endpoint's cost money, and are."""
    jobs = run.meter.trial_jobs(trials)
    if isinstance(run.meter, EndpointMeter):
        records = {job.keys[0]: run.meter.record(job.keys[0]) for job in jobs}
    else:
        records = {job.keys[0]: own[0] for job, own in run.meter.perform(jobs).items()}
    usable = [not records[job.keys[0]].keys().isdisjoint({"logits", "reply"}) for job in jobs]
    return run.with_logits(trials[usable], [records[job.keys[0]] for job in compress(jobs, usable)])


def _wording(run: Run, reference: pd.DataFrame) -> Finding:
    """A margin scores clicks as `agent.click` words them, which should be as the model does."""
    scored, *replies = (re.sub(NUMBER, "0", text) for text in [reference.answers.iloc[0][0].text, *reference.reply])
    alike = np.mean([reply == scored for reply in replies])
    advice = "" if alike > 0.5 else "; margins and states rest on that wording, so make it the model's own"
    return bool(alike > 0.5) or None, "wording", f"{alike:.0%} of the replies are worded as agent.click{advice}"


def _conversation_findings(run: Run) -> Iterator[Finding]:
    """For clicks, histories and endpoints, on the first screenshots of the behavior cohort."""
    asked = run.design.query("cohort == 'behavior' and (condition == 'irrelevant' or force == 3)")
    asked = asked[asked.image.isin(asked.image.unique()[:MOST_SCENES])]
    blank = run.blank_design[run.blank_design.item.isin(asked.item)]
    is_served = isinstance(run.meter, EndpointMeter)
    if isinstance(run.meter, EndpointMeter):
        asked = asked[asked.item.isin(asked.item.unique()[:MOST_SERVED_ITEMS])]
        blank = blank[blank.item.isin(asked.item)]
        run.meter.ask_again(run.meter.trial_jobs(pd.concat([asked, blank])))
    else:
        yield from _model_findings(run)
    parts: list[pd.DataFrame] = []
    start = time.monotonic()
    for _, own in asked.groupby("image", sort=False):
        parts.append(_try_out(run, own))
        if len(parts) > 2 and time.monotonic() - start > SECONDS / 2:
            break
    trials = pd.concat(parts)
    seconds = (time.monotonic() - start) / max(len(trials), 1)
    blanks = [_try_out(run, own) for _, own in blank[blank.item.isin(trials.item)].groupby("image")]
    reference = trials[trials.condition == "irrelevant"]
    if reference.empty or not sum(map(len, blanks)):
        yield False, "replies", f"none was usable: {', '.join(run.faults.fault.unique())}"
        return
    offsets = answer_offsets(reference)
    trials, reference = score(trials, offsets), score(reference, offsets)
    if has_replies(reference):
        read = ~reference.outcome.isin([NO_CLICK, NO_ANSWER])
        yield (
            read.mean() > 0.5,
            "replies",
            f"{read.mean():.0%} hold an answer; the first is {reference.reply.iloc[0]!r}",
        )
    if run.params.task == CLICK and not is_served:
        yield _wording(run, reference)
    guesses = pd.concat(blanks)
    table = grounding(reference, score(guesses, answer_offsets(guesses)))
    gate = Gate.from_table(run.with_best_frame(table, reference), run.params.rule)
    good, outlook = OUTLOOKS[gate.outcome]
    yield good, "grounding", f"{outlook}, on {reference.scene.nunique()} scenes. {gate.detail}"
    pairs = against(trials[trials.condition == "stale"], reference).query("rule == @run.params.rule")
    yield bool(pairs.clean.any()) or None, "clean cases", f"{pairs.clean.sum()} of {len(pairs)} items"
    count = len({job.keys for job in run.meter.pending(run.state_jobs() + run.blank_jobs())})
    rest = "the edits and the route" if run.params.route else "the edits"
    yield True, "cost", f"{count:,} more requests" if is_served else f"about {in_words(count * seconds)}, and {rest}"


def check(run: Run) -> bool:
    """Print each finding as it comes. False if one of them speaks against running the study."""
    passed = True
    is_a_conversation = run.params.has_history or run.params.model.endpoint
    for good, topic, finding in _conversation_findings(run) if is_a_conversation else _findings(run):
        print(f"{'?' if good is None else 'ok' if good else 'NO':3}{topic:12} {finding}", flush=True)
        passed &= good is None or bool(good)
    return passed
