"""A linear model on Gaussian features: v(S) = f(E[X | x_S]), which is linear in the row."""

from __future__ import annotations

from functools import partial

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import current_workers, slices
from kinshap.dependence.normal.gaussian import GaussianSampler
from kinshap.engine.problem import Problem
from kinshap.engine.routes import AdditiveRoute
from kinshap.game import Game, Hints, Request
from kinshap.games.committee import CommitteeGame
from kinshap.games.ordered import in_order, solve
from kinshap.games.row_groups import by_active_players
from kinshap.methods import Auto, Estimate, Exact, Stopping
from kinshap.models.compiled import LinearTerms
from kinshap.tables import Players

MAX_EXACT_PLAYERS = 18
"""Up to here, all coalitions take about a second, once. Beyond, they are sampled for each row."""


class LinearGaussianRoute(AdditiveRoute):
    def __init__(self, problem: Problem, terms: LinearTerms, fits: list[GaussianSampler]) -> None:
        """`fits` has the problem's Gaussian, or that of each member of its committee."""
        super().__init__(problem, terms)
        assert problem.sampler is not None
        self.sampler = problem.sampler
        self.shares = np.array([member.share for member in self.sampler.members])
        bases = problem.member_bases if self.sampler.members else [problem.base]
        self.fits = [_Conditionals(problem, terms, fit, bases[k], k) for k, fit in enumerate(fits)]

    def solve(self, rows: Floats, predictions: Floats) -> Estimate:
        estimate = self.zeros(len(rows))
        for some, active in by_active_players(self.sampler, rows):
            players = self.problem.players.keep(active)
            largest = (
                len(players)
                if players.tiers is None
                else np.bincount(players.tiers, minlength=1).max()
            )
            find = self._exact if largest <= MAX_EXACT_PLAYERS else self._sampled
            estimate.place(some, np.flatnonzero(active), find(players, rows[some]))
        estimate.method = self.form.name
        return estimate

    def _exact(self, players: Players, rows: Floats) -> Estimate:
        parts = [Estimate.exact(fit.values(players, rows)) for fit in self.fits]
        current_workers().advance(len(rows))
        return Estimate.of_committee(parts, self.shares) if len(self.shares) else parts[0]

    def _sampled(self, players: Players, rows: Floats) -> Estimate:
        origin = self.fits[0].at_centre
        games = [_LinearGame(fit, players, fit.scores(rows), origin) for fit in self.fits]
        game = CommitteeGame(games, self.shares) if len(self.shares) else games[0]
        estimate = solve(in_order(game, players.tiers), Auto(), self.problem.stopping)
        estimate.values += (origin + game.empty[0] - self.base) * _first_shares(players)
        return estimate


def _first_shares(players: Players) -> Floats:
    """(players, 1) How often each joins first, and so takes a change in the payoff of none."""
    tiers = np.zeros(len(players)) if players.tiers is None else players.tiers
    is_first = tiers == min(tiers, default=0)
    return is_first[:, None] / max(1, is_first.sum())


class _Conditionals:
    """The model's expected output under one Gaussian, given any columns."""

    def __init__(
        self, problem: Problem, terms: LinearTerms, sampler: GaussianSampler, base: Floats, key: int
    ) -> None:
        self.problem, self.sampler, self.slopes, self.key = problem, sampler, terms.slopes, key
        self.centre, self.units = sampler.background.matrix[0].copy(), np.ones(len(self.slopes))
        self.centre[sampler.columns] = sampler.decoder.shift
        self.units[sampler.columns] = sampler.decoder.stretch
        self.at_centre = terms.start + terms.terms(self.centre[None])[0].sum(axis=0)
        # A given mean need not be the background's, and the empty coalition's payoff stays.
        self.offset = self.at_centre - base

    def scores(self, rows: Floats) -> Floats:
        return (rows - self.centre) / self.units

    def values(self, players: Players, rows: Floats) -> Floats:
        """Exact values: one product with those of the unit rows."""

        def of_unit_rows() -> Floats:
            with current_workers().counting(0):
                game = _LinearGame(self, players, np.eye(len(self.centre)), self.at_centre)
                found = solve(in_order(game, players.tiers), Exact(), Stopping())
                return found.values.reshape(len(self.centre), -1)

        matrix = self.problem.memo.get((self.key, players.of_column.tobytes()), of_unit_rows)
        values = product(self.scores(rows), matrix).reshape(
            len(rows), len(players), len(self.offset)
        )
        return values + self.offset * _first_shares(players)

    def coefficients(self, known: Bools) -> Floats:
        """(coalitions, outputs, columns) The payoff of a unit score in each column."""
        slopes = (self.slopes * self.units[:, None]).T
        coefficients = np.multiply(known[:, None], slopes, order="C")
        modelled = self.sampler.columns
        found = self.sampler.normal.regressions(known.take(modelled, axis=1))
        found.credit_known(slopes, modelled, coefficients)
        return coefficients


class _LinearGame(Game):
    """Payoffs relative to an `origin` among the outputs."""

    def __init__(
        self, fit: _Conditionals, players: Players, scores: Floats, origin: Floats
    ) -> None:
        self.fit, self.players, self.scores = fit, players, scores
        self.n_players, self.scale = len(players), fit.problem.scale
        self.hints = Hints(key=("linear", fit.key, players.of_column.tobytes()))
        gains = product(scores, fit.slopes * fit.units[:, None] * (players.of_column >= 0)[:, None])
        self.empty = np.broadcast_to(fit.at_centre - origin, gains.shape)
        self.full = self.empty + gains

    def payoffs(self, request: Request, rows: Ints) -> Floats:
        scores = np.ascontiguousarray(self.scores[rows].T)
        n_columns, n_outputs = len(scores), self.full.shape[1]
        payoffs = np.empty((len(request.coalitions), len(rows), n_outputs))
        parts = slices(len(payoffs), min(4096, 2**22 // n_columns**2))

        def evaluate(part: slice) -> None:
            known = self.players.known_columns(request.coalitions[part])
            key = (request.key, self.hints.key, part.start)
            build = partial(self.fit.coefficients, known)
            coefficients = build() if request.key is None else self.fit.problem.memo.get(key, build)
            sums = product(coefficients.reshape(-1, n_columns), scores)
            payoffs[part] = sums.reshape(len(known), n_outputs, -1).transpose(0, 2, 1)

        workers = current_workers()
        for _ in workers.stream(evaluate, parts):
            workers.advance(len(rows) / len(parts))
        return payoffs + self.empty[0] if self.empty[0].any() else payoffs
