"""One pass over the rows: which components they belong to, and those components' sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from kinshap._numba import LANES, kernel, load, part_of_kernel, splat32, store
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.mixture.algebra import (
    Workspace,
    at,
    factor_missing,
    find_missing,
    standardise,
    unwhiten,
    weigh,
)

_NEGLIGIBLE = 1e-4


class Rows(NamedTuple):
    scores: Floats
    slots: Ints
    counts: Floats
    """The number of observations that each row stands for."""

    def take(self, some: Ints | slice) -> Rows:
        return Rows(self.scores[some], self.slots[some], self.counts[some])

    def by_level(self, n_continuous: int, n_slots: int) -> csc_array:
        """(slots, rows) Each row's count, at the slots of its levels."""
        slots = self.slots[:, n_continuous:]
        starts = np.arange(len(slots) + 1) * slots.shape[1]
        entries = self.counts.repeat(slots.shape[1]), slots.ravel(), starts
        return csc_array(entries, shape=(n_slots, len(slots)))


@kernel(cache=True)
def assign(
    rows: Rows,
    tables: Floats,
    precisions: Floats,
    priors: Floats,
    n_continuous: int,
    work: Workspace,
    memberships: Floats,
    log_densities: Floats,
) -> None:
    n = rows.slots.shape[1]
    for row in range(len(rows.counts)):
        _read(rows, row, work)
        log_densities[row] = weigh(
            tables, precisions, priors, n, n_continuous, work, memberships[row]
        )


@kernel(cache=True)
def count_slots(rows: Rows, memberships: Floats, counts: Floats) -> None:
    for row in range(len(rows.counts)):
        for group in range(len(counts)):
            weight, own = load(memberships[row], group) * splat32(rows.counts[row]), counts[group]
            for slot in rows.slots[row]:
                store(own, slot, load(own, slot) + weight)


@kernel(cache=True)
def add_products(
    rows: Rows,
    memberships: Floats,
    group: int,
    table: Floats,
    precision: Floats,
    n_continuous: int,
    n: int,
    work: Workspace,
    sums: Floats,
) -> None:
    """Add up a group's products of the first `n` standard scores and of 1, which comes last.

    Missing scores enter by their expected products.
    """
    standard, hidden = work.standard, work.spare
    for row in range(len(rows.counts)):
        largest = 0.0
        for lane in range(LANES):
            largest = max(largest, memberships[row, group, lane])
        if largest < _NEGLIGIBLE:
            continue
        weight = load(memberships[row], group) * splat32(rows.counts[row])
        _read(rows, row, work)
        standardise(table, n, work)
        n_missing = find_missing(work, n_continuous)
        factor_missing(precision, n_continuous, n_missing, work)
        unwhiten(work.missing_factor, n_missing, work.missing_pull)
        for a in range(n_missing):
            store(standard, work.missing[a], load(work.missing_pull, a))
            for b in range(a + 1):
                store(hidden, b, splat32(a == b))
            unwhiten(work.missing_factor, a + 1, hidden)
            for b in range(a + 1):
                for c in range(b + 1):
                    entry = at(work.missing[b], work.missing[c])
                    product = weight * load(hidden, b) * load(hidden, c)
                    store(sums, entry, load(sums, entry) + product)
        store(standard, n, splat32(1.0))
        start = 0
        for i in range(n + 1):
            weighted = weight * load(standard, i)
            for j in range(i + 1):
                store(sums, start + j, load(sums, start + j) + weighted * load(standard, j))
            start += i + 1


@part_of_kernel
def _read(rows: Rows, row: int, work: Workspace) -> None:
    for i in range(rows.slots.shape[1]):
        work.scores[i], work.slots[i] = rows.scores[row, i], rows.slots[row, i]
