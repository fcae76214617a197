"""Weighted moments, and a correlation matrix that is safe to condition on."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import slices

NEAR_SINGULAR = 1e-7
"""A correlation matrix with a smaller eigenvalue than this is regularised."""


def moments(matrix: Floats, weights: Floats, size: float) -> tuple[Floats, Floats]:
    """The mean and the sample covariance of `size` observations with these probabilities."""
    mean = np.einsum("r,rc->c", weights, matrix)
    covariance = np.zeros((len(mean), len(mean)))
    for part in slices(len(matrix), 2**16):
        centred = (matrix[part] - mean) * np.sqrt(weights[part, None])
        covariance += centred.T @ centred
    return mean, covariance * (1 + 1 / (size - 1) if size > 1 else 1.0)


def split_covariance(covariance: Floats) -> tuple[Floats, Floats]:
    """Standard deviations and correlations, on which no result depends on a column's units."""
    spreads = np.sqrt(np.diag(covariance))
    return spreads, covariance / spreads / spreads[:, None]


def regularise(correlation: Floats, n_distinct_rows: float) -> tuple[Floats, dict[str, Any]]:
    """The matrix itself, or shrunk towards the identity if it is near singular; and which it is.

    With more rows than columns, singularity is a true identity among the columns, and the least
    shrinkage keeps it. With fewer, it comes from the sample, and the shrinkage is the oracle
    approximation of Chen, Wiesel, Eldar and Hero (2010).
    """
    n = len(correlation)
    if n == 0 or np.linalg.eigvalsh(correlation)[0] >= NEAR_SINGULAR:
        return correlation, {"regularised": False}
    shrinkage = 10 * NEAR_SINGULAR
    if n_distinct_rows <= n:
        squares = np.square(correlation).sum()
        shrinkage = min(1.0, (squares + n**2) / ((n_distinct_rows + 1) * (squares - n)))
    shrunk = (1 - shrinkage) * correlation + shrinkage * np.eye(n)
    return shrunk, {"regularised": True, "shrinkage": float(shrinkage)}
