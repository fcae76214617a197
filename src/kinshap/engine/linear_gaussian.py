"""A linear model on Gaussian features: v(S) = f(E[X | x_S]), which is linear in the row."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import current_workers, slices
from kinshap.dependence.normal.gaussian import GaussianSampler
from kinshap.engine.problem import Problem
from kinshap.engine.routes import AdditiveRoute
from kinshap.game import Game, Hints, Request
from kinshap.games.row_groups import by_active_players
from kinshap.methods import Auto, Estimate, Exact, Stopping
from kinshap.models.compiled import LinearTerms
from kinshap.tables import Players

MAX_EXACT_PLAYERS = 18
"""Up to here, all coalitions take about a second, once. Beyond, they are sampled for each row."""


class LinearGaussianRoute(AdditiveRoute):
    def __init__(self, problem: Problem, terms: LinearTerms, sampler: GaussianSampler) -> None:
        super().__init__(problem, terms)
        self.sampler, self.slopes = sampler, terms.slopes
        self.centre, self.units = problem.background.matrix[0].copy(), np.ones(len(self.slopes))
        self.centre[sampler.columns] = sampler.decoder.shift
        self.units[sampler.columns] = sampler.decoder.stretch
        self.at_centre = terms.start + terms.terms(self.centre[None])[0].sum(axis=0)

    def solve(self, rows: Floats, predictions: Floats) -> Estimate:
        estimate = self.zeros(len(rows))
        scores = (rows - self.centre) / self.units
        for some, active in by_active_players(self.sampler, rows):
            players = self.problem.players.keep(active)
            # A given mean need not be the background's, and the empty coalition's payoff stays.
            offset = self.at_centre - self.base
            if len(players) <= MAX_EXACT_PLAYERS:
                values = product(scores[some], self._matrix(players))
                shape = (len(some), len(players), len(offset))
                part = Estimate.exact(values.reshape(shape) + offset / max(1, len(players)))
                current_workers().advance(len(some))
            else:
                game = _LinearGame(self, players, scores[some])
                part = Auto().solve(game, self.problem.stopping)
                part.values += offset / len(players)
            estimate.place(some, np.flatnonzero(active), part)
        estimate.method = self.form.name
        return estimate

    def _matrix(self, players: Players) -> Floats:
        """(columns, players × outputs) The values of each unit row, from which all follow."""

        def build() -> Floats:
            with current_workers().counting(0):
                game = _LinearGame(self, players, np.eye(len(self.centre)))
                return Exact().solve(game, Stopping()).values.reshape(len(self.centre), -1)

        return self.problem.memo.get(("linear", players.of_column.tobytes()), build)

    def coefficients(self, known: Bools) -> Floats:
        """(coalitions, outputs, columns) The payoff of a unit score in each column."""
        slopes = (self.slopes * self.units[:, None]).T
        coefficients = np.multiply(known[:, None], slopes, order="C")
        modelled = self.sampler.columns
        found = self.sampler.normal.regressions(known.take(modelled, axis=1))
        found.credit_known(slopes, modelled, coefficients)
        return coefficients


class _LinearGame(Game):
    """Payoffs relative to the output at the Gaussian's mean."""

    def __init__(self, route: LinearGaussianRoute, players: Players, scores: Floats) -> None:
        self.route, self.players, self.scores = route, players, scores
        self.n_players, self.scale = len(players), route.problem.scale
        self.hints = Hints(key=("linear", players.of_column.tobytes()))
        playing = (players.of_column >= 0)[:, None]
        self.full = product(scores, route.slopes * route.units[:, None] * playing)
        self.empty = np.zeros_like(self.full)

    def payoffs(self, request: Request, rows: Ints) -> Floats:
        scores = np.ascontiguousarray(self.scores[rows].T)
        n_columns, n_outputs = len(scores), self.full.shape[1]
        payoffs = np.empty((len(request.coalitions), len(rows), n_outputs))
        parts = slices(len(payoffs), min(4096, 2**22 // n_columns**2))

        def evaluate(part: slice) -> None:
            known = self.players.known_columns(request.coalitions[part])
            key = (request.key, self.hints.key, part.start)
            coefficients = self.route.problem.memo.get(key, lambda: self.route.coefficients(known))
            sums = product(coefficients.reshape(-1, n_columns), scores)
            payoffs[part] = sums.reshape(len(known), n_outputs, -1).transpose(0, 2, 1)

        workers = current_workers()
        for _ in workers.stream(evaluate, parts):
            workers.advance(len(rows) / len(parts))
        return payoffs
