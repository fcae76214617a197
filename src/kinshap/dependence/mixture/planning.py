"""What all rows share of a coalition: each component's density and regression on it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap.arrays import Floats, Ints
from kinshap.dependence.mixture.algebra import at, sweep
from kinshap.lanes import (
    LANES,
    kernel,
    larger,
    load,
    part_of_kernel,
    smaller,
    splat32,
    sqrt,
    store,
    store_transposed,
)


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
        np.empty((len(order), n_groups, most * (most + 1) // 2, LANES), dtype=np.float32),
        np.empty((len(order), n_groups, LANES), dtype=np.float32),
        np.empty((len(order), n_groups * LANES, widest), dtype=np.float32),
        np.empty((len(order), n_groups * LANES, 2, whole_vectors(n)), dtype=np.float32),
    )
    column = np.empty((n, LANES), dtype=np.float32)
    blocks = np.empty((2, LANES, LANES), dtype=np.float32)
    _condition(joint, found, np.empty_like(joint.correlations[0]), column, blocks)
    return found


@kernel(cache=True)
def _condition(
    joint: Joint, found: Conditionals, matrix: Floats, column: Floats, blocks: Floats
) -> None:
    """Sweep the smaller side: the precision's unknown pivots give the same matrix, negated."""
    n = joint.gains.shape[1]
    for coalition in range(len(found.order)):
        order, known = found.order[coalition], found.n_known[coalition]
        few_known = 2 * known <= n
        first, last, sign = (0, known, 1.0) if few_known else (known, n, -1.0)
        for group in range(len(joint.priors)):
            source = joint.correlations[group] if few_known else joint.precisions[group]
            for i in range(n):
                start = at(i, 0)
                for j in range(i + 1):
                    store(matrix, start + j, load(source, at(order[i], order[j])))
            prior = found.priors[coalition, group]
            store(prior, 0, splat32(0.0) if few_known else load(joint.log_roots, group))
            sweep(matrix, n, first, last, prior, column)
            store(prior, 0, load(joint.priors, group) - load(prior, 0))
            precision = found.precisions[coalition, group]
            for entry in range(at(known, 0)):
                store(precision, entry, splat32(-sign) * load(matrix, entry))
            _store_regression(joint.gains[group], matrix, sign, found, coalition, group, blocks)


@part_of_kernel
def _store_regression(
    gains: Floats,
    swept: Floats,
    sign: float,
    found: Conditionals,
    coalition: int,
    group: int,
    blocks: Floats,
) -> None:
    """Draws use one component at a time, so their vectors run along the unknown variables."""
    order, known = found.order[coalition], found.n_known[coalition]
    n, one, first, second = len(order), splat32(1.0), blocks[0], blocks[1]
    n_vectors = (n - known + LANES - 1) // LANES
    slopes, scales = (
        found.slopes[coalition, group * LANES :],
        found.scales[coalition, group * LANES :],
    )
    width = scales.shape[2] // LANES
    for v in range(n_vectors):
        for k in range(known):
            for lane in range(LANES):
                u = min(known + v * LANES + lane, n - 1)
                store(first, lane, splat32(sign) * load(swept, at(u, 0) + k))
            store_transposed(slopes, k * n_vectors + v, slopes.shape[1] // LANES, first, 0)
        for lane in range(LANES):
            u = min(known + v * LANES + lane, n - 1)
            left = smaller(
                larger(splat32(sign) * load(swept, at(u, u)), splat32(1e-6)), splat32(1 - 1e-6)
            )
            # The latent normal keeps unit variance, so that levels keep their shares.
            gain = load(gains, order[u])
            squared = smaller(gain * gain, one / (one - left))
            store(first, lane, sqrt(squared))
            store(second, lane, sqrt(larger((one - squared) / left + squared, splat32(0.0))))
        store_transposed(scales, v, 2 * width, first, 0)
        store_transposed(scales, width + v, 2 * width, second, 0)
