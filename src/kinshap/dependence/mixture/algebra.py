"""Normal densities for a group of components at once.

A symmetric matrix is its lower triangle, row by row, with one vector of lanes an entry. A
mixture's matrices are too small for Numba to vectorise loops over them, but all components do the
same arithmetic, in float32. Lanes never mix, so their rounding depends on nothing beside them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kinshap._numba import (
    LANES,
    aligned,
    kernel,
    larger,
    load,
    log,
    part_of_kernel,
    routine,
    splat32,
    sqrt,
    store,
)
from kinshap._runtime.arrays import Floats, Ints

FACTORS_PER_LOG = 12
"""Logarithms are slow, and this many roots of pivots multiply within the range of float32."""


class Workspace(NamedTuple):
    """What is known of one row, and room to weigh the components by it."""

    scores: Floats
    slots: Ints
    missing: Ints
    """The places in `slots` that are missing."""
    standard: Floats
    """The scores in the units of a group's components; 0 where missing."""
    missing_factor: Floats
    """The Cholesky factor of the precision's missing block, with its diagonal inverted."""
    missing_pull: Floats
    """What the other scores say of the missing ones, whitened by that factor."""
    spare: Floats

    @classmethod
    def of(cls, n: int) -> Workspace:
        slots, missing = np.empty((2, n), dtype=np.int32)
        standard, pull, spare = aligned((3, n + 1, LANES), np.float32)
        factor = np.empty((n * (n + 1) // 2, LANES), dtype=np.float32)
        return cls(np.empty(n, dtype=np.float32), slots, missing, standard, factor, pull, spare)


def to_lanes(array: Floats, filler: float | None = None) -> Floats:
    """(components, ...) as (groups, ..., lanes). Spare lanes hold `filler` or the last one."""
    spare = np.repeat(array[-1:], -len(array) % LANES, axis=0)
    padded = np.concatenate([array, spare if filler is None else np.full_like(spare, filler)])
    grouped = padded.reshape(len(padded) // LANES, LANES, *array.shape[1:])
    lanes = aligned((len(grouped), *array.shape[1:], LANES), np.float32)
    lanes[:] = np.moveaxis(grouped, 1, -1)
    return lanes


def from_lanes(array: Floats, n_components: int) -> Floats:
    return np.concatenate(np.moveaxis(array, -1, 1))[:n_components]


def packed(matrices: Floats) -> Floats:
    return matrices[:, *np.tril_indices(matrices.shape[1])]


def unpacked(triangles: Floats, n: int) -> Floats:
    high, low = np.maximum.outer(range(n), range(n)), np.minimum.outer(range(n), range(n))
    return triangles[:, (high * (high + 1) // 2 + low).astype(int)]


@part_of_kernel
def at(i: int, j: int) -> int:
    high = max(i, j)
    return (high * (high + 1) >> 1) + min(i, j)


@part_of_kernel
def find_missing(work: Workspace, n: int) -> int:
    n_missing = 0
    for i in range(n):
        work.missing[n_missing] = i
        n_missing += work.slots[i] == 0
    return n_missing


@part_of_kernel
def standardise(table: Floats, n: int, work: Workspace) -> Any:
    """Fill `work.standard` from a group's table, and return the slots' own log weights."""
    total = splat32(0.0)
    for i in range(n):
        entry = 3 * work.slots[i]
        store(
            work.standard, i, splat32(work.scores[i]) * load(table, entry) + load(table, entry + 1)
        )
        total = total + load(table, entry + 2)
    return total


@part_of_kernel
def log_density(precision: Floats, n: int, standard: Floats) -> Any:
    """Minus half the quadratic form, two rows of the triangle at a time."""
    total, half, upper = splat32(0.0), splat32(0.5), 0
    for i in range(0, n - 1, 2):
        lower, x, y = upper + i + 1, load(standard, i), load(standard, i + 1)
        first = half * x * load(precision, upper + i)
        second = half * y * load(precision, lower + i + 1) + x * load(precision, lower + i)
        for j in range(0, i, 2):
            a, b = load(standard, j), load(standard, j + 1)
            first = first + (a * load(precision, upper + j) + b * load(precision, upper + j + 1))
            second = second + (a * load(precision, lower + j) + b * load(precision, lower + j + 1))
        total = total - (x * first + y * second)
        upper = lower + i + 2
    if n % 2:
        x = load(standard, n - 1)
        first = half * x * load(precision, upper + n - 1)
        for j in range(n - 1):
            first = first + load(standard, j) * load(precision, upper + j)
        total = total - x * first
    return total


@routine
def factor_missing(precision: Floats, n: int, n_missing: int, work: Workspace) -> None:
    """Fill `missing_factor` and `missing_pull`: the distribution of the missing scores."""
    factor, pulls = work.missing_factor, work.missing_pull
    for a in range(n_missing):
        own, row = work.missing[a], at(a, 0)
        pull = splat32(0.0)
        for j in range(n):
            pull = pull - load(precision, at(own, j)) * load(work.standard, j)
        diagonal = load(precision, at(own, own))
        for b in range(a):
            entry, other = load(precision, at(own, work.missing[b])), at(b, 0)
            for c in range(b):
                entry = entry - load(factor, row + c) * load(factor, other + c)
            entry = entry * load(factor, other + b)
            store(factor, row + b, entry)
            diagonal = diagonal - entry * entry
            pull = pull - entry * load(pulls, b)
        # No score varies more, given others, than its own unit variance.
        inverse = splat32(1.0) / sqrt(larger(diagonal, splat32(1.0)))
        store(factor, row + a, inverse)
        store(pulls, a, pull * inverse)


@part_of_kernel
def missing_evidence(n_missing: int, work: Workspace) -> Any:
    """What integrating out the missing scores adds to the log density with zeros for them."""
    total, product = splat32(0.0), splat32(1.0)
    for a in range(n_missing):
        total = total + splat32(0.5) * load(work.missing_pull, a) * load(work.missing_pull, a)
        product = product * load(work.missing_factor, at(a, a))
        if (n_missing - a) % FACTORS_PER_LOG == 1:
            total, product = total + log(product), splat32(1.0)
    return total


@part_of_kernel
def unwhiten(factor: Floats, n_missing: int, vector: Floats) -> None:
    """Turn `missing_pull` into the missing scores' means, or white noise into theirs, in place."""
    for a in range(n_missing - 1, -1, -1):
        row = at(a, 0)
        value = load(vector, a) * load(factor, row + a)
        store(vector, a, value)
        for b in range(a):
            store(vector, b, load(vector, b) - value * load(factor, row + b))


@part_of_kernel
def _exp(x: Any) -> Any:
    """e^x for x up to 0, to five digits, as the 64th power of a series. It is at least e^−30."""
    y = larger(x, splat32(-30.0)) * splat32(1 / 64)
    power = splat32(1 / 6) + y * (splat32(1 / 24) + y * splat32(1 / 120))
    power = splat32(1.0) + y * (splat32(1.0) + y * (splat32(0.5) + y * power))
    for _ in range(6):
        power = power * power
    return power


@kernel(cache=True)
def weigh(
    tables: Floats,
    precisions: Floats,
    priors: Floats,
    n_known: int,
    n_linked: int,
    work: Workspace,
    weights: Floats,
) -> float:
    """Write the components' probabilities given the row, and return its log density.

    The first `n_linked` known variables are jointly normal, and the others independent.
    """
    n_missing, n_groups = find_missing(work, n_linked), len(tables)
    best = splat32(-np.inf)
    for group in range(n_groups):
        value = load(priors, group) + standardise(tables[group], n_known, work)
        value = value + log_density(precisions[group], n_linked, work.standard)
        if n_missing:
            factor_missing(precisions[group], n_linked, n_missing, work)
            value = value + missing_evidence(n_missing, work)
        store(weights, group, value)
        best = larger(best, value)
    store(work.spare, 0, best)
    peak = work.spare[0, 0]
    for lane in range(1, LANES):
        peak = max(peak, work.spare[0, lane])
    sums = splat32(0.0)
    for group in range(n_groups):
        store(weights, group, _exp(load(weights, group) - splat32(peak)))
        sums = sums + load(weights, group)
    store(work.spare, 0, sums)
    total = 0.0
    for lane in range(LANES):
        total += work.spare[0, lane]
    for group in range(n_groups):
        store(weights, group, load(weights, group) * splat32(1.0 / total))
    return float(peak + np.log(total))
