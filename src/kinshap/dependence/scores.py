"""One numeric column as normal scores, and back through its own quantiles."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri

from kinshap._runtime.arrays import Floats, Ints

TABLE_ENTRIES = 4096
TABLE_REACH = 4.5
"""The quantile table covers scores within this distance of zero, in equal steps."""
ENTRIES_PER_UNIT = TABLE_ENTRIES / 2 / TABLE_REACH
_ENTRY_SHARES = ndtr(((np.arange(TABLE_ENTRIES) + 0.5) / TABLE_ENTRIES * 2 - 1) * TABLE_REACH)
_TAIL = 1.5
"""The last so many units of score give a tail its slope."""
_BEYOND = 4.0
"""How far past the background's last score a value can count."""


class NormalScores:
    """Each distinct value owns the slice of a standard normal that its probability covers."""

    def __init__(self, shares: Floats) -> None:
        """`shares` are the weights of the distinct values, in their rising order."""
        self.shares = shares / shares.sum()
        self.cumulative = np.cumsum(self.shares)[:-1]
        middles = np.append(0, self.cumulative) + self.shares / 2
        self.scores = ndtri(middles.clip(1e-12, 1 - 1e-12))

    def quantile_table(self) -> Ints:
        """The rank of the value at the middle of each step of scores."""
        return self.cumulative.searchsorted(_ENTRY_SHARES)


def finite_stand_ins(values: Floats) -> Floats:
    """Rising values, with an infinite one a whole range beyond the finite ones."""
    if np.isfinite(values[[0, -1]]).all():
        return values
    finite = values[np.isfinite(values)]
    low, high = (float(finite[0]), float(finite[-1])) if len(finite) else (0.0, 0.0)
    span, largest = (high - low) or abs(high) or 1.0, float(np.finfo(float).max)
    return values.clip(max(low - span, -largest), min(high + span, largest))


def with_tails(values: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Rising values and their scores, with a further knot at each end for `np.interp`.

    Beyond the range, scores go on at the slope of that tail. It is no steeper than a normal's,
    since scores soar at a hard bound, and that says nothing of what lies past it.
    """
    if len(values) < 2:
        return values, scores
    low, high = np.interp([-1, 1], scores, values)
    ends, inwards = scores[[0, -1]], min(_TAIL, scores[-1] - scores[0]) * np.array([1, -1])
    tails = np.abs(np.interp(ends + inwards, scores, values) - values[[0, -1]]) / inwards[0]
    steps = np.maximum(tails, high / 2 - low / 2) * _BEYOND
    return (
        np.concatenate([[values[0] - steps[0]], values, [values[-1] + steps[1]]]),
        np.concatenate([[ends[0] - _BEYOND], scores, [ends[1] + _BEYOND]]),
    )


def slice_moments(shares: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a standard normal within slices of these probabilities."""
    padded = np.concatenate([np.zeros_like(shares[..., :1]), shares], axis=-1)
    cuts = ndtri(np.cumsum(padded, axis=-1).clip(1e-15, 1 - 1e-15))
    heights = np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    means = (-np.diff(heights) / shares).clip(cuts[..., :-1], cuts[..., 1:])
    return means, (1 - np.diff(cuts * heights) / shares - means**2).clip(0, 1)
