"""Each feature keeps its own distribution, and their normal scores are jointly normal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap.arrays import Floats
from kinshap.dependence.background import Background
from kinshap.dependence.base import Dependence, Sampler
from kinshap.dependence.correlation import NEAR_SINGULAR, moments, regularise, split_covariance
from kinshap.dependence.latent import Decoder, LatentSampler, numeric_columns
from kinshap.dependence.scores import TABLE_ENTRIES, TABLE_REACH, NormalScores, slice_moments


@dataclass(frozen=True)
class Copula(Dependence):
    """A Gaussian copula. It draws only values that the background has."""

    name = "copula"

    def fit(self, background: Background, seed: int) -> Sampler:
        return CopulaSampler(background)


class CopulaSampler(LatentSampler):
    def __init__(self, background: Background) -> None:
        columns = numeric_columns(background, Copula.name)
        n = len(columns)
        self._margins = [NormalScores(background.matrix[:, k], background.weights) for k in columns]
        self._scores = [slice_moments(margin.shares)[0] for margin in self._margins]
        scores = self.scores(background.matrix[:, columns])
        spreads, correlation = split_covariance(moments(scores, background.weights, np.inf)[1])
        # Ties shrink a column's scores, and the regressions are for scores of unit variance. But
        # a column with a twin keeps its own, which decode to the twin's very value.
        has_twin = (np.abs(correlation) > 1 - NEAR_SINGULAR).sum(axis=1) > 1
        for k in np.flatnonzero(~has_twin):
            self._scores[k] /= spreads[k]
        correlation, info = regularise(correlation, len(scores))
        tables = np.array([margin.quantile_table() for margin in self._margins])
        decoder = Decoder(
            shift=np.full(n, TABLE_ENTRIES / 2),
            stretch=np.full(n, TABLE_ENTRIES / 2 / TABLE_REACH),
            lowest=np.zeros(n),
            highest=np.full(n, TABLE_ENTRIES - 1.0),
            is_integer=np.zeros(n, dtype=bool),
            quantiles=tables.reshape(n, TABLE_ENTRIES),
        )
        super().__init__(background, columns, correlation, decoder, info)

    def scores(self, values: Floats) -> Floats:
        scores = np.empty_like(values)
        for k, margin in enumerate(self._margins):
            scores[:, k] = np.interp(values[:, k], margin.values, self._scores[k])
        return scores
