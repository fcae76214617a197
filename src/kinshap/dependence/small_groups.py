"""Telling small groups that stand apart from those that differ by chance."""

from __future__ import annotations

import numpy as np
from scipy.sparse import sparray

from kinshap._runtime.arrays import Floats

_LEAST_ROWS = 4
_LEAST_SHIFT = 1.0
"""How far a group's rows have to lie from where they are expected, in standard deviations."""
_LEAST_EVIDENCE = 5.0
"""The same in standard errors. Chance gives that to one pair of group and column in a million."""


def standing_apart(groups: sparray, residuals: Floats) -> Floats:
    """(groups,) The evidence that each stands apart in some column, or 0 where it falls short.

    `groups` is (groups, rows) with the rows' weights, and `residuals` is (rows, columns).
    """
    counts = groups.sum(axis=1) + 1e-12
    shifts = np.abs(groups @ residuals).max(axis=1, initial=0) / counts
    sizes = counts**2 / (groups.power(2).sum(axis=1) + 1e-12)
    evidence = shifts * np.sqrt(sizes) * (shifts > _LEAST_SHIFT) * (sizes.round() >= _LEAST_ROWS)
    return evidence * (evidence > _LEAST_EVIDENCE)
