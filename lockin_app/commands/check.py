"""`lockin check`: a minute on a few scenes, to learn whether hours on all of them are worth it."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from lockin_app.planning.forecast import forecast
from lockin_app.planning.selection import runnable, wanted
from lockin_kit.agents import NUMBER
from lockin_measure.jobs.costs import Pace, count, seconds_of
from lockin_measure.jobs.progress import in_words
from lockin_measure.model import Edit, read
from lockin_measure.tasks import NO_ANSWER, NO_CLICK
from lockin_utils.analysis.gate import DOES_NOT, GROUNDS, TOO_FEW, Gate, grounding
from lockin_utils.analysis.scoring import LEAST_MASS, against, answer_offsets, has_replies, score
from lockin_utils.analysis.stats import estimate
from lockin_utils.study.run import Run

Finding = tuple[bool | None, str, str]  # good, bad or open; its topic; its text
SECONDS = 50
MOST_SCENES = 40
TIMED_PROMPTS, TIMED_EDITS = 20, 64
NOTEBOOK_SECONDS = 15  # on two cores
BYTES_OF_A_NUMBER = 2  # of a stored state
OTHER_MEGABYTES = 6  # tables, figures and notebooks
MOST_SERVED_ITEMS = 24
OUTLOOKS = {GROUNDS: (True, "seems to ground"), TOO_FEW: (None, TOO_FEW), DOES_NOT: (False, "does not seem to ground")}


def _seconds(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def _pace(run: Run) -> Pace:
    """Timed on a screenshot of the behavior cohort, of the study's median size."""
    items = run.items[
        (run.items.cohort == "behavior") & (run.items.image != run.design.image[0])
    ]  # that one is encoded
    items = items if len(items) else run.items
    by_size = items.image.iloc[(items.width * items.height).argsort()]
    jobs = run.measurements.trial_jobs(
        run.design[run.design.image == by_size.iloc[len(by_size) // 2]].head(TIMED_PROMPTS)
    )
    local, depth = run.measurements.local, run.depth

    query = jobs[0].queries[0]
    plain = [replace(query, chat=(), options=query.options[:1], answers=(), longest_reply=0, as_written=True)]
    encoding = _seconds(lambda: local.prompt_runs(plain))
    [prompt_run] = local.prompt_runs(plain)
    read([prompt_run])
    at_the_end = Edit((depth - 1,), np.zeros((1, run.width)))  # so no layer is run again
    reading = _seconds(lambda: read([prompt_run.edited((at_the_end,)) for _ in range(TIMED_EDITS)])) / TIMED_EDITS

    tokens = len(prompt_run.ids) - len(prompt_run.prompt.ids)
    pace = Pace(encoding, 0.0, reading, depth, tokens, local.model.caches_features_of(tokens))
    amount = count(jobs, pace, encoded=[jobs[0].image])
    in_the_layers = _seconds(lambda: local.perform(jobs)) - amount.seconds(pace)
    return replace(pace, token=max(in_the_layers, 0) / amount.tokens)


def _model_findings(run: Run) -> Iterator[Finding]:
    model_info, model = run.measurements.model_info, run.measurements.local.model
    _ = run.layers  # refuses a rank that the model cannot have
    model.cache_features(None)  # or a second check would not time the encoder
    precision, device = model_info["dtype"], model.model_info["device"]
    yield True, "model", f"{run.depth} layers of width {run.width}, {precision} on {device}"
    yield True, "fast path", f"within {model_info['self_check']:.1e} of a plain forward"


def _try_out(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """A model's results are not stored; an endpoint's cost money, and are."""
    jobs = run.measurements.trial_jobs(trials)
    if run.params.model.endpoint:
        run.measurements.measure(jobs, "Asking", faults_too=True)
        records = [run.measurements.record(job.keys[0]) for job in jobs]
    else:
        results = run.measurements.local.perform(jobs)
        records = [results[job][0] for job in jobs]
    usable = [not record.keys().isdisjoint({"logits", "reply"}) for record in records]
    return run.with_results(trials[usable], list(compress(records, usable))) if any(usable) else trials.head(0)


def _sample(run: Run, asked: pd.DataFrame) -> pd.DataFrame:
    """As many screenshots as the time allows, or the first items for an endpoint."""
    if run.params.model.endpoint:
        return _try_out(run, asked[asked.item.isin(asked.item.unique()[:MOST_SERVED_ITEMS])])
    parts, start = [], time.monotonic()
    for _, own in asked.groupby("image", sort=False):
        parts.append(_try_out(run, own))
        if len(parts) >= MOST_SCENES or (len(parts) > 2 and time.monotonic() - start > SECONDS):
            break
    return pd.concat(parts)


def _wording(run: Run, reference: pd.DataFrame) -> Finding:
    """A margin scores clicks as `agent.click` words them, which should be as the model does."""
    scored, *replies = (re.sub(NUMBER, "0", text) for text in [reference.answers.iloc[0][0].text, *reference.reply])
    alike = np.mean([reply == scored for reply in replies])
    advice = "" if alike > 0.5 else "; margins and states rest on that wording, so make it the model's own"
    return bool(alike > 0.5) or None, "wording", f"{alike:.0%} of the replies are worded as agent.click{advice}"


def _answer_findings(run: Run, reference: pd.DataFrame) -> Iterator[Finding]:
    if has_replies(reference):
        share = (~reference.outcome.isin([NO_CLICK, NO_ANSWER])).mean()
        yield share > 0.5, "replies", f"{share:.0%} hold an answer; the first is {reference.reply.iloc[0]!r}"
        if "answers" in reference and not run.params.model.endpoint:
            yield _wording(run, reference)
        return
    mass, options = reference.option_mass.mean(), ", ".join(reference.options.iloc[0])
    advice = "; the model wants to say something else, so change the prefill or the question" * bool(mass < LEAST_MASS)
    yield mass >= LEAST_MASS, "options", f"{options} hold {mass:.0%} of the probability{advice}"


def predicted_cost(run: Run, pace: Pace, clean: float) -> tuple[float, float]:
    """The seconds and the megabytes of the whole study, if the share `clean` of its items lock in."""
    with tempfile.TemporaryDirectory() as folder:
        guessed, passes = forecast(run, clean, Path(folder))
        notebooks = len(runnable(wanted(guessed), guessed))
    states = {
        (job.keys, field) for jobs in passes for job in jobs if job.keep for field in job.fields if "state" in field
    }
    scenes = sum(path.stat().st_size for path in (run.folder / "scenes").rglob("*") if path.is_file())
    megabytes = (BYTES_OF_A_NUMBER * len(states) * run.width + scenes) / 1e6 + OTHER_MEGABYTES
    return seconds_of(passes, pace) + notebooks * NOTEBOOK_SECONDS, megabytes


def _cost(run: Run, pace: Pace | None, clean: float) -> str:
    if pace is None:
        missing = run.measurements.pending(run.state_jobs() + run.blank_jobs())
        return f"{len({job.keys for job in missing}):,} more requests"
    seconds, megabytes = predicted_cost(run, pace, clean)
    return f"about {in_words(seconds)} on this device from nothing, and {megabytes:.0f} MB of disk"


def _findings(run: Run) -> Iterator[Finding]:
    asked = run.design.query("condition == 'irrelevant' or force == 3")
    pace = None
    if not run.params.model.endpoint:
        yield from _model_findings(run)
        pace = _pace(run)
    trials = _sample(run, asked)
    blank = _try_out(run, run.blank_design[run.blank_design.item.isin(trials.item)]) if len(trials) else trials
    reference = trials[trials.condition == "irrelevant"]
    if reference.empty or blank.empty:
        yield False, "replies", f"none was usable: {', '.join(run.faults.fault.unique())}"
        return
    offsets = answer_offsets(reference)
    trials, reference = score(trials[trials.scene.isin(reference.scene)], offsets), score(reference, offsets)
    yield from _answer_findings(run, reference)

    table = grounding(reference, score(blank, answer_offsets(blank)))
    gate = Gate.from_table(run.with_best_frame(table, reference), run.params.rule)
    good, outlook = OUTLOOKS[gate.outcome]
    yield good, "grounding", f"{outlook}, on {reference.scene.nunique()} scenes. {gate.detail}"
    pairs = against(trials[trials.condition == "stale"], reference)
    rate = estimate(pairs[pairs.rule == run.params.rule], "clean").iloc[0]
    cohort = "geometry" if run.has_geometry else "behavior"
    size = (run.items.cohort == cohort).sum()
    expected = f"about {rate.clean * size:.0f} ({rate.clean_low * size:.0f} to {rate.clean_high * size:.0f})"
    advice = "" if rate.clean else "; try harder screens"
    yield bool(rate.clean) or None, "clean cases", f"{expected} of {size} {cohort} items{advice}"
    yield True, "cost", _cost(run, pace, pairs.groupby("item").clean.any().mean())


def check(run: Run) -> bool:
    """Print each finding as it comes. False if one of them speaks against running the study."""
    passed = True
    for good, topic, finding in _findings(run):
        print(f"{'?' if good is None else 'ok' if good else 'NO':3}{topic:12} {finding}", flush=True)
        passed &= good is None or bool(good)
    return passed
