"""How much of a tied column's score is noise, when the column is read as a normal.

A flag shows only on which side of a cut its normal is, so its score is less correlated with other
columns than that normal. Drawing the score and then cutting it would lose as much again.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.scores import ENTRIES_PER_UNIT, TABLE_ENTRIES

_NOISE = ndtri((np.arange(256) + 0.5) / 256)
_GRID = np.linspace(-6, 6, 49)
_HALVINGS = 8
_MOST_REMOVED = 0.99
"""Of the variance that is left in any direction, so that a draw keeps some noise."""


def find_blur(
    correlation: Floats,
    tied: Ints,
    spreads: Floats,
    by_entry: list[Floats],
    rows: Floats,
    weights: Floats,
) -> Floats:
    """(dimensions,) The variances for `Normal`, which are 0 outside `tied`.

    `spreads` are those of the plain scores, and `rows` has standard scores. `by_entry` has the
    standard score of each entry of each tied column's quantile table.
    """
    precision = np.linalg.inv(correlation)[tied]
    left = 1 / precision[np.arange(len(tied)), tied]
    predicted = rows[:, tied] - np.einsum("rd,td->rt", rows, precision) * left
    most = np.minimum(1 - spreads[tied] ** 2, _MOST_REMOVED * left)
    wanted = [
        _calibrate(table, rows[:, k], predicted[:, t], weights, left[t], most[t])
        for t, (k, table) in enumerate(zip(tied, by_entry, strict=True))
    ]
    blur = np.zeros(len(correlation))
    blur[tied] = _within_reach(np.array(wanted), precision[:, tied])
    return blur


def _calibrate(
    table: Floats, own: Floats, predicted: Floats, weights: Floats, left: float, most: float
) -> float:
    """The blur at which draws go with the other columns' prediction as closely as the rows do."""
    lever = weights * (predicted - np.average(predicted, weights=weights))
    low, high = 0.0, most
    for _ in range(_HALVINGS):
        blur = (low + high) / 2
        normals = np.add.outer(_GRID, _NOISE * np.sqrt(left - blur)) / np.sqrt(1 - blur)
        entries = (normals * ENTRIES_PER_UNIT + TABLE_ENTRIES / 2).clip(0, TABLE_ENTRIES - 1)
        drawn = np.interp(predicted, _GRID, table[entries.astype(int)].mean(axis=1))
        low, high = (blur, high) if np.sum(lever * (drawn - own)) < 0 else (low, blur)
    return low


def _within_reach(blur: Floats, precision: Floats) -> Floats:
    """Less blur where columns together would lose more than the variance that they have."""
    for _ in range(_HALVINGS):
        shares, directions = np.linalg.eigh(np.sqrt(np.outer(blur, blur)) * precision)
        excess = (shares / _MOST_REMOVED - 1).clip(0)
        blur = blur / (1 + np.sum(np.square(directions) * excess, axis=1))
    largest = np.linalg.eigvalsh(np.sqrt(np.outer(blur, blur)) * precision)[-1]
    # Rounded, since LAPACK's last digits change with its threads.
    return np.floor(blur / max(1, largest / _MOST_REMOVED) * 2**16) / 2**16
