"""Marginal walks against the payoffs of their coalitions, and wide tables."""

import numpy as np
import pandas as pd
import pytest
import truth
from hypothesis import given
from hypothesis import strategies as st

import kinshap
from kinshap.game import Game, Walks


def tangled(table):
    values = np.nan_to_num(np.asarray(table), nan=5.0)
    mixed = (values * np.arange(1, values.shape[1] + 1)).sum(axis=1)
    return np.column_stack([np.sin(mixed), values.prod(axis=1)])


@given(
    seed=st.integers(0, 999),
    container=st.sampled_from([np.array, pd.DataFrame]),
    batch_rows=st.sampled_from([1, 7, 1024]),
    watched=st.none() | st.sets(st.integers(0, 4), min_size=1).map(sorted).map(np.array),
)
def test_steps_are_those_of_the_coalitions(seed, container, batch_rows, watched):
    rng = np.random.default_rng(seed)
    table = rng.choice([0.0, 0.0, 1.0, -2.0, np.nan], (6, 6))
    options = {"dependence": "marginal", "groups": {"pair": [1, 4]}}
    problem = kinshap.Explainer(tangled, container(table), **options).problem
    ranks = rng.permuted(np.tile(np.arange(5), (9, 1)), axis=1)
    game, rows = problem.game(table, tangled(table)), np.array([4, 0, 2])
    streams = rng.random(9)
    expected = Game.steps(game, Walks(ranks, 1, streams), rows)
    if watched is not None:
        rest = np.delete(expected, watched, axis=0).sum(axis=0, keepdims=True)
        expected = np.concatenate([expected[watched], rest])
    problem.model.batch_rows = batch_rows
    steps = game.steps(Walks(ranks, 1, streams, watched), rows)
    np.testing.assert_allclose(steps, expected, atol=1e-12)


@pytest.fixture(scope="module")
def wide():
    """Two products that are noisy, and many small squares. The values have a closed form."""
    background = np.exp(truth.correlated(500, 104) / 3) - 1
    X, weights = background[:4], 0.3 / np.arange(1, 101)

    def model(T):
        return T[:, 0] * T[:, 1] + T[:, 2] * T[:, 3] + (np.sin(4 * T[:, 4:]) * weights).sum(axis=1)

    expected = np.empty(X.shape)
    for pair in ([0, 1], [2, 3]):
        expected[:, pair] = truth.marginal(lambda T: T.prod(1), X[:, pair], background[:, pair])
    expected[:, 4:] = weights * (np.sin(4 * X[:, 4:]) - np.sin(4 * background[:, 4:]).mean(axis=0))
    return model, X, background, expected


def test_settled_players_are_left_out_and_intervals_still_cover(wide, monkeypatch):
    model, X, background, expected = wide
    asked = []

    def explain(seed=0, rows=X):
        def counted(table):
            asked.append(len(table))
            return model(table)

        return kinshap.explain(counted, rows, background, dependence="marginal", seed=seed)

    runs = [explain(seed) for seed in range(8)]
    covered = np.array([np.abs(run.values - expected) <= 1.96 * run.std_errors for run in runs])
    assert covered.mean() >= 0.93
    assert covered[..., :5].mean() >= 0.91
    assert all(run.converged.all() for run in runs)
    assert sum(asked) <= sum(run.n_evaluations.sum() + 520 for run in runs)
    np.testing.assert_allclose(explain(rows=X[[2]]).values, runs[0].values[[2]], atol=1e-12)
    monkeypatch.setattr("kinshap.methods.permutation._WIDE", 1000)
    assert runs[0].n_evaluations.sum() < explain().n_evaluations.sum() / 1.5


def test_intervals_cover_for_players_whose_first_walks_miss_their_effect():
    background = np.random.default_rng(0).normal(size=(1000, 100))
    X = background[:2] * 1.5

    def bands(T):
        return 1.0 * (np.abs(T[:, 2::2] - 0.3) < 0.012)

    def model(T):
        return T[:, 0] * T[:, 1] + bands(T).sum(axis=1)

    options = {"dependence": "marginal", "tolerance": 0.01}
    runs = [kinshap.explain(model, X, background, seed=seed, **options) for seed in range(3)]
    expected = bands(X) - bands(background).mean(axis=0)
    covered = [np.abs(r.values[:, 2::2] - expected) <= 1.96 * r.std_errors[:, 2::2] for r in runs]
    assert np.mean(covered) >= 0.93
    for run in runs:
        assert run.converged.all()
        assert not run.values[:, 3::2].any()
