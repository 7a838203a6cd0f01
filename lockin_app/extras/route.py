"""`08_route`, which traces the old place through layers and heads."""

import numpy as np
import pandas as pd

from lockin_app.planning.notebook import Jobs, Notebook
from lockin_app.report.findings import as_share, carrier, memory
from lockin_measure.params import Params
from lockin_measure.storage.tables import Tables
from lockin_utils.study import plan, route
from lockin_utils.study.attention import attention_jobs
from lockin_utils.study.run import Run
from lockin_utils.study.tracing import description_jobs, trace_jobs


def _has_a_route_section(run: Run) -> bool:
    return run.params.route is not None


def _sweep_jobs(run: Run) -> Jobs:
    sweeps = route.sweeps(run).values()
    return [job for sweep in sweeps for job in trace_jobs(run, sweep.trials, sweep.interventions, sweep.toward)]


def _traces(run: Run) -> Jobs:
    """A sweep cannot be listed before the model's heads are counted, which is a job too."""
    counting = run.measurements.pending(description_jobs(run, route.for_maps(run).stale.head(1)))
    return counting or _sweep_jobs(run)


def _guessed_heads(run: Run) -> route.HeadSets:
    """Spread over the later half of the model, where the chosen ones have been found."""
    heads, count = route.every_head(run), route.settings(run).heads
    indices = np.linspace(len(heads) // 2, len(heads) - 1, count).astype(int)
    return route.head_sets(run, pd.DataFrame([heads[index] for index in indices], columns=["layer", "head"]))


def _route_passes(run: Run) -> list[Jobs]:
    sets, maps, tested = _guessed_heads(run), route.for_maps(run), route.for_testing(run)
    any_window = next(iter(route.sweeps(run)["windows"].interventions.values()))
    passes = [
        _sweep_jobs(run),
        trace_jobs(run, tested.stale, route.head_patches(run, sets), tested.valid),
        description_jobs(run, pd.concat([maps.stale, maps.valid])),  # as costly as reading their heads
        trace_jobs(run, pd.concat([tested.stale, tested.valid]), route.remedies(run, sets, any_window)),
    ]
    if plan.looks_inside(run):
        passes.append(trace_jobs(run, tested.stale, route.patch_of_the_rest(run, sets), tested.valid))
        passes.append(attention_jobs(run, tested.stale, sets["chosen heads", 0]))
    if run.task.has_marks and run.params.is_english:
        passes += _number_heads_passes(run)
    return passes


def _number_heads_passes(run: Run) -> list[Jobs]:
    single_heads, patches = route.sweeps(run)["heads"].interventions, route.head_patches(run, _guessed_heads(run))
    choosing, tested = route.about_places(run, route.for_choosing(run)), route.for_testing(run)
    testing = [trace_jobs(run, own.stale, patches, own.valid) for own in (tested, route.about_places(run, tested))]
    return [trace_jobs(run, choosing.stale, single_heads, choosing.valid), *testing]


def _silencing(tables: Tables, params: Params) -> str:
    right = tables["route_remedies"].set_index(["condition", "arm"]).right
    stale, valid = right["stale"], right["valid"]
    return (
        f"Silencing the chosen ones takes the share of right answers from {stale['nothing']:.0%} to "
        f"{stale['chosen heads']:.0%} under an outdated {carrier(params)}, and from {valid['nothing']:.0%} to "
        f"{valid['chosen heads']:.0%} under a true one."
    )


def _finding(tables: Tables, params: Params) -> str:
    if "route_carried" not in tables:
        return ""
    note = tables["route_map"].query("span == 'note'")
    still_there = note.layer[note.gap_closed > 0.5]
    where = f"Most of the old {memory(params)}'s pull stays in the {carrier(params)} until layer {still_there.max()}. "
    carried = tables["route_carried"].set_index("arm").gap_closed
    heads = tables["route_heads"]
    helpful = heads.gap_closed.clip(lower=0)
    share = as_share(carried["chosen heads"])
    rest = ""
    if "route_rest" in tables:
        rest = f" All the others together take back {as_share(tables['route_rest'].gap_closed.item())}."
    return (
        f"{where if len(still_there) else ''}Giving {heads.chosen.sum()} chosen attention heads of {len(heads)} what "
        f"they write under a true {carrier(params)} takes back {share} of its pull on other scenes, and as many "
        f"random ones {carried['random heads']:.0%}. Patched one at a time, the chosen ones have "
        f"{helpful[heads.chosen].sum() / helpful.sum():.0%} of the effect of all heads that help.{rest} "
        f"{_silencing(tables, params)}"
    )


NOTEBOOKS = [
    Notebook(
        name="08_route",
        is_default=_has_a_route_section,
        why_not=route.why_no_route,
        traces=_traces,
        guessed_passes=_route_passes,
        finding=_finding,
    ),
]
