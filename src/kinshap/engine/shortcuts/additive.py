"""Marginal values of a model that is a sum over its columns: each term less its mean."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Bools, Floats
from kinshap._runtime.workers import Workers
from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.methods import Estimate
from kinshap.models.compiled import ColumnTerms


class AdditiveRoute(Route):
    def __init__(self, setting: Setting, terms: ColumnTerms) -> None:
        super().__init__(setting)
        self.terms, self.name, self.means = terms, terms.name, terms.mean_terms(setting.background)

    def reproduces(self, rows: Floats, predictions: Floats) -> Bools:
        return self.terms.agrees(rows, predictions)

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        players = self.setting.players
        values: Floats = self.terms.terms(rows) - self.means
        if len(players) < rows.shape[1]:
            by_column, values = values, self._blank(predictions).values
            for column, player in enumerate(players.of_column):
                values[:, player] += by_column[:, column]
        workers.advance(len(rows))
        # Adding 0 turns -0.0 into 0.0.
        return Estimate.exact(np.add(values, 0.0, order="C"), method=self.name)
