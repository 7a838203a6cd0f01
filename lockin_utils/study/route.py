"""The experiments of `08_route`, as data, so that they are measured with the rest of a study."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_utils.analysis.stats import estimate
from lockin_utils.model.edits import Block, Edit
from lockin_utils.params import RouteParams
from lockin_utils.study import plan, tracing
from lockin_utils.study.jobs import Job
from lockin_utils.study.run import Run
from lockin_utils.tasks import ANSWER, CLICK, IMAGE, NOTE, QUESTION, SPANS

Head = tuple[int, int]  # its layer, and its number there
READERS = {NOTE: (IMAGE, QUESTION, ANSWER), IMAGE: (NOTE, QUESTION, ANSWER)}  # of each source: all the rest
WINDOWS, STOPS = 5, 15  # a window is a fifth of the depth, and moves by a fifteenth


class Trials(NamedTuple):
    """The same items, under each note."""

    stale: pd.DataFrame
    valid: pd.DataFrame
    reference: pd.DataFrame


def has_route(run: Run) -> bool:
    return run.params.route is not None and plan.has_edits(run)


def settings(run: Run) -> RouteParams:
    if run.params.route is None:
        untraced = "This study does not trace the route. Add `route: {}` to its params, and run it again."
        raise LockinError(plan.why_no_edits(run, untraced))
    plan.require_edits(run)
    return run.params.route


def _spread_over_scenes(run: Run, cohort: str, count: int) -> Trials:
    """Every scene gives an item before any gives the next, and the answers take turns. Outcomes play no part."""
    stale = run.select("stale", cohort)
    if run.params.task == CLICK:
        stale = stale[[true.text != old.text for true, old in stale.answers]]
    answer_turn = (pd.factorize(stale.scene)[0] + pd.factorize(stale.correct)[0]) % stale.correct.nunique()
    order = stale.assign(lap=stale.groupby(["scene", "correct"]).cumcount(), answer_turn=answer_turn)
    items = order.sort_values(["lap", "answer_turn"], kind="stable").head(count)[["item"]]
    return Trials(*(items.merge(run.select(name, cohort)) for name in ("stale", "valid", "irrelevant")))


def for_choosing(run: Run) -> Trials:
    """The heads and the window are chosen on these. No page of theirs is tested."""
    return _spread_over_scenes(run, "behavior", settings(run).choosing)


def for_testing(run: Run) -> Trials:
    return _spread_over_scenes(run, "geometry", settings(run).testing)


def for_maps(run: Run) -> Trials:
    return _spread_over_scenes(run, "geometry", settings(run).maps)


def every_head(run: Run) -> list[Head]:
    return tracing.heads(run, for_maps(run).stale)


def patches(run: Run) -> dict[tuple[str, int], Edit]:
    return {(span, layer): Edit((layer,), span=span) for span in SPANS for layer in range(run.meter.card["depth"])}


def blocks(run: Run, source: str, extents: tuple[str, ...] = ("window", "onward")) -> dict[tuple[str, int, int], Block]:
    """Under (extent, first layer, last layer). Recurrent layers have no attention, and are left as they are."""
    depth = run.meter.card["depth"]
    with_attention = {layer for layer, _ in every_head(run)}
    widths = {"window": max(depth // WINDOWS, 1), "onward": depth}
    found = {}
    for extent in extents:
        for first in range(0, depth, max(depth // STOPS, 1)):
            layers = range(first, min(first + widths[extent], depth))
            found[extent, first, layers[-1]] = Block(tuple(sorted(with_attention & {*layers})), READERS[source], source)
    return found


def _after_the_note(run: Run) -> tuple[str, ...]:
    is_before_the_image = run.params.has_history and run.params.history_place == "before"
    return (IMAGE, QUESTION, ANSWER) if is_before_the_image else (QUESTION, ANSWER)


def _patched(run: Run, heads: list[Head]) -> list[Edit]:
    return [Edit((layer,), span=_after_the_note(run), head=head) for layer, head in heads]


def _silenced(run: Run, heads: list[Head]) -> list[Edit]:
    return [replace(patch, reference=np.zeros(())) for patch in _patched(run, heads)]


def single_heads(run: Run) -> dict[Head, list[Edit]]:
    return {head: _patched(run, [head]) for head in every_head(run)}


def ranked_heads(run: Run) -> pd.DataFrame:
    """Each head's share of the gap when it is patched alone, the largest first."""
    stale, valid, _ = for_choosing(run)
    patched = tracing.trace(run, stale, single_heads(run), valid, ["layer", "head"])
    shares = estimate(patched.assign(gap_closed=patched.margin_change), "gap_closed", ["layer", "head"], per="gap")
    return shares.sort_values("gap_closed", ascending=False, kind="stable", ignore_index=True)


