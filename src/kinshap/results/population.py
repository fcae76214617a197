"""How far a mean over rows is from the mean over the population that they were drawn from.

Variances are cluster-robust, with Bell and McCaffrey's correction for few subjects. They are
widened by Student's t with Satterthwaite's degrees of freedom, taken from the fourth moments, since
a long tail or a few large subjects make an estimated variance rough. Skewness widens them further,
since a sample that misses the tail has both a low mean and a low variance.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap.results.uncertainty import Z95, widening

_MOST_SUMS, _FEWEST_CLUSTERS = 1 << 19, 1 << 10
"""Very many subjects are merged at random into clusters, which bounds memory and adds no bias."""
_SKEWNESS_TERM = (Z95**4 + 2 * Z95**2 - 3) / 18
"""From the Edgeworth expansion of a two-sided interval for a studentized mean."""


@dataclass(frozen=True, eq=False)
class RowMoments:
    """Of independent rows. Those of parts add up."""

    n_rows: int
    mean: Floats
    squares: Floats
    cubes: Floats
    fourths: Floats
    """Sums of powers of the distance from the mean."""

    @classmethod
    def of(cls, values: Floats) -> Self:
        mean = np.einsum("r...->...", values) / max(1, len(values))
        centred = values - mean
        squared = centred * centred
        products = (np.einsum("r...,r...->...", squared, each) for each in (centred, squared))
        return cls(len(values), mean, np.einsum("r...->...", squared), *products)

    @property
    def n_units(self) -> int:
        return self.n_rows

    def __add__(self, other: RowMoments) -> RowMoments:
        n_rows = self.n_rows + other.n_rows
        mean = self.mean + (other.mean - self.mean) * (other.n_rows / max(1, n_rows))
        return RowMoments(n_rows, mean, *map(add, self._about(mean), other._about(mean)))

    def _about(self, centre: Floats) -> tuple[Floats, Floats, Floats]:
        shift, n = self.mean - centre, self.n_rows
        return (
            self.squares + n * shift**2,
            self.cubes + shift * (3 * self.squares + n * shift**2),
            self.fourths + shift * (4 * self.cubes + shift * (6 * self.squares + n * shift**2)),
        )

    def error(self, reference: RowMoments | None = None, n_tests: int = 1) -> Floats:
        """The standard error of the mean, or of its difference from the mean of other rows.

        With `n_tests`, it is widened until ±1.96 of it holds for so many means at once.
        """
        sides = [self] if reference is None else [self, reference]
        if min(side.n_rows for side in sides) < 2:
            return np.full_like(self.mean, np.nan)
        variance, third, roughness = np.zeros((3, *self.mean.shape))
        for sign, side in zip((1, -1), sides, strict=False):
            pairs = side.n_rows * (side.n_rows - 1.0)
            variance += (own := side.squares / pairs)
            third += sign * side.cubes / pairs**1.5
            roughness += _roughness(own, side.fourths / pairs**2, side.n_rows)
        return _widened(variance, third, roughness, n_tests)


@dataclass(frozen=True, eq=False)
class SubjectSums:
    """Of rows that belong to subjects. Those of parts add up, wherever a subject's rows lie."""

    clusters: Ints
    counts: Floats
    sums: Floats

    @classmethod
    def of(cls, values: Floats, subjects: Ints) -> Self:
        n_clusters = max(_FEWEST_CLUSTERS, _MOST_SUMS // int(np.prod(values.shape[1:])))
        return cls._gathered(subjects % n_clusters, np.ones(len(values)), values)

    @classmethod
    def _gathered(cls, clusters: Ints, counts: Floats, sums: Floats) -> Self:
        from scipy.sparse import csc_array

        totals = np.bincount(clusters, counts).astype(float)
        present = np.flatnonzero(totals)
        places, lines = (np.cumsum(totals > 0) - 1)[clusters], np.arange(len(clusters) + 1)
        member = csc_array((np.ones(len(places)), places, lines), (len(present), len(places)))
        gathered = member @ sums.reshape(len(sums), int(np.prod(sums.shape[1:])))
        return cls(present, totals[present], gathered.reshape(-1, *sums.shape[1:]))

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def n_units(self) -> int:
        return len(self.clusters)

    @property
    def mean(self) -> Floats:
        return self.sums.sum(axis=0) / max(1, self.n_rows)

    def __add__(self, other: SubjectSums) -> SubjectSums:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return self._gathered(*map(np.concatenate, pairs))

    def error(self, reference: SubjectSums | None = None, n_tests: int = 1) -> Floats:
        """As in `RowMoments`. A subject may have rows on both sides, which pairs them."""
        sides = [self._influence(1)] + ([] if reference is None else [reference._influence(-1)])
        if min(side.n_units for side in sides) < 2:
            return np.full_like(self.mean, np.nan)
        moves = reduce(add, sides).sums
        squares = moves**2
        variance, third = squares.sum(axis=0), (squares * moves).sum(axis=0)
        roughness = _roughness(variance, (squares**2).sum(axis=0), len(squares))
        return _widened(variance, third, roughness, n_tests)

    def _influence(self, sign: int) -> SubjectSums:
        """How far each subject moves the mean."""
        shares = (self.counts / self.n_rows).reshape(-1, *[1] * (self.sums.ndim - 1))
        moves = self.sums / self.n_rows - shares * self.mean
        room = np.where(shares < 1, 1 - shares, 1)
        return SubjectSums(self.clusters, self.counts, sign * moves / np.sqrt(room))


def _roughness(variance: Floats, fourths: Floats, n_units: int) -> Floats:
    """The variance of an estimated variance, and at least that of normal values."""
    return np.maximum(fourths - variance**2 / n_units, 2 * variance**2 / (n_units - 1))


def _widened(variance: Floats, third: Floats, roughness: Floats, n_tests: int) -> Floats:
    freedom = np.divide(2 * variance**2, roughness, out=np.ones_like(variance), where=roughness > 0)
    error = np.sqrt(variance)
    skewness = np.divide(third, error**3, out=np.zeros_like(error), where=error**3 > 0).clip(-1, 1)
    return error * widening(freedom, n_tests) * (1 + _SKEWNESS_TERM * skewness**2)
