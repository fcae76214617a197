"""One numeric column as normal scores, and back through its own quantiles."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri

from kinshap.arrays import Floats

TABLE_ENTRIES = 4096
TABLE_REACH = 4.5
"""The quantile table covers scores within this distance of zero, in equal steps."""


class NormalScores:
    """Each distinct value owns the slice of a standard normal that its probability covers."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        """`values` has no gaps."""
        self.values, position = np.unique(values, return_inverse=True)
        self.shares = np.bincount(position, weights) / weights.sum()
        self.cumulative = np.cumsum(self.shares)[:-1]
        middles = np.append(0, self.cumulative) + self.shares / 2
        self.scores = ndtri(middles.clip(1e-12, 1 - 1e-12))
        self.of_rows = self.scores[position]
        """The scores of the values that it was made from."""

    def __call__(self, values: Floats) -> Floats:
        """Scores of any values. One outside the range counts as the nearest end."""
        return np.interp(values, self.values, self.scores)

    def slice_means(self) -> Floats:
        """The mean of the normal within each value's slice."""
        edges = ndtri(np.concatenate([[0.0], self.cumulative.clip(max=1), [1.0]]))
        means = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / self.shares
        return np.where(self.shares > 1e-7, means, self.scores)

    def quantile_table(self) -> Floats:
        """The value at the middle of each step of scores, so only values that occur."""
        steps = (np.arange(TABLE_ENTRIES) + 0.5) / TABLE_ENTRIES * 2 - 1
        return self.values[self.cumulative.searchsorted(ndtr(steps * TABLE_REACH))]
