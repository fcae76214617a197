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

    def quantile_table(self) -> Floats:
        """The value at the middle of each step of scores, so only values that occur."""
        steps = (np.arange(TABLE_ENTRIES) + 0.5) / TABLE_ENTRIES * 2 - 1
        return self.values[self.cumulative.searchsorted(ndtr(steps * TABLE_REACH))]


def slice_moments(shares: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a standard normal within slices of these probabilities."""
    padded = np.concatenate([np.zeros_like(shares[..., :1]), shares], axis=-1)
    cuts = ndtri(np.cumsum(padded, axis=-1).clip(1e-15, 1 - 1e-15))
    heights = np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    means = (-np.diff(heights) / shares).clip(cuts[..., :-1], cuts[..., 1:])
    return means, (1 - np.diff(cuts * heights) / shares - means**2).clip(0, 1)
