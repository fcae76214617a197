"""Marginal values of a model that is a sum over its columns: each term less its mean."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import Workers, slices
from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.methods import Estimate
from kinshap.models.compiled.terms import ROUNDING, with_one_change


class AdditiveRoute(Route):
    """Reads each column's term off the model, by changing that column alone in one row."""

    name = "additive"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.reference = setting.background.matrix[0]
        self.means = self._term_means()

    def _term_means(self) -> Floats:
        return self.setting.background.mean(self.terms(self.setting.background.matrix))

    def terms(self, rows: Floats) -> Floats:
        """(rows, columns, outputs) What each value adds to the reference row's output."""
        found = [pd.factorize(values, use_na_sentinel=False) for values in rows.T]
        counts = [len(distinct) for _, distinct in found]
        columns = np.repeat(np.arange(len(found)), counts)
        changes = self._changes(columns, np.concatenate([distinct for _, distinct in found]))
        firsts = np.cumsum(counts) - counts
        return changes[np.column_stack([codes for codes, _ in found]) + firsts]

    def _changes(self, columns: Ints, values: Floats) -> Floats:
        """The change in output when each of these columns in turn takes its value."""
        changes = []
        for part in slices(len(values), 2**22 // len(self.reference)):
            probes = with_one_change(self.reference, columns[part], values[part])
            outputs = self.setting.model.predict_table(probes, "the background with one change")
            unchanged = values[part] == self.reference[columns[part]]
            changes.append(np.where(unchanged[:, None], 0.0, outputs - self.setting.outputs[0]))
        return np.concatenate(changes)

    def reproduces(self, rows: Floats, predictions: Floats) -> bool:
        terms, start = self.terms(rows), self.setting.outputs[0]
        allowed = ROUNDING * (np.abs(terms).sum(axis=1) + np.abs(start) + self.setting.scale)
        return bool((np.abs(start + terms.sum(axis=1) - predictions) <= allowed).all())

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        players = self.setting.players
        values: Floats = self.terms(rows) - self.means
        if len(players) < rows.shape[1]:
            by_column, values = values, self._blank(predictions).values
            for column, player in enumerate(players.of_column):
                values[:, player] += by_column[:, column]
        workers.advance(len(rows))
        # Adding 0 turns -0.0 into 0.0.
        return Estimate.exact(np.add(values, 0.0, order="C"), method=self.name)


class LinearRoute(AdditiveRoute):
    """The terms are slopes times values, so one probe a column finds them all."""

    name = "linear"

    def _term_means(self) -> Floats:
        background = self.setting.background
        lowest, highest = background.matrix.min(axis=0), background.matrix.max(axis=0)
        far = np.where(highest - self.reference >= self.reference - lowest, highest, lowest)
        far = np.where(background.constant, self.reference == 0, far)
        self.slopes = self._changes(np.arange(len(far)), far) / (far - self.reference)[:, None]
        mean = np.where(background.constant, self.reference, background.mean(background.matrix))
        return self.terms(mean[None])[0]

    def terms(self, rows: Floats) -> Floats:
        return (rows - self.reference)[:, :, None] * self.slopes
