"""Marginal contributions along random orders of the players."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap.arrays import Bools, Floats, Ints
from kinshap.game import Game, Request
from kinshap.linalg import product
from kinshap.methods.base import N_ERROR_DRAWS, Estimate, Method, Stopping
from kinshap.methods.design import Combined, Design
from kinshap.methods.stopping import Ladder, climb

_PILOT_ORDERS = (64, 512)
"""An effect too rare for the pilot to meet has to be about as small as the tolerance."""
_ORDERS_FOR_CONTROLS = 48
_RIDGE = 2.0
"""Holds back a control's slope as so many more orders without one would."""


@dataclass(frozen=True)
class Permutation(Method):
    """Reveal the players one by one in a random order, and again in the reverse order.

    One draw serves both walks, so most of its noise cancels in each step. Under marginal
    dependence, a feature that the model ignores gets exactly 0.
    """

    name = "permutation"

    def estimate(self, game: Game, stopping: Stopping) -> Estimate:
        return climb(game, stopping, self.ladder(game, stopping))

    def ladder(self, game: Game, stopping: Stopping) -> Ladder:
        steps = 2 * game.n_players - 1
        if stopping.cap < 2 * steps:
            raise ValueError(
                f"max_evaluations is {stopping.cap}, but an error bar for {game.n_players} players "
                f"needs {2 * steps} evaluations a row. Raise it."
            )
        draws = max(1, min(game.usual_draws, stopping.cap // (_PILOT_ORDERS[0] * steps)))
        orders = int(np.clip(1 / max(stopping.tolerance * draws, 1e-9), *_PILOT_ORDERS))

        def build(budget: int, rng: np.random.Generator) -> Design:
            return _Walks.of(game, budget // (2 * steps * draws), draws, rng)

        # The controls describe the players' own columns, so another set of players has others.
        return Ladder((self, game.identity), max(1024, orders * steps * draws), build)


@dataclass(frozen=True, eq=False)
class _Steps:
    """Each order's coalitions from the empty one up, then their complements from the largest."""

    ranks: Ints

    def __len__(self) -> int:
        return 2 * self.ranks.size - len(self.ranks)

    def __getitem__(self, run: slice, /) -> Bools:
        n = self.ranks.shape[1]
        order, step = np.divmod(np.arange(*run.indices(len(self)))[:, None], 2 * n - 1)
        return (self.ranks[order[:, 0]] < np.where(step < n, step, step - n + 1)) == (step < n)


@dataclass(eq=False)
class _Walks(Design):
    """Orders come in twos that share a stratum of the draws; their difference gives the variance.

    Each player's contributions are regressed on the game's controls, whose means are known.
    """

    request: Request
    ranks: Ints
    """(players, orders) Each player's place in each order."""
    basis: Floats
    """(players, orders, terms) A constant, and then the controls."""
    solver: Floats
    """(players, terms, orders) Takes contributions to their regression coefficients."""
    error_weights: Floats
    """(players, orders) Takes a residual to its share of the value's error."""
    draws_match_empty: bool

    @classmethod
    def of(cls, game: Game, n_twos: int, draws: int, rng: np.random.Generator) -> _Walks:
        from scipy.special import ndtri, stdtrit

        n, n_orders = game.n_players, 2 * n_twos
        ranks = rng.permuted(np.tile(np.arange(n), (n_orders, 1)), axis=1)
        coalitions = _Steps(ranks)
        streams: Floats = (np.arange(n_orders) // 2 + rng.random(n_orders)) / n_twos
        weights: Floats = np.ones(n_orders)
        if draws == 1:
            streams, weights = game.tilt(streams)
        request = Request(coalitions)
        if not game.is_deterministic:
            request = Request(
                coalitions, np.full(len(coalitions), draws), streams.repeat(2 * n - 1)
            )

        basis = np.ones((n, n_orders, 1))
        if draws == 1 and n_orders >= _ORDERS_FOR_CONTROLS:
            basis = np.concatenate([basis, game.controls(streams)], axis=2)
        transposed = basis.transpose(0, 2, 1) * weights
        ridge = np.diag([0.0] + [_RIDGE] * (basis.shape[2] - 1))
        solver = product(np.linalg.inv(product(transposed, basis) + ridge), transposed)
        leverage = np.einsum("pto,pot->po", solver[:, 1:], basis[:, :, 1:])
        student = stdtrit(n_twos, 0.975) / ndtri(0.975)
        error_weights = student * solver[:, 0] / np.maximum(1 - leverage, 0.05)
        return cls(request, ranks.T, basis, solver, error_weights, game.draws_match_empty)

    def combine(self, payoffs: Floats, empty: Floats, full: Floats) -> Combined:
        n_players = len(self.ranks)
        contributions = self._contributions(payoffs, full)
        coefficients = product(self.solver, contributions)
        contributions -= product(self.basis, coefficients)
        contributions *= self.error_weights[:, :, None]
        errors = contributions[:, ::2] - contributions[:, 1::2]
        values = coefficients[:, 0]

        # The draws' own mean is not quite the empty payoff. Where it only differs by chance, the
        # gap goes to the players whose errors move with it, and otherwise to all alike.
        total = _sum_first(errors)
        shares = np.full(values.shape, 1 / n_players)
        if self.draws_match_empty:
            together = _sum_orders(errors * total)
            variance = _sum_first(together)
            np.divide(together, variance, out=shares, where=variance > _noise_floor(errors, values))
        values = values + shares * (full - empty - _sum_first(values))
        errors -= shares[:, None] * total
        buckets = np.arange(errors.shape[1]) % N_ERROR_DRAWS == np.arange(N_ERROR_DRAWS)[:, None]
        draws = product(np.tile(buckets, (n_players, 1, 1)), errors).transpose(1, 0, 2)
        return Combined(values, _sum_orders(np.square(errors, out=errors)), draws)

    def _contributions(self, payoffs: Floats, full: Floats) -> Floats:
        """(players, orders, games) Each player's mean step over an order and its reverse."""
        n, n_orders = self.ranks.shape
        walks = payoffs.reshape(n_orders, 2 * n - 1, -1)
        ends = np.broadcast_to(full, (n_orders, 1, len(full)))
        forward = np.concatenate([walks[:, :n], ends], axis=1)
        backward = np.concatenate([ends, walks[:, n:], walks[:, :1]], axis=1)
        steps = (np.diff(forward, axis=1) - np.diff(backward, axis=1)) / 2
        return steps[np.arange(n_orders), self.ranks]


def _sum_first(array: Floats) -> Floats:
    flat = array.reshape(len(array), -1)
    return product(np.ones((1, len(array))), flat).reshape(array.shape[1:])


def _sum_orders(array: Floats) -> Floats:
    return product(np.ones((len(array), 1, array.shape[1])), array)[:, 0]


def _noise_floor(errors: Floats, values: Floats) -> Floats:
    """A variance of the total below this is rounding, and says nothing of where a gap belongs."""
    return 1e-20 * np.maximum(np.abs(errors).max(axis=(0, 1)), np.abs(values).max(axis=0)) ** 2
