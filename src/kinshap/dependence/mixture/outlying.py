"""Components for small groups that stand apart, which splitting along main axes doesn't find."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from kinshap.arrays import Floats, Ints
from kinshap.dependence.mixture.components import Components
from kinshap.dependence.mixture.moments import Rows

_LEAST_ROWS = 4
_LEAST_SHIFT = 1.0
"""How far a level's rows have to lie from their components' means, in standard deviations."""
_LEAST_EVIDENCE = 5.0
"""The same in standard errors. Chance gives that to one pair of level and column in a million."""


def outlying_levels(found: Components, rows: Rows, memberships: Floats) -> Ints:
    """The slots of the levels whose rows the mixture misplaces, the clearest first.

    `memberships` is (rows, components).
    """
    c, own = found.means.shape[1], memberships.argmax(axis=1)
    residuals = (rows.scores[:, :c] - found.means[own]) / found.spreads[own]
    residuals *= rows.slots[:, :c] > 0
    slots = rows.slots[:, c:]
    entries = rows.counts.repeat(slots.shape[1]), slots.ravel()
    starts = np.arange(len(slots) + 1) * slots.shape[1]
    by_level = csr_array((*entries, starts), shape=(len(slots), found.probabilities.shape[1])).T
    counts = by_level.sum(axis=1) + 1e-12
    shifts = np.abs(by_level @ residuals).max(axis=1, initial=0) / counts
    sizes = counts**2 / (by_level.power(2).sum(axis=1) + 1e-12)
    evidence = shifts * np.sqrt(sizes) * (shifts > _LEAST_SHIFT) * (sizes.round() >= _LEAST_ROWS)
    return np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence > _LEAST_EVIDENCE)]
