"""The standard errors of learned values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap._runtime.arrays import Bools, Floats
from kinshap.results.uncertainty import Z95
from kinshap.via.fidelity import ratio

_PRIOR_ROWS = 8
"""A feature's error counts the mean error of all features as so many rows of its own."""


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """A learned value's standard error, from the errors that checked rows had.

    The variance has a part for the feature, one that grows with the row's values and one that
    grows with the value itself. It is scaled so that 95% of the checked values were covered.
    """

    of_feature: Floats
    """(features, outputs)"""
    of_row: Floats
    """(outputs,), as `of_value` is."""
    of_value: Floats

    @classmethod
    def fit(cls, learned: Floats, true: Floats, wanted: Bools) -> ErrorModel:
        """`wanted`, (rows, features), marks the values to learn from."""
        active = learned != 0
        # A row's only player gets all of its score, which says nothing of other rows' errors.
        used = active & (active.sum(axis=1, keepdims=True) > 1) & wanted[..., None]
        squares, sizes = np.square(learned - true) * used, np.square(learned)
        counts, sums = used.sum(axis=0), squares.sum(axis=0)
        prior = _PRIOR_ROWS * ratio(sums.sum(axis=0), counts.sum(axis=0))
        of_row = ratio(len(learned), sizes.sum(axis=(0, 1)))
        of_value = ratio(sums.sum(axis=0), (sizes * used).sum(axis=(0, 1)))
        # Each value is judged by the other rows' errors, as a new row's will be.
        of_others = (np.maximum(sums - squares, 0) + prior) / (counts - used + _PRIOR_ROWS)
        expected = cls(of_others, of_row, of_value).std_errors(learned)
        ratios = ratio(squares, np.square(expected))[used]
        scale = np.quantile(ratios, 0.95, method="higher") / Z95**2 if ratios.size else 1.0
        return cls(scale * (sums + prior) / (counts + _PRIOR_ROWS), of_row, scale * of_value)

    def std_errors(self, values: Floats, out: Floats | None = None) -> Floats:
        variances = np.square(values, out=out)
        growth = 1 + np.einsum("rfo->ro", variances) * self.of_row
        variances *= np.tile(self.of_value, (values.shape[1], 1))
        variances += growth[:, None] * self.of_feature
        # A learned value is exactly 0 only for a null player, where that is its true value.
        variances *= values != 0
        return np.sqrt(variances, out=variances)
