"""The arms of an intervention: recipes that turn one case's states into edits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lockin_utils.analysis import geometry
from lockin_utils.arrays import Array
from lockin_utils.model.edits import Edit, Reading
from lockin_utils.study.subspaces import Subspaces

MODES = ("recorded", "live")
# Arms that remove the displacement's part in a subspace: what that subspace is fitted on, if anything.
PROJECTORS = {
    "prior_directions": "stale",
    "permuted": "permuted",
    "answer_axis": None,
    "before_last": "stale",
    "whole_state": None,
    "complement": "stale",
    "mean_displacement": "mean",
    "place_means": "place_means",
    "place_word": "place_word",
    "without_answer_axis": "stale",
    "reference_pcs": "reference",
    "image_change": "image",
    "valid_notes": "valid",
    "word_priming": "priming",
    "covariance_draws": "covariance",
    "toward_mean": "stale",
    "single_layer": "every_depth",
}
# Arms that are as long as the edit that `prior_directions` realised.
MATCHED = ("random", "aligned", "orthogonal")
COVARIANCE_DRAWS = 5


@dataclass(frozen=True)
class Arm:
    name: str
    mode: str
    rank: int
    strength: float
    layers: tuple[int, ...]


@dataclass(frozen=True)
class Pair:
    """What the arms need of one case. States are [layers, d], for any layers asked for."""

    subspaces: Subspaces
    fold: int
    edited: Callable[[tuple[int, ...]], Array]
    toward: Callable[[tuple[int, ...]], Array]
    answer_axes: Array
    seed: list[int]
    draws: int


def _projector_edits(arm: Arm, pair: Pair) -> list[Edit]:
    if arm.name == "none":
        return [Edit()]
    layers, source, edits = arm.layers, PROJECTORS[arm.name], []
    axes = geometry.fit(pair.answer_axes[:, None], len(pair.answer_axes)).repeat(len(layers), axis=0)
    reference = pair.subspaces.mean_reference(pair.fold, layers) if arm.name == "toward_mean" else pair.toward(layers)
    for draw in range(COVARIANCE_DRAWS if source == "covariance" else 1):
        if source:
            basis = pair.subspaces.basis(source, pair.fold, arm.rank, layers, draw)
        else:
            basis = axes if arm.name == "answer_axis" else axes[:, :0]
        if arm.name == "without_answer_axis":
            rows = basis.swapaxes(0, 1)
            basis = geometry.fit(rows - geometry.project(axes, rows), arm.rank)
        if arm.name == "before_last":
            feeds_head = np.array(layers) == pair.subspaces.run.meter.card["depth"] - 1
            basis = basis * ~feeds_head[:, None, None]
        complement = arm.name in ("whole_state", "complement")
        if arm.mode == "live":
            edits.append(Edit(layers, None, basis, reference, arm.strength, complement))
        else:
            displacement = pair.edited(layers) - reference
            inside = geometry.project(basis, displacement[None])[0]
            edits.append(Edit(layers, displacement - inside if complement else inside, strength=arm.strength))
    return edits


def _matched_edits(arm: Arm, pair: Pair, prior: Array, permuted: Array) -> list[Edit]:
    if arm.name == "random":
        rngs = [
            [np.random.default_rng([*pair.seed, layer, draw]) for layer in arm.layers] for draw in range(pair.draws)
        ]
        directions = np.array([[rng.standard_normal(prior.shape[-1]) for rng in row] for row in rngs])
    else:
        inside = geometry.project(pair.subspaces.basis("stale", pair.fold, arm.rank, arm.layers), permuted[None])
        directions = inside if arm.name == "aligned" else permuted - inside
    return [Edit(arm.layers, vector, strength=arm.strength) for vector in geometry.scaled_like(directions, prior)]


def run_arms(arms: Sequence[Arm], pair: Pair, replay: Callable[[list[Edit]], list[Reading]]) -> list[list[Reading]]:
    """Each arm's readings, one per draw. The projectors run first, because the matched arms take their size."""
    done: dict[Arm, list[Reading]] = {}

    def run(edits: dict[Arm, list[Edit]]) -> None:
        readings = iter(replay([edit for draws in edits.values() for edit in draws]))
        done.update({arm: [next(readings) for _ in draws] for arm, draws in edits.items()})

    needs = {
        arm: [replace(arm, name=name) for name in ("prior_directions", "permuted")]
        for arm in arms
        if arm.name in MATCHED
    }
    projectors = dict.fromkeys(each for arm in arms for each in needs.get(arm, [arm]))
    run({arm: _projector_edits(arm, pair) for arm in projectors})
    run({arm: _matched_edits(arm, pair, *(done[each][0].vectors for each in two)) for arm, two in needs.items()})
    return [done[arm] for arm in arms]
