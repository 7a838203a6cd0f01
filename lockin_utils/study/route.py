"""The items and the interventions of `08_route`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array
from lockin_measure.model import Block, Edit
from lockin_measure.params import RouteParams
from lockin_measure.stimuli import design
from lockin_measure.tasks import ANSWER, IMAGE, NOTE, QUESTION, SPANS
from lockin_utils.analysis.stats import estimate
from lockin_utils.study import plan, tracing
from lockin_utils.study.attention import Head
from lockin_utils.study.run import Run

HeadSets = dict[tuple[str, int], list[Head]]  # under (arm, draw)
READERS = {NOTE: (IMAGE, QUESTION, ANSWER), IMAGE: (NOTE, QUESTION, ANSWER)}  # of each source: all the rest
CONDITIONS = ("stale", "valid", "irrelevant")
WINDOWS, STOPS = 5, 15  # a window is a fifth of the depth, and moves by a fifteenth


class Trials(NamedTuple):
    """The same items, under each note."""

    stale: pd.DataFrame
    valid: pd.DataFrame
    reference: pd.DataFrame


class Sweep(NamedTuple):
    """The arguments of a `trace`, after its run."""

    trials: pd.DataFrame
    interventions: Mapping[Any, Any]
    toward: pd.DataFrame | None
    names: tuple[str, ...]


def why_no_route(run: Run) -> str:
    """Empty if the study can be traced."""
    shows_old_screens = run.params.history and run.params.history.screenshots
    reason = "The two runs of a trace may differ only in the place, so set history.screenshots to 0."
    return plan.why_no_edits(run, reason if shows_old_screens else "")


def settings(run: Run) -> RouteParams:
    """The `route` section of the params, or its defaults."""
    if reason := why_no_route(run):
        raise LockinError(reason)
    return run.params.route or RouteParams()


def _spread_over_scenes(run: Run, cohort: str, count: int) -> Trials:
    """Every scene gives an item before any gives the next, and the answers take turns. Outcomes play no part."""
    stale = run.select("stale", cohort)
    if "answers" in stale:  # two clicks that are worded alike have no token to judge
        stale = stale[[true.text != old.text for true, old in stale.answers]]
    scene_numbers, _ = pd.factorize(stale.scene)
    answer_numbers, answers = pd.factorize(stale.correct)
    answer_turn = (scene_numbers + answer_numbers) % len(answers)
    order = stale.assign(lap=stale.groupby(["scene", "correct"]).cumcount(), answer_turn=answer_turn)
    items = order.sort_values(["lap", "answer_turn"], kind="stable").head(count)[["item"]]
    return Trials(*(items.merge(run.select(name, cohort)) for name in CONDITIONS))


def for_choosing(run: Run) -> Trials:
    """The heads and the window are chosen on these. No page of theirs is tested."""
    return _spread_over_scenes(run, "behavior", settings(run).choosing)


def for_testing(run: Run) -> Trials:
    return _spread_over_scenes(run, "geometry", settings(run).testing)


def for_maps(run: Run) -> Trials:
    return _spread_over_scenes(run, "geometry", settings(run).maps)


def about_places(run: Run, trials: Trials) -> Trials:
    """The same controls, asked for as `top` or `bottom` under a note. Those in neither half are left out."""
    items = trials.stale[["item"]].merge(run.items)
    return Trials(*(design.about_halves(run.params, items, "vertical", name) for name in CONDITIONS))


def every_head(run: Run) -> list[Head]:
    return tracing.heads(run, for_maps(run).stale)


def patches(run: Run) -> dict[tuple[str, int], Edit]:
    return {(span, layer): Edit((layer,), span=span) for span in SPANS for layer in range(run.depth)}


def blocks(run: Run, source: str, extents: tuple[str, ...] = ("window", "onward")) -> dict[tuple[str, int, int], Block]:
    """Under (extent, first layer, last layer). Recurrent layers have no attention, and are left as they are."""
    depth = run.depth
    with_attention = {layer for layer, _ in every_head(run)}
    widths = {"window": max(depth // WINDOWS, 1), "onward": depth}
    found = {}
    for extent in extents:
        for first in range(0, depth, max(depth // STOPS, 1)):
            layers = range(first, min(first + widths[extent], depth))
            found[extent, first, layers[-1]] = Block(tuple(sorted(with_attention & {*layers})), READERS[source], source)
    return found


def _after_the_note(run: Run) -> tuple[str, ...]:
    """The spans in which heads are patched. Marks take the answer alone, which a history and a note have in common."""
    if run.task.has_marks:
        return (ANSWER,)
    is_before_the_image = run.params.has_history and run.params.history_place == "before"
    return (IMAGE, QUESTION, ANSWER) if is_before_the_image else (QUESTION, ANSWER)


def _patched(run: Run, heads: list[Head]) -> list[Edit]:
    return [Edit((layer,), span=_after_the_note(run), head=head) for layer, head in heads]


def _silenced(run: Run, heads: list[Head]) -> list[Edit]:
    return [replace(patch, reference=np.zeros(())) for patch in _patched(run, heads)]


def sweeps(run: Run) -> dict[str, Sweep]:
    """The traces that rest on no choice. They are most of the route's cost, so they are measured with the study."""
    choosing, maps, extents = for_choosing(run), for_maps(run), ("extent", "first", "last")
    single_heads = {head: _patched(run, [head]) for head in every_head(run)}
    return {
        "heads": Sweep(choosing.stale, single_heads, choosing.valid, ("layer", "head")),
        "windows": Sweep(choosing.stale, blocks(run, NOTE, ("window",)), None, extents),
        "map": Sweep(maps.stale, patches(run), maps.valid, ("span", "layer")),
        NOTE: Sweep(maps.stale, blocks(run, NOTE), None, extents),
        IMAGE: Sweep(maps.reference, blocks(run, IMAGE), None, extents),
    }


