"""Shapley's four axioms, on random games."""

import numpy as np
import pytest
import truth
from hypothesis import given
from hypothesis import strategies as st

import kinshap

games = given(n=st.integers(2, 7), seed=st.integers(0, 10**6))
methods = pytest.mark.parametrize("method", ["auto", "exact", "kernel", "permutation"])


def random_game(n, seed):
    table = np.random.default_rng(seed).normal(size=2**n)
    return lambda coalitions: table[coalitions @ 2 ** np.arange(n)]


def solve(game, n, method):
    return kinshap.shapley_values(game, n, method=method, tolerance=0.05)


@methods
@games
def test_efficiency_and_the_definition(method, n, seed):
    game = random_game(n, seed)
    result = solve(game, n, method)
    truth.assert_adds_up(result, game(np.ones((1, n), bool)))
    truth.assert_within_errors(result, truth.by_definition(game, n))


@methods
@games
def test_a_null_player_gets_nothing(method, n, seed):
    game = random_game(n, seed)
    result = solve(lambda coalitions: game(coalitions[:, :n]), n + 1, method)
    assert abs(result.values[0, n]) < 1e-12


@methods
@games
def test_interchangeable_players_get_the_same(method, n, seed):
    game, swap = random_game(n, seed), [1, 0, *range(2, n)]
    result = solve(lambda coalitions: game(coalitions) + game(coalitions[:, swap]), n, method)
    first, second = result.values[0, :2]
    assert abs(first - second) <= 4.5 * result.std_errors[0, :2].sum() + 1e-12


@methods
@games
def test_values_are_linear_in_the_game(method, n, seed):
    def three_games(coalitions):
        first, second = random_game(n, seed)(coalitions), random_game(n, seed + 1)(coalitions)
        return np.column_stack([first, second, 2 * first - 3 * second])

    result = solve(three_games, n, method)
    slack = 4.5 * result.std_errors[0] @ [2, 3, 1] + 1e-12
    assert (np.abs(result.values[0] @ [2, -3, -1]) <= slack).all()


@pytest.mark.parametrize("method", ["auto", "kernel", "permutation"])
def test_the_airport_game_of_forty_players(method):
    costs = np.arange(1.0, 41)
    result = kinshap.shapley_values(lambda S: (S * costs).max(axis=1), 40, method=method)
    truth.assert_within_errors(result, np.cumsum(1 / np.arange(40, 0, -1)))
    assert result.converged.all()


def test_one_player_takes_all():
    result = kinshap.shapley_values(lambda S: 2 + 5.0 * S[:, 0], 1, names=["solo"])
    assert (result.values[0, 0], result.base_values[0], result.feature_names) == (5, 2, ["solo"])