def best_window(run: Run) -> Block:
    """The one in which blocking the note raises the margin most."""
    windows = blocks(run, NOTE, ("window",))
    blocked = tracing.trace(run, for_choosing(run).stale, windows, names=["extent", "first", "last"])
    gains = blocked.groupby(["extent", "first", "last"], sort=False).margin_change.mean()
    return list(windows.values())[int(gains.argmax())]


def head_sets(run: Run) -> dict[tuple[str, int], list[Head]]:
    """Under (arm, draw): the chosen heads, and as many others from the same stretch of layers."""
    own = settings(run)
    ranked = [(int(layer), int(head)) for layer, head in ranked_heads(run)[["layer", "head"]].to_numpy()]
    if 2 * own.heads > len(ranked):
        raise LockinError(f"route.heads: this model has {len(ranked)} heads, so choose at most {len(ranked) // 2}.")
    chosen, others = ranked[: own.heads], sorted(ranked[own.heads :])
    near = [head for head in others if min(chosen)[0] <= head[0] <= max(chosen)[0]]
    pool = near if len(near) >= own.heads else others
    sets = {("chosen heads", 0): chosen}
    for draw in range(own.draws):
        drawn = np.random.default_rng([run.params.seed, 9, draw]).permutation(len(pool))[: own.heads]
        sets["random heads", draw] = [pool[index] for index in drawn]
    return sets


def head_patches(run: Run) -> dict[tuple[str, int], list[Edit]]:
    return {name: _patched(run, heads) for name, heads in head_sets(run).items()}


def remedies(run: Run) -> dict[tuple[str, int], Sequence[Edit | Block]]:
    """Under (arm, draw). None of them needs a second run."""
    every_layer = next(iter(blocks(run, NOTE, ("onward",)).values()))
    silenced = {name: _silenced(run, heads) for name, heads in head_sets(run).items()}
    return {("nothing", 0): [], **silenced, ("window", 0): [best_window(run)], ("every layer", 0): [every_layer]}


def worked_interventions(run: Run) -> dict[str, Edit | Block]:
    """Those that the notebook writes out by hand."""
    depth = run.meter.card["depth"]
    with_attention = tuple(sorted({layer for layer, _ in every_head(run)}))
    return {
        "the place, after the first layer": Edit((0,), span="place"),
        "the place, after the last layer": Edit((depth - 1,), span="place"),
        "the answer cannot read the note": Block(with_attention, ANSWER, NOTE),
    }


def stages(run: Run) -> Iterator[list[Job]]:
    """Each stage's jobs can be listed only once those before it are measured."""
    choosing, testing, maps = for_choosing(run), for_testing(run), for_maps(run)
    yield tracing.description_jobs(run, maps.stale.head(1))
    yield [
        *tracing.trace_jobs(run, choosing.stale, single_heads(run), choosing.valid),
        *tracing.trace_jobs(run, choosing.stale, blocks(run, NOTE, ("window",))),
    ]
    jobs = [
        *tracing.trace_jobs(run, maps.stale.head(1), worked_interventions(run), maps.valid.head(1)),
        *tracing.trace_jobs(run, maps.stale, patches(run), maps.valid),
        *tracing.trace_jobs(run, maps.stale, blocks(run, NOTE)),
        *tracing.trace_jobs(run, maps.reference, blocks(run, IMAGE)),
        *tracing.trace_jobs(run, testing.stale, head_patches(run), testing.valid),
        *tracing.trace_jobs(run, pd.concat([testing.stale, testing.valid]), remedies(run)),
    ]
    sets = head_sets(run)
    for layer, head in sets["chosen heads", 0] + sets["random heads", 0]:
        jobs += tracing.span_jobs(run, pd.concat([maps.stale, maps.valid]), None, [layer], head)
    yield jobs
