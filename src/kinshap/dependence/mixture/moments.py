"""One pass over the rows: which components they belong to, and those components' sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from kinshap._numba import count_bits, keep_compact, kernel
from kinshap._numba.singles import lane_sum, load, splat, store
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.mixture.algebra import (
    COALITION,
    RANK_STEP,
    Packed,
    Workspace,
    exponentiate,
    factorise,
    unwhiten,
    weigh,
)

_SLIGHT = 0.2
"""Smaller memberships are dropped or raised to this by lot, which saves work and adds no bias."""
_GOLDEN = (5**0.5 - 1) / 2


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
    model: Packed,
    n_linked: int,
    work: Workspace,
    weights: Floats,
    memberships: Floats,
    log_densities: Floats,
    counts: Floats,
) -> None:
    """Also add up the memberships by slot, in `counts` of shape (groups, slots, lanes)."""
    keep_compact()
    scores, slots, sizes = rows
    first, n_groups, n = np.int64(0), len(weights), slots.shape[1]
    factorise(model.loadings, work, n_linked, np.int64(COALITION), first, n_groups)
    for row in range(len(sizes)):
        weigh(model, scores, slots, row, n, n_linked, first, n_groups, work, weights)
        peak, total = exponentiate(weights, n_groups)
        log_densities[row] = peak + np.log(total)
        for group in range(n_groups):
            weight = load(weights, group)
            chance = min(1.0, lane_sum(weight) / (_SLIGHT * total))
            lot = (row + group * len(sizes)) * _GOLDEN
            is_kept = 1 - (lot - int(lot)) <= chance
            weight = weight * splat(is_kept / (chance * total))
            store(memberships, row * n_groups + group, weight)
            for k in range(n if is_kept else 0):
                at = group * counts.shape[1] + slots[row, k]
                store(counts, at, load(counts, at) + weight * splat(sizes[row]))


@kernel(cache=True)
def add_products(
    rows: Rows,
    model: Packed,
    n: int,
    work: Workspace,
    weights: Floats,
    memberships: Floats,
    sums: Floats,
) -> None:
    """Add up the expected products of the first n variables' u, the factors and 1.

    `sums` is (groups, n + rank + 1, rank + 2, lanes): each times the factors, 1 and itself.
    """
    keep_compact()
    scores, slots, sizes = rows
    tables, loadings, _ = model
    _, matrices, pulls = work
    n_groups, n_variables, rank, _ = loadings.shape
    factorise(loadings, work, n, np.int64(COALITION), np.int64(0), n_groups)
    for group in range(n_groups):
        means, noises = group * rank, n_groups * rank
        for row in range(len(sizes)):
            weight = load(memberships, row * n_groups + group)
            if lane_sum(weight) == 0:
                continue
            weight = weight * splat(sizes[row])
            level = weigh(model, scores, slots, row, n, n, group, group + 1, work, weights)
            # Over the rows these signs are orthogonal, so their noise has the factors' covariance.
            for a in range(rank):
                store(pulls, noises + a, splat(1 - 2 * (count_bits(row & (a + 1)) & 1)))
            for which in (group, n_groups):
                unwhiten(matrices, level, group, pulls, which)
            for k in range(n + rank + 1):
                u, noise, own = splat(1.0), splat(0.0), splat(0.0)
                if k < n and slots[row, k]:
                    at = 3 * (group * tables.shape[1] + slots[row, k])
                    u = splat(scores[row, k]) * load(tables, at) + load(tables, at + 1)
                elif k < n:
                    u, own = splat(0.0), splat(1.0)
                    for a in range(rank):
                        loading = load(loadings, (group * n_variables + k) * rank + a)
                        u = u + loading * load(pulls, means + a)
                        noise = noise + loading * load(pulls, noises + a)
                elif k < n + rank:
                    u, noise = load(pulls, means + k - n), load(pulls, noises + k - n)
                at, weighted = (group * (n + rank + 1) + k) * (rank + 2), weight * u
                weighted_noise = weight * noise
                for block in range(rank // RANK_STEP):
                    for step in range(RANK_STEP):
                        a = RANK_STEP * block + step
                        total = load(sums, at + a) + weighted * load(pulls, means + a)
                        store(sums, at + a, total + weighted_noise * load(pulls, noises + a))
                at += rank
                store(sums, at, load(sums, at) + weighted)
                store(sums, at + 1, load(sums, at + 1) + weight * (u * u + noise * noise + own))
