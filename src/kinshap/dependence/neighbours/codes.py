"""The variables on which `empirical` and `ctree` compare rows, and how they go together."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.neighbours.variables import (
    N_BINS,
    N_TRAITS,
    REACH,
    STEPS,
    Category,
    Number,
    find_variables,
)
from kinshap.dependence.observations import count_observations
from kinshap.dependence.small_groups import standing_apart

_STUDY_ROWS = 4096


class Coding:
    """The background's variables, and how they go together."""

    def __init__(self, background: Background, name: str, rng: np.random.Generator) -> None:
        self.variables = find_variables(background, name)
        self.columns = np.array([variable.columns[0] for variable in self.variables], dtype=int)
        self.is_category = np.array([isinstance(v, Category) for v in self.variables], dtype=bool)
        n_rows = len(background.matrix)
        self.n_observations = float(count_observations(background))

        rows, self._weights = np.arange(n_rows), background.weights
        if n_rows > _STUDY_ROWS:
            rows = np.sort(rng.choice(n_rows, _STUDY_ROWS, p=background.weights))
            self._weights = np.full(_STUDY_ROWS, 1 / _STUDY_ROWS)
        self._bins = self.bins(background.matrix[rows])
        self.traits = np.array([v.traits for v in self.variables]).reshape(-1, N_BINS, N_TRAITS)
        for traits, bins in zip(self.traits, self._bins, strict=True):
            traits -= (
                np.einsum("r,rt->t", self._weights, traits[bins] - traits[bins[0]])
                + traits[bins[0]]
            )
        self.explained = self._explained()
        """(variables, variables) The variance of the second's traits that the first explains."""

    def positions(self, matrix: Floats) -> Ints:
        """(variables, rows)"""
        found = [v.positions[v.codes(matrix)].astype(np.int16) for v in self.variables]
        return np.array(found, np.int16).reshape(-1, len(matrix))

    def small_groups(self, background: Background, most: float) -> dict[int, Floats]:
        """By code, the shares below `most` of labels or gaps that stand apart, and otherwise 1.

        Variables that have none are left out.
        """
        matrix, weights = background.matrix, background.weights
        scores = self.positions(matrix)[~self.is_category].T
        found = {}
        for k, variable in enumerate(self.variables):
            codes = variable.codes(matrix)
            shares = np.bincount(codes, weights, len(variable.positions))
            small = shares < most
            # A number's last code is its gap, and a category's holds its lone labels.
            small[slice(-1) if isinstance(variable, Number) else -1] = False
            rows = np.flatnonzero(small[codes])
            if len(rows):
                counts = weights[rows] / weights[rows].max()
                groups = csr_array(
                    (counts, (codes[rows], np.arange(len(rows)))), (len(small), len(rows))
                )
                own = np.where(scores[rows] > REACH, 0, scores[rows]) / np.float32(STEPS)
                if (apart := standing_apart(groups, own) > 0).any():
                    found[k] = np.where(apart, shares, 1.0)
        return found

    def bins(self, matrix: Floats) -> Ints:
        """(variables, rows)"""
        found = [v.bins[v.codes(matrix)].astype(np.uint8) for v in self.variables]
        return np.array(found, np.uint8).reshape(-1, len(matrix))

    def unreadable(self, matrix: Floats) -> Bools:
        found = np.zeros(matrix.shape, dtype=bool)
        for variable in self.variables:
            found[:, variable.columns] = variable.unreadable(matrix)[:, None]
        return found

    def correlate(self, signals: Floats) -> Floats:
        """(variables, bins, signals) Traits, each weighted by its covariance with the signals.

        `signals` has a row for each row that was studied.
        """
        tables = np.empty((len(self.traits), N_BINS, signals.shape[1]))
        for table, traits, bins in zip(tables, self.traits, self._bins, strict=True):
            covariance = np.einsum("bt,bs->ts", traits, self._sum_by(bins, N_BINS, signals))
            table[:] = np.einsum("bt,ts->bs", traits, covariance)
        return tables

    def random_signals(self, count: int, rng: np.random.Generator) -> Floats:
        """Noise whose covariances with the traits are themselves correlated as the traits are."""
        return rng.standard_normal((len(self._weights), count)) / np.sqrt(self._weights)[:, None]

    def main_axis(self, matrix: Floats, rng: np.random.Generator) -> Floats:
        """(rows,) About the first principal component of the traits."""
        signal = self.random_signals(1, rng)
        for _ in range(6):
            tables = self.correlate(signal)
            signal = sum(map(np.take, tables, self._bins), np.zeros(len(signal)))[:, None]
        along = np.zeros(len(matrix))
        for table, variable in zip(tables, self.variables, strict=True):
            along += table.take(variable.bins)[variable.codes(matrix)]
        return along

    def _sum_by(self, groups: Ints, count: int, values: Floats) -> Floats:
        entries = (self._weights, groups.astype(np.int32), np.arange(len(groups) + 1))
        return csr_array(entries, shape=(len(groups), count)).T @ values

    def _explained(self) -> Floats:
        n = len(self.variables)
        varies = [np.ptp(t[b], axis=0) > 0 for t, b in zip(self.traits, self._bins, strict=True)]
        owners, which = np.nonzero(np.reshape(varies, (n, N_TRAITS)))
        values = np.ascontiguousarray(self.traits[owners, self._bins[owners].T, which])
        variances = np.einsum("r,rt,rt->t", self._weights, values, values)
        size = min(self.n_observations, len(values) if len(values) == _STUDY_ROWS else np.inf)
        explained = np.empty((n, n))
        for k, variable in enumerate(self.variables):
            groups = variable.groups[self._bins[k]]
            shares = np.bincount(groups, self._weights)
            sums = self._sum_by(groups, len(shares), values)[shares > 0]
            between = (sums**2 / shares[shares > 0, None]).sum(axis=0)
            by_chance = variances * (len(sums) - 1) / max(size, 1)
            explained[k] = np.bincount(owners, between - by_chance, n)
        return explained.clip(0)
