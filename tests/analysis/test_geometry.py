"""The mathematics, on planted data with a known answer."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lockin_utils import estimate
from lockin_utils.analysis import geometry
from lockin_utils.analysis.concentration import recurrence_terms

seeds, ranks = st.integers(0, 10**6), st.integers(1, 6)


def planted_data(seed, rank, count=60, width=24, noise=0.0):
    """A basis [2, rank, width], and vectors [count, 2, width] that lie in it."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(2, width, rank)))[0].swapaxes(1, 2)
    vectors = np.einsum("ilk,lkd->ild", rng.normal(size=(count, 2, rank)), basis)
    return basis, vectors + noise * rng.normal(size=vectors.shape)


@given(seeds, ranks, st.sampled_from([12, 60]))
def test_a_fit_recovers_a_planted_subspace_and_invents_no_more(seed, rank, count):
    basis, vectors = planted_data(seed, rank, count)
    fitted = geometry.fit(vectors, rank + 2)
    assert_allclose(geometry.overlap(basis, fitted[:, :rank]), 1)
    assert_allclose(geometry.project(fitted, vectors), vectors, atol=1e-8)
    assert not fitted[:, rank:].any()


@given(seeds, ranks)
def test_a_fit_is_the_uncentred_svd(seed, rank):
    vectors = planted_data(seed, 3, noise=0.5)[1] + 2
    values = np.linalg.svd(vectors[:, 0], compute_uv=False)
    inside = geometry.captured(geometry.fit(vectors, rank), vectors)[:, 0].sum(axis=0)
    assert_allclose(inside, np.cumsum(values[:rank] ** 2))


def test_the_iterative_fit_of_large_data_agrees_with_the_exact_one(monkeypatch):
    vectors = planted_data(0, 6, count=300, width=200, noise=0.1)[1]
    exact = geometry.fit(vectors, 6)
    monkeypatch.setattr(geometry, "EXACT_UP_TO", 50)
    assert_allclose(geometry.overlap(geometry.fit(vectors, 6), exact), 1, atol=1e-6)


@given(seeds, ranks)
def test_projection_is_idempotent_and_splits_the_energy(seed, rank):
    basis, vectors = planted_data(seed, rank, noise=1)
    inside = geometry.project(basis, vectors)
    assert_allclose(geometry.project(basis, inside), inside, atol=1e-10)
    assert_allclose(geometry.energy(inside) + geometry.energy(vectors - inside), geometry.energy(vectors))
    assert_allclose(geometry.energy(geometry.scaled_like(vectors, inside)), geometry.energy(inside))


@given(seeds, ranks)
def test_angles_and_overlap_agree_with_the_singular_values(seed, rank):
    one, other = planted_data(seed, rank)[0], planted_data(seed + 1, rank)[0]
    cosines = scipy.linalg.svdvals(one[0] @ other[0].T)
    assert_allclose(np.cos(np.radians(geometry.principal_angles(one, other)[0])), cosines, atol=1e-7)
    assert_allclose(geometry.overlap(one, other)[0], np.mean(cosines**2))


def test_a_direction_that_a_basis_lacks_is_at_a_right_angle():
    whole = np.eye(5)[None, :3]
    assert_allclose(geometry.principal_angles(whole, whole * [[1], [1], [0]]), [[0, 0, 90]], atol=1e-6)
    assert_allclose(geometry.principal_angles(whole, 0 * whole), [[90, 90, 90]])


@given(seeds)
def test_scrambling_keeps_the_spectrum_and_loses_the_directions(seed):
    basis, vectors = planted_data(seed, 2)
    scrambled = geometry.scrambled(vectors, seed)
    assert_allclose(geometry.spectrum(scrambled), geometry.spectrum(vectors), atol=1e-10)
    assert geometry.overlap(basis, geometry.fit(scrambled, 2)).max() < 0.5


def test_equal_directions_have_their_number_as_participation_ratio():
    assert_allclose(geometry.participation_ratio(geometry.spectrum(3 * np.eye(9)[:5, None])), [5])


def test_noise_is_concentrated_only_at_chance_when_held_out():
    noise = np.random.default_rng(0).normal(size=(200, 1, 400))
    inside = geometry.held_out(noise, np.arange(200) % 10, 40)
    assert inside.sum() / geometry.energy(noise).sum() == pytest.approx(40 / 400, abs=0.01)


def test_c_disp_is_the_mean_over_layers_of_each_layers_ratio():
    basis, pairs = np.tile(np.eye(2)[:1], (2, 1, 1)), pd.DataFrame({"item": ["a", "b"], "scene": ["a", "b"]})
    moved = np.array([[[3.0, 4], [100, 0]], [[0, 5], [100, 0]]])  # 9/50 in the first layer, all in the second
    terms = recurrence_terms(pairs, basis, moved, moved[..., ::-1], [1])
    assert estimate(terms, "c_disp", per="moved").c_disp[0] == pytest.approx((9 / 50 + 1) / 2)
    assert estimate(terms, "o_state", per="size").o_state[0] == pytest.approx(41 / 50 / 2)


def test_redirecting_keeps_each_length_and_leaves_only_chance():
    vectors = planted_data(0, 2, count=200, width=100)[1]
    redirected = geometry.redirected(vectors, 0)
    assert_allclose(geometry.energy(redirected), geometry.energy(vectors))
    inside = geometry.held_out(redirected, np.arange(200) % 5, 10)
    assert inside.sum() / geometry.energy(redirected).sum() == pytest.approx(10 / 100, abs=0.02)
