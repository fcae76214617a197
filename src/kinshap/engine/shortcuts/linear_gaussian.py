"""A linear model on Gaussian features: v(S) = f(E[X | x_S]), which is linear in the row."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import Workers, slices
from kinshap.dependence.normal.gaussian import GaussianSampler
from kinshap.engine.shortcuts.additive import AdditiveRoute
from kinshap.engine.shortcuts.base import Setting
from kinshap.game import Game, Request
from kinshap.games.row_groups import group_rows
from kinshap.methods import Auto, Estimate, Exact, Stopping
from kinshap.models.compiled import LinearTerms
from kinshap.tables import Players

MAX_EXACT_PLAYERS = 18
"""Up to here, all coalitions take about a second, once. Beyond, they are sampled for each row."""


class LinearGaussianRoute(AdditiveRoute):
    def __init__(self, setting: Setting, terms: LinearTerms, sampler: GaussianSampler) -> None:
        super().__init__(setting, terms)
        self.sampler, self.slopes = sampler, terms.slopes
        self.centre, self.units = setting.background.matrix[0].copy(), np.ones(len(self.slopes))
        self.centre[sampler.columns] = sampler.decoder.shift
        self.units[sampler.columns] = sampler.decoder.stretch
        self.at_centre = terms.start + terms.terms(self.centre[None])[0].sum(axis=0)

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        estimate = self._blank(predictions)
        scores = (rows - self.centre) / self.units
        for some, active, _ in group_rows(rows, self.sampler):
            players = self.setting.players.keep(active)
            # A given mean need not be the background's, and the empty coalition's payoff stays.
            offset = self.at_centre - self.base
            if len(players) <= MAX_EXACT_PLAYERS:
                values = product(scores[some], self._matrix(players, workers))
                shape = (len(some), len(players), len(offset))
                part = Estimate.exact(values.reshape(shape) + offset / max(1, len(players)))
                workers.advance(len(some))
            else:
                game = _LinearGame(self, players, scores[some], workers)
                part = Auto().solve(game, self.setting.stopping)
                part.values += offset / len(players)
            estimate.place(some, np.flatnonzero(active), part)
        estimate.method = self.name
        return estimate

    def _matrix(self, players: Players, workers: Workers) -> Floats:
        """(columns, players × outputs) The values of each unit row, from which all follow."""

        def build() -> Floats:
            with Workers(workers.n_threads) as unwatched:
                game = _LinearGame(self, players, np.eye(len(self.centre)), unwatched)
                return Exact().solve(game, Stopping()).values.reshape(len(self.centre), -1)

        return self.setting.memo.get(("linear", players.of_column.tobytes()), build)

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

    def __init__(
        self, route: LinearGaussianRoute, players: Players, scores: Floats, workers: Workers
    ) -> None:
        self.route, self.players, self.scores, self.workers = route, players, scores, workers
        self.n_players, self.identity = len(players), ("linear", players.of_column.tobytes())
        self.memo, self.scale = route.setting.memo, route.setting.scale
        playing = (players.of_column >= 0)[:, None]
        self.full = product(scores, route.slopes * route.units[:, None] * playing)
        self.empty = np.zeros_like(self.full)

    def payoffs(self, request: Request, rows: Ints, progress: float = 0.0) -> Floats:
        scores = np.ascontiguousarray(self.scores[rows].T)
        n_columns, n_outputs = len(scores), self.full.shape[1]
        payoffs = np.empty((len(request.coalitions), len(rows), n_outputs))
        parts = slices(len(payoffs), min(4096, 2**22 // n_columns**2))

        def evaluate(part: slice) -> None:
            known = self.players.known_columns(request.coalitions[part])
            key = (request.key, self.identity, part.start)
            coefficients = self.memo.get(key, lambda: self.route.coefficients(known))
            sums = product(coefficients.reshape(-1, n_columns), scores)
            payoffs[part] = sums.reshape(len(known), n_outputs, -1).transpose(0, 2, 1)

        for _ in self.workers.stream(evaluate, parts):
            self.workers.advance(progress / len(parts))
        return payoffs
