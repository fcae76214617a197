"""Solving a block of a symmetric matrix, for a group of components at once."""

from __future__ import annotations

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
from kinshap.dependence.mixture.algebra import FACTORS_PER_LOG, at

OVERRUN = 3
"""The vectors past its end that `subtract_rows` may touch."""
_CACHED_VECTORS = 384
_LEAST_PIVOT = 1e-5
"""Below every eigenvalue of a fitted correlation matrix, so only rounding can reach it."""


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
