"""The conditional distributions of a standard multivariate normal, for many coalitions at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit

from kinshap.arrays import Bools, Floats, Ints
from kinshap.dependence.priority import MAX_BALANCED_COLUMNS
from kinshap.linalg import product


@dataclass(frozen=True, eq=False)
class Regressions:
    """For each coalition, the regression of its unknown dimensions on its known ones."""

    order: Ints
    """(coalitions, dimensions) The known dimensions, then the unknown."""
    n_known: Ints
    offsets: Ints
    slopes: Floats
    """From offsets[c] on, coalition c's (unknown, known) matrix, row by row."""

    def credit_known(self, weights: Floats) -> Floats:
        """(coalitions, k, dimensions) What each known dimension adds, through the unknown ones,
        to the expectation of each of the (k, dimensions) weighted sums.
        """
        credit = np.zeros((len(self.order), *weights.shape))
        weights = np.ascontiguousarray(weights)
        _credit_known(self.order, self.n_known, self.offsets, self.slopes, weights, credit)
        return credit


class Normal:
    """A normal with mean zero and this correlation matrix."""

    def __init__(self, correlation: Floats) -> None:
        self.correlation = np.ascontiguousarray(correlation)
        self.precision = np.ascontiguousarray(np.linalg.inv(correlation))
        self.factor = np.linalg.cholesky(correlation)

    def regressions(self, known: Bools) -> Regressions:
        order = np.argsort(~known, axis=1, kind="stable").astype(np.int32, order="C")
        n_known = known.sum(axis=1)
        sizes = n_known * (known.shape[1] - n_known)
        # Replicates of a coalition follow each other, and share its matrix.
        sizes[1:][(known[1:] == known[:-1]).all(axis=1)] = 0
        ends = np.cumsum(sizes)
        offsets = ends - n_known * (known.shape[1] - n_known)
        slopes = np.empty(ends[-1])
        todo = np.flatnonzero(sizes)
        _regress(self.correlation, self.precision, order, n_known, offsets, todo, slopes)
        return Regressions(order, n_known, offsets, slopes)

    def conditional_noise(self, found: Regressions, counts: Ints, normals: Floats) -> Floats:
        """Independent normals, counts[c] rows for coalition c, as noise in its unknown dimensions.

        A single draw is unconditional, less what its known dimensions predict: it then gives near
        coalitions near samples, and needs no factorisation. Several draws are Sobol points, whose
        best dimensions are kept for the unknown ones.
        """
        owners = np.repeat(np.arange(len(counts)), counts)
        several = (counts[owners] > 1) & (len(self.factor) <= MAX_BALANCED_COLUMNS)
        parts = (found.order, found.n_known, found.offsets, found.slopes)
        single, balanced = product(normals[~several], self.factor.T), normals[several]
        _remove_known_part(*parts, owners[~several], single)
        _correlate_unknown(self.correlation, *parts, owners[several], balanced)
        noise = np.empty_like(normals)
        noise[~several], noise[several] = single, balanced
        return noise


