"""The latent trees against closed forms, counts and enumeration of their own states."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from donor_checks import DonorChecks, correlated, draw, fit, shapley
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import kinshap
from kinshap.dependence import LatentTree, NotApplicable


def explain(model, rows, background, **options):
    return kinshap.explain(model, rows, background, dependence="latent_tree", n_jobs=1, **options)


class TestLatentTree(DonorChecks):
    dependence = LatentTree()

    def test_discrete_data_gets_its_exact_conditionals(self):
        cells = np.array(list(product([0.0, 1.0, np.nan], [0.0, 5.0], [1.0, 2.0])))
        counts = np.array([9, 2, 3, 4, 2, 7, 5, 14, 3, 11, 8, 2]) * 1000

        def model(x):
            return np.nan_to_num(x[:, 0], nan=3) * x[:, 2] + x[:, 1]

        def payoff(known):
            codes = np.nan_to_num(cells, nan=-1)[:, known]
            same = (codes[:, None] == codes).all(axis=2) * counts
            return same @ model(cells) / same.sum(axis=1)

        found = explain(model, cells, cells, weights=counts, tolerance=0.002)
        np.testing.assert_allclose(found.values, shapley(payoff, 3), atol=0.04)

    def test_the_empty_coalition_draws_from_the_whole_weighted_background(self):
        data = correlated(5000, 2)
        weights = np.where(np.arange(5000) < 10, 400, 1 + (data[:, 0] > 0))
        drawn = draw(fit(self.dependence, data, weights), [9, 9], [0, 0], 2**10, 40)[0, :, 0]
        order = np.argsort(data[:, 0])
        counts = np.bincount(data[order, 0].searchsorted(drawn), minlength=5000)
        assert np.abs(np.cumsum(counts / len(drawn) - weights[order] / weights.sum())).max() < 0.01


@pytest.mark.parametrize("n_draws", [1, 8, 200])
def test_draws_follow_the_fitted_trees(n_draws):
    table = np.digitize(correlated(600, 3), [-0.5, 0.5]).astype(float)
    sampler = fit(LatentTree(), table)
    shares = [np.bincount(column) / 600 for column in table.astype(int).T]
    expected = 0
    for tree in sampler.trees:
        root, *others = tree.order
        terms = [tree.down[root, 0], [root]]
        for k in others:
            terms += [tree.down[k], [tree.parents[k], k]]
        for k, start in enumerate(sampler.decoder.first_bins[:3]):
            terms += [tree.emissions[start : start + 3] * shares[k][:, None], [3 + k, k]]
        joint = np.einsum(*terms, [3, 4, 5], optimize=True)[:, 2]
        expected += joint / joint.sum() / len(sampler.trees)
    drawn = draw(sampler, [0, 2, 0], [0, 1, 0], n_draws, 80_000 // n_draws)[0].astype(int)
    found = np.bincount(3 * drawn[:, 0] + drawn[:, 2], minlength=9) / len(drawn)
    np.testing.assert_allclose(found, expected.ravel(), atol=0.006)


def test_independent_columns_mostly_get_no_credit():
    table = np.hstack([correlated(1000, 3), np.random.default_rng(1).normal(size=(1000, 5))])
    found = explain(lambda x: x[:, 0], table[:20], table, tolerance=0.003)
    sizes = np.abs(found.values).mean(axis=0)
    assert sizes[1:3].min() > 0.1
    assert np.median(sizes[3:]) < 0.005
    assert sizes[3:].max() < 0.04


def test_a_long_chain_keeps_its_links():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1000, 150))
    for k in range(1, 150):
        table[:, k] = 0.8 * table[:, k - 1] + 0.6 * table[:, k]
    rows, known = table[:32], np.arange(150) % 2 == 0
    means = draw(fit(LatentTree(), table), rows, known, 128).mean(axis=1)[:, 1:-1:2]
    truth = 0.8 / 1.64 * (rows[:, :-2:2] + rows[:, 2::2])
    assert np.sqrt(np.mean((means - truth) ** 2)) < 0.3 * truth.std()


def test_blas_threads_change_nothing():
    table, draws = correlated(300, 12), []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            draws.append(draw(fit(LatentTree(), table), table[:3], np.arange(12) < 5, 64))
    np.testing.assert_array_equal(*draws)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 400), st.integers(1, 6))
def test_any_table_gives_values_that_occur(seed, size, n):
    rng = np.random.default_rng(seed)
    table = np.floor(correlated(size, n, seed) * rng.choice([0.3, 3, 300], n))
    for odd in (np.nan, np.inf, -np.inf, 0.0):
        table[rng.random(table.shape) < rng.choice([0, 0, 0.02, 0.6], n)] = odd
    known, weights = rng.random(n) < 0.4, rng.exponential(size=size) ** rng.choice([0, 1, 8])
    drawn = draw(fit(LatentTree(), table, weights), table[:3], known, 5, 8)
    for k in range(n):
        assert pd.Series(drawn[..., k].ravel()).isin(table[:, k]).all()
    np.testing.assert_array_equal(drawn[:, -1, known], table[:3, known])


def test_too_many_columns_are_refused():
    with pytest.raises(NotApplicable, match="at most 4,000 columns"):
        fit(LatentTree(), correlated(3, 4001))
