"""Shapley values straight from their definition, without kinshap."""

from itertools import permutations, product
from math import factorial

import numpy as np
import pandas as pd


def by_definition(payoff, n):
    """`payoff` takes one boolean mask. The result is (players,) or (players, outputs)."""
    payoffs = {
        mask: np.asarray(payoff(np.array(mask))) for mask in product([False, True], repeat=n)
    }
    values = np.zeros((n, *payoffs[(False,) * n].shape))
    for mask, without in payoffs.items():
        for player in np.flatnonzero(~np.array(mask)):
            joined = (*mask[:player], True, *mask[player + 1 :])
            weight = factorial(sum(mask)) * factorial(n - sum(mask) - 1) / factorial(n)
            values[player] += weight * (payoffs[joined] - without)
    return values


def matrix_by_definition(payoff, n):
    """(players, players, ...) Half of each interaction index, and main effects on the diagonal."""
    payoffs = {
        mask: np.asarray(payoff(np.array(mask))) for mask in product([False, True], repeat=n)
    }
    values = by_definition(lambda mask: payoffs[tuple(mask)], n)
    matrix = np.zeros((n, *values.shape))
    for pair in permutations(range(n), 2):
        for mask, worth in payoffs.items():
            inside = mask[pair[0]] + mask[pair[1]]
            others = sum(mask) - inside
            weight = factorial(others) * factorial(n - others - 2) / factorial(n - 1)
            matrix[pair] += (-1) ** inside * weight * worth / 2
    matrix[range(n), range(n)] = values - matrix.sum(axis=1)
    return matrix


def marginal(predict, X, background, weights=None, player_of_column=None, matrices=False):
    """Marginal values of each row of an array or a pandas frame."""
    players = np.arange(X.shape[1]) if player_of_column is None else np.array(player_of_column)

    def payoff(mask):
        outputs = np.asarray(predict(_mixed(X, background, mask[players])), dtype=float)
        outputs = outputs.reshape(len(X), len(background), *outputs.shape[1:])
        return np.average(outputs, axis=1, weights=weights)

    if matrices:
        return np.moveaxis(matrix_by_definition(payoff, players.max() + 1), 2, 0)
    return by_definition(payoff, players.max() + 1).swapaxes(0, 1)


def _mixed(X, background, known):
    own, donor = np.indices((len(X), len(background))).reshape(2, -1)
    if not isinstance(X, pd.DataFrame):
        return np.where(known, X[own], background[donor])
    mixed = background.iloc[donor].reset_index(drop=True)
    for name in X.columns[known]:
        mixed[name] = X[name].iloc[own].reset_index(drop=True)
    return mixed


class Quadratic:
    """x·b + x'Qx, whose conditional expectations under a normal have a closed form."""

    def __init__(self, n, seed=0, curvature=0.3):
        rng = np.random.default_rng(seed)
        self.slopes, self.form = rng.normal(size=n), curvature * rng.normal(size=(n, n))

    def __call__(self, table):
        X = np.asarray(table, dtype=float)
        return np.einsum("rc,c->r", X, self.slopes) + np.einsum("ra,ab,rb->r", X, self.form, X)

    def gaussian_values(self, X, background, mean=None, covariance=None, player_of_column=None):
        mean = background.mean(axis=0) if mean is None else mean
        covariance = np.cov(background.T) if covariance is None else covariance
        players = np.arange(X.shape[1]) if player_of_column is None else np.array(player_of_column)

        def payoff(mask):
            known = mask[players]
            if not known.any():
                return np.full(len(X), self(background).mean())
            gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known])
            left = covariance - covariance[:, known] @ gain
            return self(mean + (X - mean)[:, known] @ gain) + np.sum(self.form * left)

        return by_definition(payoff, players.max() + 1).T


def correlated(n_rows, n, correlation=0.6, seed=0):
    """Normal rows in which neighbouring columns have this correlation."""
    lags = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
    noise = np.random.default_rng(seed).normal(size=(n_rows, n))
    return noise @ np.linalg.cholesky(correlation**lags).T


def assert_adds_up(explanation, predictions=None, atol=1e-9):
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, explanation.predictions, rtol=0, atol=atol)
    if predictions is not None:
        np.testing.assert_allclose(explanation.predictions, predictions, rtol=1e-6, atol=1e-7)


def assert_within_errors(explanation, expected, slack=1e-9):
    off = np.abs(explanation.values - expected) - 4.5 * explanation.std_errors
    assert off.max() <= slack
