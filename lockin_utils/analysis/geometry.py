"""Subspaces of decision states. Vectors are [items, layers, d]; a basis is [layers, k, d] with orthonormal rows.

A fit is the top right singular vectors of an uncentred matrix. It is exact up to 1,024 rows or columns. Beyond, it
is found by block power iteration, at a cost linear in the number of items.
"""

import numpy as np
import scipy

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array

EXACT_UP_TO = 1024
OVERSAMPLING = 32  # further directions that the iteration carries along, so that the wanted ones converge
ITERATIONS = 3


def _top_rows(matrix: Array, rank: int) -> Array:
    if min(matrix.shape) > max(EXACT_UP_TO, rank + OVERSAMPLING):
        matrix = matrix.astype(np.float32)
        block = np.random.default_rng(0).standard_normal((rank + OVERSAMPLING, len(matrix)), np.float32)
        for _ in range(ITERATIONS):  # orthonormal after each product, or float32 would lose the weaker directions
            right, _ = np.linalg.qr((block @ matrix).T)
            left, _ = np.linalg.qr(matrix @ right)
            block = left.T
        matrix = block @ matrix
    matrix = np.ascontiguousarray(matrix, dtype=float)
    wide = len(matrix) <= matrix.shape[1]
    gram = matrix @ matrix.T if wide else matrix.T @ matrix
    values, vectors = scipy.linalg.eigh(gram, subset_by_index=(max(len(gram) - rank, 0), len(gram) - 1))
    real = values > 1e-12 * values[-1]
    rows = vectors[:, real].T
    if wide:  # those are the left singular vectors
        rows = rows @ matrix / np.sqrt(values[real, None])
    return rows[::-1]


def fit(vectors: Array, rank: int) -> Array:
    """Each layer's top `rank` directions, strongest first. Rows beyond the data's own rank are zero."""
    count, layers, width = vectors.shape
    basis = np.zeros((layers, rank, width))
    for layer in range(layers if count else 0):
        rows = _top_rows(vectors[:, layer], rank)
        basis[layer, : len(rows)] = rows
    return basis


def centred(vectors: Array) -> Array:
    return vectors - vectors.sum(axis=0) / max(len(vectors), 1)


def coordinates(basis: Array, vectors: Array) -> Array:
    """[items, layers, k]."""
    by_layer = vectors.swapaxes(0, 1) @ basis.swapaxes(1, 2)
    return np.ascontiguousarray(by_layer.swapaxes(0, 1))


def project(basis: Array, vectors: Array) -> Array:
    """P x, [items, layers, d]."""
    by_layer = coordinates(basis, vectors).swapaxes(0, 1) @ basis
    return np.ascontiguousarray(by_layer.swapaxes(0, 1))


def energy(vectors: Array) -> Array:
    """‖x‖², [items, layers]."""
    return np.einsum("...d,...d->...", vectors, vectors)


def captured(basis: Array, vectors: Array) -> Array:
    """‖P x‖² under the first 1, 2, ... k directions: [items, layers, k]."""
    return (coordinates(basis, vectors) ** 2).cumsum(axis=-1)


def held_out(vectors: Array, groups: Array, rank: int) -> Array:
    """‖P x‖² [items, layers], with P fitted on the items of the other groups."""
    inside = np.zeros(vectors.shape[:2])
    for group in np.unique(groups):
        own = groups == group
        inside[own] = captured(fit(vectors[~own], rank), vectors[own])[..., -1]
    return inside


def layer_shares(part: Array, whole: Array) -> dict[str, Array]:
    """Per-item terms such that Σ part / Σ whole is the mean over layers of each layer's own ratio."""
    totals = np.maximum(whole.sum(axis=0), np.finfo(float).tiny)
    return {"part": (part / totals).sum(axis=1), "whole": (whole / totals).sum(axis=1)}


def scaled_like(vectors: Array, template: Array) -> Array:
    """`vectors` stretched to the lengths of `template`. One that is only rounding error stays zero."""
    lengths = np.sqrt(energy(vectors))[..., None]
    wanted = np.sqrt(energy(template))[..., None]
    return vectors * wanted / np.where(lengths > 1e-6 * wanted, lengths, np.inf)


def spectrum(vectors: Array) -> Array:
    """Each direction's share of the energy, [layers, min(items, d)]."""
    values = np.linalg.svd(vectors.swapaxes(0, 1), compute_uv=False) ** 2
    return values / np.maximum(values.sum(axis=1, keepdims=True), np.finfo(float).tiny)


def participation_ratio(shares: Array) -> Array:
    """The effective number of directions in a spectrum, per layer."""
    squares = (shares**2).sum(axis=-1)
    return 1 / np.where(squares > 0, squares, np.nan)


def overlap(one: Array, other: Array) -> Array:
    """S_sub = tr(P P') / k, per layer."""
    if one.shape != other.shape:
        raise LockinError(
            f"Bases of ranks {one.shape[1]} and {other.shape[1]} cannot be compared. To try another rank, "
            "change analysis.rank, so that the edits follow: open_run(PARAMS, changes={'analysis': {'rank': 4}})."
        )
    return ((one @ other.swapaxes(1, 2)) ** 2).sum(axis=(1, 2)) / one.shape[1]


def principal_angles(one: Array, other: Array) -> Array:
    """In degrees, smallest first, [layers, k]. A direction that either basis lacks counts as a right angle."""
    angles = np.full((len(one), min(one.shape[1], other.shape[1])), 90.0)
    for layer, (rows, other_rows) in enumerate(zip(one, other, strict=True)):
        found = np.degrees(scipy.linalg.subspace_angles(rows.T, other_rows.T))
        angles[layer, : len(found)] = np.sort(found)
    return angles


def scrambled(vectors: Array, seed: int) -> Array:
    """The vectors shuffled over items and turned by one rotation. They recur as before, along other axes."""
    rng = np.random.default_rng([seed, 1])
    rotation = scipy.stats.ortho_group.rvs(vectors.shape[-1], random_state=rng)
    return (rng.permutation(vectors).reshape(-1, len(rotation)) @ rotation).reshape(vectors.shape)


def redirected(vectors: Array, seed: int) -> Array:
    """Each vector's length, in a direction drawn afresh for it. Nothing recurs in these."""
    return scaled_like(np.random.default_rng([seed, 5]).standard_normal(vectors.shape), vectors)


def group_means(vectors: Array, groups: Array) -> Array:
    """[groups, layers, d]."""
    return np.stack([vectors[groups == group].mean(axis=0) for group in np.unique(groups)])


def permutation(count: int, seed: int, fold: int, draw: int = 0) -> Array:
    """The π of Pairing-Permuted for one training fold."""
    return np.random.default_rng([seed, 2, fold + 1, draw]).permutation(count)