def ranked_heads(run: Run, trials: Trials | None = None) -> pd.DataFrame:
    """Each head's share of the gap when it is patched alone, the largest first. By default, `for_choosing` is used.

    A head whose effect is below the dtype's rounding is not `resolved`, and comes last.
    """
    trials = trials or for_choosing(run)
    alone = tracing.trace(run, *sweeps(run)["heads"]._replace(trials=trials.stale, toward=trials.valid))
    shares = estimate(alone.assign(gap_closed=alone.margin_change), "gap_closed", ["layer", "head"], per="gap")
    means = alone.groupby(["layer", "head"], sort=False)[["margin_change", "rounding"]].mean()
    shares["resolved"] = (means.margin_change.abs() > means.rounding).to_numpy()
    return shares.sort_values(["resolved", "gap_closed"], ascending=False, kind="stable", ignore_index=True)


def best_window(run: Run) -> Block:
    """The one in which blocking the note raises the margin most."""
    windows = sweeps(run)["windows"]
    gains = tracing.trace(run, *windows).groupby(list(windows.names), sort=False).margin_change.mean()
    return list(windows.interventions.values())[int(gains.argmax())]


def head_sets(run: Run, chosen: pd.DataFrame | None = None) -> HeadSets:
    """The `chosen` rows of `ranked_heads`, by default its first, and draws of as many others from the same layers."""
    own, every = settings(run), every_head(run)
    chosen = ranked_heads(run).query("resolved").head(own.heads) if chosen is None else chosen
    heads = [(int(layer), int(head)) for layer, head in chosen[["layer", "head"]].to_numpy()]
    if not heads:
        raise LockinError("No head's effect is above the rounding of this dtype. Trace it with model.dtype: float32.")
    if 2 * len(heads) > len(every):
        raise LockinError(f"route.heads: this model has {len(every)} heads, so choose at most {len(every) // 2}.")
    others = [head for head in every if head not in heads]
    layers = [layer for layer, _ in heads]
    near = [(layer, head) for layer, head in others if min(layers) <= layer <= max(layers)]
    pool = near if len(near) >= len(heads) else others
    sets = {("chosen heads", 0): heads}
    for draw in range(own.draws):
        drawn = np.random.default_rng([run.params.seed, 9, draw]).permutation(len(pool))[: len(heads)]
        sets["random heads", draw] = [pool[index] for index in drawn]
    return sets


def head_patches(run: Run, sets: HeadSets | None = None) -> dict[tuple[str, int], list[Edit]]:
    return {name: _patched(run, heads) for name, heads in (sets or head_sets(run)).items()}


def patch_of_the_rest(run: Run, sets: HeadSets) -> dict[str, list[Edit]]:
    """Every head that was not chosen, in one intervention."""
    return {"all other heads": _patched(run, [head for head in every_head(run) if head not in sets["chosen heads", 0]])}


def head_outputs(run: Run, trials: pd.DataFrame, heads: list[Head]) -> dict[Head, Array]:
    """What each head writes at the last token, [trials, 1, d]."""
    states = tracing.head_states(run, trials, None, [([layer], head) for layer, head in heads])
    return {head: np.array(own)[:, 0] for head, own in zip(heads, states, strict=True)}


def remedies(
    run: Run, sets: HeadSets | None = None, window: Block | None = None
) -> dict[tuple[str, int], Sequence[Edit | Block]]:
    """Under (arm, draw). None of them needs a second run. The `window` is by default the best."""
    every_layer = next(iter(blocks(run, NOTE, ("onward",)).values()))
    silenced = {name: _silenced(run, heads) for name, heads in (sets or head_sets(run)).items()}
    return {
        ("nothing", 0): [],
        **silenced,
        ("window", 0): [window or best_window(run)],
        ("every layer", 0): [every_layer],
    }
