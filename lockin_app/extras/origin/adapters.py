"""Adapters that differ in how often their training's histories were true, and what is measured of each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.params import OriginParams, Params, with_changes
from lockin_measure.stimuli import design
from lockin_measure.stimuli.prompts import settings_of, with_others
from lockin_utils.analysis.concentration import concentration_terms
from lockin_utils.analysis.geometry import energy
from lockin_utils.study.run import Run

START, TRAINED, CURED = "start", "trained", "cured"


@dataclass(frozen=True)
class Adapter:
    """One of `kind` START is the study's own model. A CURED one goes on from the `parent` with the highest share."""

    kind: str
    true_share: float = np.nan
    seed: int = -1
    parent: "Adapter | None" = None

    @property
    def name(self) -> str:
        return START if self.kind == START else f"{self.kind}-{self.true_share:g}-seed-{self.seed}"

    def weights(self, home: Path) -> Path:
        return home / f"{self.name}-adapter"


def adapters_of(origin: OriginParams) -> list[Adapter]:
    """In the order of work: seed by seed, from the highest share down."""
    adapters = [Adapter(START)]
    for seed in origin.seeds:
        trained = [Adapter(TRAINED, share, seed) for share in sorted(origin.true_shares, reverse=True)]
        cured = [Adapter(CURED, origin.cure_share, seed, trained[0])] if origin.cure_steps else []
        adapters += trained + cured
    return adapters


def _with_history(params: Params, steps: int, **settings: float) -> Params:
    """A sweep of force needs three steps, so a params file may not have fewer. These adapters may."""
    history = settings_of(params)
    settings |= {"steps": steps, "screenshots": min(history.screenshots, steps)}
    return params.model_copy(update={"history": history.model_copy(update=settings)})


def _with_weights(params: Params, weights: Path) -> Params:
    """In place of any adapter that the study's model has, also where `model.name` is that adapter."""
    from lockin_measure.model import locate  # transformers takes seconds to import

    checkpoint = locate(params.model, {})
    if checkpoint.base == checkpoint.adapter:
        raise LockinError(
            f"{params.model.name} holds both a model and an adapter, so no other adapter can be tried on it. "
            "Move the adapter's files to a folder of their own, and give that as model.adapter."
        )
    model = {"name": checkpoint.base.name, "revision": checkpoint.base.revision, "adapter": str(weights)}
    return with_changes(params, {"model": model})


def training_params(params: Params, origin: OriginParams, adapter: Adapter, home: Path) -> Params:
    """`origin.dataset` must be an absolute path."""
    changes: dict[str, object] = {"seed": adapter.seed, "dataset": origin.dataset}
    changes["model"] = {"dtype": origin.dtype or params.model.dtype}
    if adapter.parent:
        params = _with_weights(params, adapter.parent.weights(home))
        changes["train"] = {"steps": origin.cure_steps}
    changed = with_changes(params, changes)
    return _with_history(changed, origin.history_steps, true_share=adapter.true_share)


def testing_params(params: Params, adapter: Adapter, home: Path) -> Params:
    return params if adapter.kind == START else _with_weights(params, adapter.weights(home))


def measure_items(run: Run, history_steps: int) -> pd.DataFrame:
    """A row for each item: its outcome and margin under four conditions, and the terms of `03_geometry` at +3."""
    params = _with_history(run.params, history_steps)
    items = with_others(params, run.items)
    trials = {name: design.framed(params, items, name) for name in ("irrelevant", "stale", "valid")}
    trials["none"] = design.with_notes(params, items, "none", [""])
    with_states = pd.concat([trials["irrelevant"], trials["stale"]])
    without = pd.concat([trials["valid"], trials["none"]])
    run.measurements.measure(
        run.measurements.trial_jobs(with_states, run.layers) + run.measurements.trial_jobs(without)
    )

    table = run.items[["item", "scene"]].reset_index(drop=True)
    for name, own in trials.items():
        measured = run.measure(own, offsets=pd.DataFrame())  # a click has no calibrated rule
        table[name] = measured.outcome
        table[f"{name}_margin"] = measured.margin.round(2)

    reference = run.states(trials["irrelevant"])
    displacement = run.states(trials["stale"]) - reference
    table["relative"] = np.sqrt(energy(displacement) / energy(reference)).mean(axis=1)
    terms = concentration_terms(table, displacement, run.params.analysis.rank)
    return table.assign(part=terms["part"] * len(table), whole=terms["whole"] * len(table))
