"""What all rows share of a coalition: each component's density and regression on it."""

from __future__ import annotations

from typing import NamedTuple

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
    smaller,
    splat32,
    sqrt,
    store,
    store_transposed,
)
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.mixture.algebra import FACTORS_PER_LOG, at

OVERRUN = 3
"""The vectors past its end that `subtract_rows` may touch."""
_CACHED_VECTORS = 384
_LEAST_PIVOT = 1e-5
"""Below every eigenvalue of a fitted correlation matrix, so only rounding can reach it."""


class Joint(NamedTuple):
    """The components over all variables, in lanes."""

    correlations: Floats
    precisions: Floats
    priors: Floats
    log_roots: Floats
    gains: Floats
    """The slope of each variable's latent normal on its standard score: 1 if it is continuous."""


class Conditionals(NamedTuple):
    """For each distinct coalition of a plan."""

    order: Ints
    """The known variables, then the unknown."""
    n_known: Ints
    precisions: Floats
    priors: Floats
    slopes: Floats
    """By component, a (known, unknown) matrix whose rows are padded to whole vectors."""
    scales: Floats
    """By component, (2, unknown): what multiplies a score's conditional mean, and its noise."""


def whole_vectors(n: int) -> int:
    return -(-n // LANES) * LANES


def condition(joint: Joint, order: Ints, n_known: Ints) -> Conditionals:
    (n_groups, n, _), most = joint.gains.shape, int(n_known.max())
    widest = max(known * whole_vectors(n - known) for known in set(n_known.tolist()))
    found = Conditionals(
        order,
        n_known,
        np.empty((len(order), n_groups, most * (most + 1) // 2 + OVERRUN, LANES), np.float32),
        np.empty((len(order), n_groups, LANES), dtype=np.float32),
        np.empty((len(order), n_groups * LANES, widest), dtype=np.float32),
        np.empty((len(order), n_groups * LANES, 2, whole_vectors(n)), dtype=np.float32),
    )
    # The smaller side comes first. The precision's unknown block tells as much as the known one.
    turns = np.where(2 * n_known <= n, 0, n_known)
    sides = np.take_along_axis(order, (np.arange(n) + turns[:, None]) % max(n, 1), axis=1)
    panel = make_panel(int(np.minimum(n_known, n - n_known).max()), n)
    left, blocks = np.empty((n, LANES), np.float32), np.empty((2, LANES, LANES), np.float32)
    _condition(joint, found, sides, panel, left, blocks)
    return found


@kernel(cache=True)
def _condition(
    joint: Joint, found: Conditionals, sides: Ints, panel: Floats, left: Floats, blocks: Floats
) -> None:
    """`left` is for the variance that the known variables leave of each unknown one."""
    n, width = joint.gains.shape[1], panel.shape[1]
    for coalition in range(len(sides)):
        order, known = sides[coalition], found.n_known[coalition]
        few_known = 2 * known <= n
        size = known if few_known else n - known
        for group in range(len(joint.priors)):
            source = joint.correlations[group] if few_known else joint.precisions[group]
            prior, precision = found.priors[coalition, group], found.precisions[coalition, group]
            store(prior, 0, splat32(0.0) if few_known else load(joint.log_roots, group))
            whiten(source, order, size, panel, prior)
            store(prior, 0, load(joint.priors, group) - load(prior, 0))
            for i in range(n - size):
                if few_known:
                    variance = splat32(1.0)
                    for entry in range(size + i, size * width, width):
                        variance = variance - load(panel, entry) * load(panel, entry)
                    store(left, i, variance)
                    continue
                row, factors = precision[at(i, 0) :], panel[size]
                for j in range(i + 1):
                    store(row, j, load(source, at(order[size + i], order[size + j])))
                for k in range(size):
                    store(factors, k, load(panel, k * width + size + i))
                subtract_rows(row, size, size + i + 1, factors, panel, np.int64(0), size)
            solve(n, size, panel)
            for i in range(size):
                if few_known:
                    for j in range(i + 1):
                        store(precision, at(i, 0) + j, load(panel, i * width + n + j))
                else:
                    store(left, i, load(panel, i * width + n + i))
            slopes = found.slopes[coalition, group * LANES :]
            _store_slopes(panel, known, n - known, slopes, blocks)
            scales = found.scales[coalition, group * LANES :]
            unknown = found.order[coalition, known:]
            _store_scales(joint.gains[group], unknown, left, scales, blocks)


@part_of_kernel
def _store_slopes(panel: Floats, known: int, unknown: int, slopes: Floats, block: Floats) -> None:
    """Draws use one component at a time, so their vectors run along the unknown variables."""
    width, n_vectors = panel.shape[1], (unknown + LANES - 1) // LANES
    sign, by_known, by_unknown = (1.0, width, 1) if known <= unknown else (-1.0, 1, width)
    for k in range(known):
        first = min(known, unknown) + k * by_known
        for v in range(n_vectors):
            for lane in range(LANES):
                u = min(v * LANES + lane, unknown - 1)
                store(block, lane, splat32(sign) * load(panel, first + u * by_unknown))
            store_transposed(slopes, k * n_vectors + v, slopes.shape[1] // LANES, block, 0)


@part_of_kernel
def _store_scales(
    gains: Floats, unknown: Ints, variances: Floats, scales: Floats, blocks: Floats
) -> None:
    one, width, first, second = splat32(1.0), scales.shape[2] // LANES, blocks[0], blocks[1]
    for v in range((len(unknown) + LANES - 1) // LANES):
        for lane in range(LANES):
            u = min(v * LANES + lane, len(unknown) - 1)
            left = smaller(larger(load(variances, u), splat32(1e-6)), splat32(1 - 1e-6))
            # The latent normal keeps unit variance, so that levels keep their shares.
            gain = load(gains, unknown[u])
            squared = smaller(gain * gain, one / (one - left))
            store(first, lane, sqrt(squared))
            store(second, lane, sqrt(larger((one - squared) / left + squared, splat32(0.0))))
        store_transposed(scales, v, 2 * width, first, 0)
        store_transposed(scales, width + v, 2 * width, second, 0)


def make_panel(size: int, n: int) -> Floats:
    """Room for a block of up to `size` of n variables, and a spare row."""
    return aligned((size + 1, n + size + OVERRUN, LANES), np.float32)


@routine
def subtract_rows(
    target: Floats, start: int, stop: int, factors: Floats, panel: Floats, first: int, last: int
) -> None:
    """Take the panel's rows `first` to `last`, times their factors, off a run of vectors.

    `target` begins at the panel's column `start`.
    """
    width = panel.shape[1]
    for j in range(0, stop - start, 4):
        a, b, c, d = load(target, j), load(target, j + 1), load(target, j + 2), load(target, j + 3)
        for row in range(first, last):
            factor, entry = load(factors, row), row * width + start + j
            a, b = a - factor * load(panel, entry), b - factor * load(panel, entry + 1)
            c, d = c - factor * load(panel, entry + 2), d - factor * load(panel, entry + 3)
        store(target, j, a)
        store(target, j + 1, b)
        store(target, j + 2, c)
        store(target, j + 3, d)


@kernel(cache=True)
def whiten(matrix: Floats, order: Ints, size: int, panel: Floats, log_root: Floats) -> None:
    """Set the panel to L⁻¹ [A B I], where A = LLᵀ is the block of the first `size` in `order`.

    B is the rest of A's rows. Half of A's log determinant is added to `log_root`.
    """
    n, width, product = len(order), panel.shape[1], splat32(1.0)
    # Row i holds L's own row before its diagonal, that entry's inverse, and then L's column.
    for i in range(size):
        row = panel[i]
        for j in range(i):
            store(row, j, load(panel, j * width + i))
        for j in range(i, size):
            store(row, j, load(matrix, at(order[i], order[j])))
        subtract_rows(row[i:], i, size, row, panel, np.int64(0), i)
        root = sqrt(larger(load(row, i), splat32(_LEAST_PIVOT)))
        inverse, product = splat32(1.0) / root, product * root
        for j in range(i + 1, size):
            store(row, j, load(row, j) * inverse)
        store(row, i, inverse)
        if (size - i) % FACTORS_PER_LOG == 1:
            store(log_root, 0, load(log_root, 0) + log(product))
            product = splat32(1.0)
    for start in range(size, n + size, _strip(size)):
        stop, first = min(start + _strip(size), n + size), max(0, start - n)
        for i in range(first, size):
            row = panel[i]
            for j in range(start, min(stop, n)):
                store(row, j, load(matrix, at(order[i], order[j])))
            for j in range(max(start, n), stop):
                store(row, j, splat32(j == n + i))
            subtract_rows(row[start:], start, min(stop, n + i), row, panel, first, i)
            for j in range(start, stop):
                store(row, j, load(row, j) * load(row, i))


@kernel(cache=True)
def solve(n: int, size: int, panel: Floats) -> None:
    """After `whiten`, leave A⁻¹B in place of B, and the lower triangle of A⁻¹ in place of I."""
    for start in range(size, n + size, _strip(size)):
        for i in range(size - 1, max(0, start - n) - 1, -1):
            row, stop = panel[i], min(start + _strip(size), n + i + 1)
            subtract_rows(row[start:], start, stop, row, panel, i + 1, size)
            for j in range(start, stop):
                store(row, j, load(row, j) * load(row, i))


@part_of_kernel
def _strip(size: int) -> int:
    """The columns that are worked on together, so that they stay in the nearest cache."""
    return 4 + _CACHED_VECTORS // (size + 1) // 4 * 4


def invert(correlations: Floats, n: int) -> tuple[Floats, Floats]:
    """The precisions and half the log determinants of packed matrices in lanes."""
    precisions, panel = aligned(correlations.shape, np.float32), make_panel(n, n)
    log_roots = np.zeros((len(correlations), LANES), dtype=np.float32)
    rows, columns = np.tril_indices(n)
    for matrix, precision, log_root in zip(correlations, precisions, log_roots, strict=True):
        whiten(matrix, np.arange(n), n, panel, log_root)
        solve(n, n, panel)
        precision[:] = panel[rows, n + columns]
    return precisions, log_roots
