"""Marginal contributions along random orders of the players."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.linalg import product
from kinshap.game import Game, Walks
from kinshap.methods.adaptive.design import Combined, Design
from kinshap.methods.adaptive.schedule import Schedule, run_until_converged
from kinshap.methods.base import Estimate, Method, Stopping
from kinshap.methods.fit_error import N_ERROR_DRAWS, deal_members

_PILOT_ORDERS = (64, 512)
"""An effect too rare for the pilot to meet has to be about as small as the tolerance."""
_ORDERS_FOR_CONTROLS = 48
_STRATA_TO_FIT = 8
_RIDGE = 2.0
"""Holds back a control's slope as so many more orders without one would."""
_WIDE = 100
"""From this many players on, walking past those that are settled pays."""
_WORTH_SKIPPING = 0.75
"""Above this share of a whole walk's cost, the steps of all players are worth having."""


@dataclass(frozen=True)
class Permutation(Method):
    """Reveal the players one by one in a random order, and again in the reverse order.

    One draw serves both walks, so most of its noise cancels in each step. Under marginal
    dependence, a feature that the model ignores gets exactly 0.

    Examples
    --------
    >>> import kinshap
    >>> from kinshap.methods import Permutation
    >>> result = kinshap.shapley_values(lambda S: S.sum(axis=1) ** 2, 3, Permutation())
    >>> result.values[0].round(6).tolist()
    [3.0, 3.0, 3.0]
    """

    name = "permutation"
    samples_members = True

    def estimate(self, game: Game, stopping: Stopping) -> Estimate:
        return run_until_converged(game, stopping, self.schedule(game, stopping))

    def schedule(self, game: Game, stopping: Stopping) -> Schedule:
        steps = 2 * game.n_players - 1
        if stopping.cap < 2 * steps:
            raise ValueError(
                f"max_evaluations is {stopping.cap}, but an error bar for {game.n_players} players "
                f"needs {2 * steps} evaluations a row. Raise it."
            )
        draws = max(1, min(game.hints.usual_draws, stopping.cap // (_PILOT_ORDERS[0] * steps)))
        orders = int(np.clip(1 / max(stopping.bound * draws, 1e-9), *_PILOT_ORDERS))

        def build(budget: int, rng: np.random.Generator) -> Design:
            return _PermutationDesign.of(game, budget // (2 * steps * draws), draws, rng)

        # The controls describe the players' own columns, so another set of players has others.
        key, pilot = (self, game.hints.key), max(1024, orders * steps * draws)
        return Schedule(key, pilot, build, skips=game.hints.skips_steps and game.n_players >= _WIDE)


@dataclass(eq=False)
class _PermutationDesign(Design):
    """Stratified permutations, two per stratum. Their difference gives the variance.

    Each player's contributions are regressed on the game's controls, whose means are known.
    """

    request: Walks
    basis: Floats
    """(players, orders, terms) A constant, and then the controls."""
    solver: Floats
    """(players, terms, orders) Takes contributions to their regression coefficients."""
    error_weights: Floats
    """(players, orders) Takes a residual to its share of the value's error."""
    mean: Floats
    """(orders,) The weights of a plain mean."""
    draws_match_empty: bool
    shares: Floats
    """Those of a committee's members."""

    @classmethod
    def of(
        cls, game: Game, n_strata: int, draws: int, rng: np.random.Generator
    ) -> _PermutationDesign:
        from scipy.special import ndtri, stdtrit

        n, n_orders = game.n_players, 2 * n_strata
        ranks = rng.permuted(np.tile(np.arange(n), (n_orders, 1)), axis=1)
        streams: Floats = (np.arange(n_orders) // 2 + rng.random(n_orders)) / n_strata
        weights: Floats = np.ones(n_orders)
        if draws == 1 and game.hints.importance_sample:
            streams, weights = game.hints.importance_sample(streams)

        basis = np.ones((n, n_orders, 1))
        if draws == 1 and n_orders >= _ORDERS_FOR_CONTROLS and game.hints.controls:
            basis = np.concatenate([basis, game.hints.controls(streams)], axis=2)
        transposed = basis.transpose(0, 2, 1) * weights
        ridge = np.diag([0.0] + [_RIDGE] * (basis.shape[2] - 1))
        solver = product(np.linalg.inv(product(transposed, basis) + ridge), transposed)
        leverage = np.einsum("pto,pot->po", solver[:, 1:], basis[:, :, 1:])
        student = stdtrit(n_strata, 0.975) / ndtri(0.975)
        error_weights = student * solver[:, 0] / np.maximum(1 - leverage, 0.05)
        members = deal_members(game.shares, n_orders, rng) if game.members else None
        walks = Walks(ranks, draws, streams, members=members)
        mean = weights / weights.sum()
        return cls(
            walks, basis, solver, error_weights, mean, game.hints.draws_match_empty, game.shares
        )

    def watching(self, players: Ints) -> Design | None:
        walks = replace(self.request, watched=players)
        if walks.n_evaluations > _WORTH_SKIPPING * self.request.n_evaluations:
            return None
        # The others' joint step has no controls, but it tells where the residual belongs.
        picked = np.append(players, 0)
        basis, solver, weights = self.basis[picked], self.solver[picked], self.error_weights[picked]
        basis[-1, :, 1:], solver[-1, 0], weights[-1] = 0, self.mean, self.mean
        return replace(self, request=walks, basis=basis, solver=solver, error_weights=weights)

    def combine(self, observed: Floats, empty: Floats, full: Floats) -> Combined:
        n_players, contributions = len(observed), np.ascontiguousarray(observed)
        coefficients = product(self.solver, contributions)
        contributions -= product(self.basis, coefficients)
        by_member = self._deviations(contributions) if len(self.shares) else ()
        contributions *= self.error_weights[:, :, None]
        errors: Floats = contributions[:, ::2] - contributions[:, 1::2]
        values: Floats = coefficients[:, 0]

        residual = full - empty - _sum_first(values)
        shares, errors = self._share_residual(residual, errors, values)
        values += shares * residual
        buckets = np.arange(errors.shape[1]) % N_ERROR_DRAWS == np.arange(N_ERROR_DRAWS)[:, None]
        draws = product(np.tile(buckets, (n_players, 1, 1)), errors).transpose(1, 0, 2)
        return Combined(values, _sum_orders(np.square(errors, out=errors)), draws, *by_member)

    def _deviations(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Each member's mean residual, and what sampling adds to their squares."""
        residuals = residuals - _sum_first(residuals) / len(residuals)
        share, n_players = self.shares[self.request.members], len(residuals)
        weights = (self.request.members == np.arange(len(self.shares))[:, None]) * self.mean / share
        noise = np.tile(self.mean**2 * (1 / share - 1), (n_players, 1, 1))
        deviations = product(np.tile(weights, (n_players, 1, 1)), residuals).swapaxes(0, 1)
        return deviations, product(noise, np.square(residuals))[:, 0]

    def _share_residual(
        self, residual: Floats, errors: Floats, values: Floats
    ) -> tuple[Floats, Floats]:
        """Each player's share of the residual: the draws' own mean less the empty payoff.

        Where they only differ by chance, it goes to the players whose errors move with it, and
        otherwise to all alike. The second result is the errors that are then left.
        """
        n_players, n_strata, _ = errors.shape
        total, shares = _sum_first(errors), np.full(values.shape, 1 / n_players)
        if not self.draws_match_empty:
            return shares, errors - total / n_players
        is_fitted = n_strata >= _STRATA_TO_FIT
        together = _sum_orders(errors * (total if is_fitted else errors))
        variance = _sum_first(together)
        varies = variance > _noise_floor(errors, values)
        np.divide(together, variance, out=shares, where=varies)
        if not is_fitted:
            return shares, errors
        # The shares are regression slopes, whose own error grows with the residual.
        surprise = np.divide(residual**2, variance, out=np.zeros_like(residual), where=varies)
        errors -= shares[:, None] * total
        errors *= np.sqrt((n_strata + surprise) / (n_strata - 1))
        return shares, errors


def _sum_first(array: Floats) -> Floats:
    flat = array.reshape(len(array), -1)
    return product(np.ones((1, len(array))), flat).reshape(array.shape[1:])


def _sum_orders(array: Floats) -> Floats:
    return product(np.ones((len(array), 1, array.shape[1])), array)[:, 0]


def _noise_floor(errors: Floats, values: Floats) -> Floats:
    """A variance of the total below this is rounding, and says nothing about the residual."""
    return 1e-20 * np.maximum(np.abs(errors).max(axis=(0, 1)), np.abs(values).max(axis=0)) ** 2
