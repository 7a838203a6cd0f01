"""The arms of an intervention: one table of recipes, and the edits that each makes of a pair of trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array
from lockin_measure.model import Answer, Edit, Intervention, PromptRun
from lockin_utils.analysis import geometry
from lockin_utils.study.subspaces import FITS, Fit, Subspaces

MODES = ("recorded", "live")


@dataclass(frozen=True)
class Pair:
    """What the arms need of a trial and of the one that it is edited toward. States are [layers, d]."""

    subspaces: Subspaces
    fold: int
    edited: Callable[[tuple[int, ...]], Array]
    toward: Callable[[tuple[int, ...]], Array]
    answer_basis: Array  # [1, answers - 1, d]: of the differences of their unembeddings
    last_layer: int
    seed: list[int]
    draws: int


@dataclass(frozen=True)
class Recipe:
    """How an arm edits. It removes the displacement's part in a subspace: by default, that of `fit`."""

    name: str
    fit: Fit | None = None
    complement: bool = False  # remove all but that part
    only_answer_axis: bool = False  # the subspace is the options' unembedding differences
    without_answer_axis: bool = False  # each direction loses its part along those
    spares_last_layer: bool = False
    toward_mean: bool = False  # the displacement is from the mean reference state, so no second run is needed
    # In place of all that: directions [draws, layers, d], made as long as the edit of `prior_directions`.
    directions: Callable[["Arm", Pair, Array], Array] | None = None


@dataclass(frozen=True)
class Arm:
    """A recipe, and the settings that it is applied with."""

    name: str
    mode: str
    rank: int
    strength: float
    layers: tuple[int, ...]
    own_recipe: Recipe | None = None  # if the name is not in RECIPES

    def __post_init__(self) -> None:
        if self.own_recipe is None and self.name not in RECIPES:
            raise LockinError(f"There is no arm named {self.name!r}. Give a `Recipe`, or one of {', '.join(RECIPES)}.")
        if self.own_recipe and self.name in RECIPES:
            raise LockinError(f"The arm {self.name!r} is built in. Give your recipe another name.")
        if self.mode not in MODES:
            raise LockinError(f"An arm's mode is recorded or live, not {self.mode!r}.")

    @property
    def recipe(self) -> Recipe:
        return self.own_recipe or RECIPES[self.name]


def _random(arm: Arm, pair: Pair, permuted: Array) -> Array:
    def draw_at(layer: int, draw: int) -> Array:
        return np.random.default_rng([*pair.seed, layer, draw]).standard_normal(int(permuted.shape[-1]))

    return np.array([[draw_at(layer, draw) for layer in arm.layers] for draw in range(pair.draws)])


def _aligned(arm: Arm, pair: Pair, permuted: Array) -> Array:
    return geometry.project(pair.subspaces.basis("stale", pair.fold, arm.rank, arm.layers), permuted[None])


def _orthogonal(arm: Arm, pair: Pair, permuted: Array) -> Array:
    return permuted - _aligned(arm, pair, permuted)


# A name here is part of the keys of stored edits. Give a changed recipe a new one.
RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("none"),
        Recipe("prior_directions", FITS["stale"]),
        Recipe("random", FITS["stale"], directions=_random),
        Recipe("permuted", FITS["permuted"]),
        Recipe("aligned", FITS["stale"], directions=_aligned),
        Recipe("orthogonal", FITS["stale"], directions=_orthogonal),
        Recipe("answer_axis", only_answer_axis=True),
        Recipe("before_last", FITS["stale"], spares_last_layer=True),
        Recipe("whole_state", complement=True),
        Recipe("complement", FITS["stale"], complement=True),
        Recipe("mean_displacement", FITS["mean"]),
        Recipe("place_means", FITS["place_means"]),
        Recipe("without_answer_axis", FITS["stale"], without_answer_axis=True),
        Recipe("reference_pcs", FITS["reference"]),
        Recipe("image_change", FITS["image"]),
        Recipe("valid_notes", FITS["valid"]),
        Recipe("word_priming", FITS["priming"]),
        Recipe("place_word", FITS["place_word"]),
        Recipe("covariance_draws", FITS["covariance"]),
        *(Recipe(name, FITS[name]) for name in ("odd_numbers", "even_numbers", "top_and_bottom")),
        Recipe("toward_mean", FITS["stale"], toward_mean=True),
        Recipe("single_layer", FITS["every_depth"]),
    )
}
# The baseline goes through the same passes as the edits, since half precision rounds each path differently.
UNEDITED = Arm("none", "live", 0, 0.0, ())


