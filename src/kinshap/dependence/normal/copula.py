"""Each feature keeps its own distribution, and their normal scores are jointly normal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.dependence.background import Background
from kinshap.dependence.base import Dependence, Sampler
from kinshap.dependence.normal.conditioning import Normal
from kinshap.dependence.normal.correlation import (
    NEAR_SINGULAR,
    moments,
    regularise,
    split_covariance,
)
from kinshap.dependence.normal.latent import Decoder, LatentSampler, numeric_columns
from kinshap.dependence.normal.ties import find_blur
from kinshap.dependence.scores import (
    ENTRIES_PER_UNIT,
    TABLE_ENTRIES,
    NormalScores,
    slice_moments,
    with_tails,
)

_HEAVY_TIES = 0.98
"""Scores of a smaller spread than this show their normal too coarsely to stand for it."""
_CALIBRATION_ROWS = 4096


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
        margins = [NormalScores(background.matrix[:, k], background.weights) for k in columns]
        middles = [slice_moments(margin.shares)[0] for margin in margins]
        scores = np.empty((len(background.matrix), n), order="F")
        for k, margin in enumerate(margins):
            scores[:, k] = middles[k][margin.positions]
        spreads, correlation = split_covariance(moments(scores, background.weights, np.inf)[1])
        # Ties shrink a column's scores, and the regressions are for scores of unit variance. But
        # a column with a twin keeps its own, which decode to the twin's very value.
        has_twin = (np.abs(correlation) > 1 - NEAR_SINGULAR).sum(axis=1) > 1
        units = np.where(has_twin, 1.0, spreads)
        knots = [with_tails(margins[k].values, middles[k] / units[k]) for k in range(n)]
        self._knots = dict(zip(columns.tolist(), knots, strict=True))
        correlation, info = regularise(correlation, len(scores))
        tables = np.array([m.quantile_table() for m in margins]).reshape(n, TABLE_ENTRIES)
        blur: Floats = np.zeros(n)
        if len(tied := np.flatnonzero(units < _HEAVY_TIES)):
            step = -(-len(scores) // _CALIBRATION_ROWS)
            by_entry = [np.interp(tables[k], *knots[k]) for k in tied]
            rows = scores[::step] / spreads
            blur = find_blur(correlation, tied, units, by_entry, rows, background.weights[::step])
        decoder = Decoder(
            shift=np.full(n, TABLE_ENTRIES / 2),
            stretch=ENTRIES_PER_UNIT / np.sqrt(1 - blur),
            lowest=np.zeros(n),
            highest=np.full(n, TABLE_ENTRIES - 1.0),
            is_integer=np.zeros(n, dtype=bool),
            quantiles=tables,
        )
        super().__init__(background, columns, Normal(correlation, blur), decoder, info)

    def scores(self, values: Floats) -> Floats:
        scores = np.empty_like(values)
        for k, column in enumerate(self.columns):
            scores[:, k] = np.interp(values[:, k], *self._knots[column])
        return scores