@njit(cache=True, nogil=True, error_model="numpy")
def _regress(
    correlation: Floats,
    precision: Floats,
    order: Ints,
    n_known: Ints,
    offsets: Ints,
    todo: Ints,
    slopes: Floats,
) -> None:
    """Solve on the smaller side: the slopes are R_KK⁻¹ R_KU, and also −P_UU⁻¹ P_UK."""
    n = len(correlation)
    slab, factors = np.empty((n // 2 + 1, n)), np.empty(n)
    for coalition in todo:
        known = n_known[coalition]
        unknown = n - known
        few_known = known <= unknown
        source = correlation if few_known else precision
        first, size = (0, known) if few_known else (known, unknown)
        dimensions = order[coalition]
        # The slab is the smaller side's rows, with its own columns first.
        for i in range(size):
            row = dimensions[first + i]
            for j in range(i, n):
                slab[i, j] = source[row, dimensions[first + j if first + j < n else first + j - n]]
            for p in range(i):
                factors[p] = slab[p, i] / slab[p, p]
            _subtract_rows(slab, i, factors, 0, i, i)
        for i in range(size - 1, -1, -1):
            for p in range(i + 1, size):
                factors[p] = slab[i, p]
            _subtract_rows(slab, i, factors, i + 1, size, size)
            inverse = 1.0 / slab[i, i]
            for j in range(size, n):
                slab[i, j] *= inverse
        at = offsets[coalition]
        for u in range(unknown):
            for k in range(known):
                slopes[at + u * known + k] = slab[k, size + u] if few_known else -slab[u, size + k]


@njit(nogil=True, inline="always")
def _subtract_rows(
    slab: Floats, row: int, factors: Floats, first: int, last: int, from_column: int
) -> None:
    """Take multiples of the rows from `first` to `last` off one row, four at a time."""
    for p in range(first, last - 3, 4):
        a, b, c, d = factors[p], factors[p + 1], factors[p + 2], factors[p + 3]
        for j in range(np.uint64(from_column), np.uint64(slab.shape[1])):
            slab[row, j] -= (a * slab[p, j] + b * slab[p + 1, j]) + (
                c * slab[p + 2, j] + d * slab[p + 3, j]
            )
    for p in range(last - (last - first) % 4, last):
        a = factors[p]
        for j in range(np.uint64(from_column), np.uint64(slab.shape[1])):
            slab[row, j] -= a * slab[p, j]


@njit(cache=True, nogil=True)
def _remove_known_part(
    order: Ints, n_known: Ints, offsets: Ints, slopes: Floats, owners: Ints, draws: Floats
) -> None:
    n = draws.shape[1]
    for index in range(len(draws)):
        coalition, draw = owners[index], draws[index]
        known, dimensions, at = n_known[coalition], order[coalition], offsets[coalition]
        for u in range(n - known):
            predicted = 0.0
            for k in range(known):
                predicted += slopes[at + u * known + k] * draw[dimensions[k]]
            draw[dimensions[known + u]] -= predicted


@njit(cache=True, nogil=True, error_model="numpy")
def _correlate_unknown(
    correlation: Floats,
    order: Ints,
    n_known: Ints,
    offsets: Ints,
    slopes: Floats,
    owners: Ints,
    draws: Floats,
) -> None:
    """Multiply each draw's leading entries by the Cholesky factor of its conditional covariance."""
    n = draws.shape[1]
    factor, independent = np.empty((n, n)), np.empty(n)
    for index in range(len(draws)):
        coalition, draw = owners[index], draws[index]
        known, dimensions, at = n_known[coalition], order[coalition], offsets[coalition]
        if index == 0 or coalition != owners[index - 1]:
            for u in range(n - known):
                for v in range(u + 1):
                    other = correlation[dimensions[known + v]]
                    rest = other[dimensions[known + u]]
                    for k in range(known):
                        rest -= slopes[at + u * known + k] * other[dimensions[k]]
                    for w in range(v):
                        rest -= factor[u, w] * factor[v, w]
                    factor[u, v] = np.sqrt(max(rest, 1e-12)) if u == v else rest / factor[v, v]
        for u in range(n - known):
            independent[u] = draw[u]
        for u in range(n - known):
            total = 0.0
            for v in range(u + 1):
                total += factor[u, v] * independent[v]
            draw[dimensions[known + u]] = total


@njit(cache=True, nogil=True)
def _credit_known(
    order: Ints, n_known: Ints, offsets: Ints, slopes: Floats, weights: Floats, credit: Floats
) -> None:
    for coalition in range(len(order)):
        known, dimensions = n_known[coalition], order[coalition]
        matrix = slopes[offsets[coalition] :]
        for output in range(len(weights)):
            for u in range(len(dimensions) - known):
                weight = weights[output, dimensions[known + u]]
                for k in range(known):
                    credit[coalition, output, dimensions[k]] += weight * matrix[u * known + k]