def _basis(arm: Arm, pair: Pair, draw: int) -> Array:
    recipe = arm.recipe
    answer_basis = pair.answer_basis.repeat(len(arm.layers), axis=0)
    if recipe.only_answer_axis:
        basis = answer_basis
    elif recipe.fit:
        basis = pair.subspaces.basis(recipe.fit, pair.fold, arm.rank, arm.layers, draw)
    else:
        basis = answer_basis[:, :0]  # no direction at all
    if recipe.without_answer_axis:
        directions = basis.swapaxes(0, 1)
        basis = geometry.fit(directions - geometry.project(answer_basis, directions), arm.rank)
    if recipe.spares_last_layer:
        is_edited = np.array(arm.layers) != pair.last_layer
        basis = basis * is_edited[:, None, None]
    return basis


def _projecting_edit(arm: Arm, pair: Pair, draw: int) -> Edit:
    recipe = arm.recipe
    basis = _basis(arm, pair, draw)
    reference = pair.subspaces.mean_reference(pair.fold, arm.layers) if recipe.toward_mean else pair.toward(arm.layers)
    if arm.mode == "live":
        return Edit(arm.layers, None, basis, reference, arm.strength, recipe.complement)
    displacement = pair.edited(arm.layers) - reference
    inside = geometry.project(basis, displacement[None])[0]
    return Edit(arm.layers, displacement - inside if recipe.complement else inside, strength=arm.strength)


def matched_to(arm: Arm) -> list[Arm]:
    """The arms whose realised edits give a matched arm its length, and its directions. Others have none."""
    names = ("prior_directions", "permuted") if arm.recipe.directions else ()
    return [replace(arm, name=name, own_recipe=None) for name in names]


def draws_of(arm: Arm, random_draws: int) -> int:
    if arm.recipe.directions:
        return random_draws if arm.recipe.directions is _random else 1
    return arm.recipe.fit.draws if arm.recipe.fit else 1


def edits_of(arm: Arm, pair: Pair, realised: Callable[[Arm], Array]) -> list[Edit]:
    """One for each draw. `realised` gives the e of the arms that it is matched to, which must have run."""
    if not arm.layers:
        return [Edit()]
    if directions := arm.recipe.directions:
        prior, permuted = map(realised, matched_to(arm))
        vectors = geometry.scaled_like(directions(arm, pair, permuted), prior)
        return [Edit(arm.layers, vector, strength=arm.strength) for vector in vectors]
    return [_projecting_edit(arm, pair, draw) for draw in range(draws_of(arm, pair.draws))]


def entry_of(arms: Sequence[Arm], last_layer: int) -> int:
    """The layer from which all their runs are run again. It is one for all, so that they are rounded alike."""
    return 1 + min((layer for arm in arms for layer in arm.layers), default=last_layer)


def prompt_runs_of(
    arms: Sequence[Arm], pair_at: Callable[[Answer], Pair], own: PromptRun, others: Sequence[PromptRun] = ()
) -> list[list[PromptRun]]:
    """Each arm's runs, one for each draw. Every token of an answer is edited, by the pair for the answer so far.

    `others` are the runs that the pair looks at, beside `own`.
    """
    pair_at = cache(pair_at)
    entry = entry_of(arms, pair_at(()).last_layer)

    def realised(answer: Answer, source: Arm) -> Array:
        by_depth = prompt_runs(source)[0].at(answer).vectors
        rank_of_each_layer = [sorted(source.layers).index(layer) for layer in source.layers]
        return by_depth[rank_of_each_layer]

    @cache
    def edits(arm: Arm, answer: Answer) -> list[Edit]:
        return edits_of(arm, pair_at(answer), partial(realised, answer))

    def edit_at(arm: Arm, draw: int, answer: Answer) -> Intervention:
        return (edits(arm, answer)[draw],)

    @cache
    def prompt_runs(arm: Arm) -> list[PromptRun]:
        follows = [*others, *(prompt_runs(source)[0] for source in matched_to(arm))]
        draws = range(draws_of(arm, pair_at(()).draws))
        return [own.edited(partial(edit_at, arm, draw), entry=entry, follows=follows) for draw in draws]

    return list(map(prompt_runs, arms))


def key_of(arm: Arm, subspaces: Subspaces, fold: int) -> list[object]:
    """What an arm's edits depend on, beside their two trials. The order is part of the store's format."""
    recipe, params = arm.recipe, subspaces.params
    draws = params.analysis.draws if recipe.directions is _random else None
    fitted = [fold, subspaces.name(recipe.fit, fold, arm.rank, arm.layers)] if recipe.fit else None
    key: list[object] = [arm.name, arm.mode, arm.rank, arm.strength, arm.layers, params.seed, draws, fitted]
    if arm.own_recipe:
        if recipe.directions:
            raise LockinError("A recipe of your own cannot have `directions`. For fixed vectors, use `run.edit`.")
        key.append({name: value for name, value in vars(recipe).items() if isinstance(value, bool)})
        key.append(subspaces.name(FITS["stale"], fold, arm.rank, arm.layers) if recipe.toward_mean else None)
    return key
