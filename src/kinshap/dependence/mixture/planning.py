"""What all rows share of a coalition: each component's density and regression on it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap.arrays import Floats, Ints
from kinshap.dependence.mixture.algebra import at, sweep
from kinshap.dependence.mixture.lanes import LANES, kernel, load, splat, store


class Joint(NamedTuple):
    """The components over all variables, in lanes."""

    correlations: Floats
    precisions: Floats
    priors: Floats
    log_roots: Floats
    gains: Floats
    """(components, variables) A discrete variable's latent slope on its score; 0 if continuous."""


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
    (n_components, n), n_groups, most = joint.gains.shape, len(joint.priors), int(n_known.max())
    widest = max(known * whole_vectors(n - known) for known in set(n_known.tolist()))
    found = Conditionals(
        order,
        n_known,
        np.empty((len(order), n_groups, most * (most + 1) // 2, LANES), dtype=np.float32),
        np.empty((len(order), n_groups, LANES), dtype=np.float32),
        np.empty((len(order), n_components, widest), dtype=np.float32),
        np.zeros((len(order), n_components, 2, whole_vectors(n)), dtype=np.float32),
    )
    column = np.empty((n, LANES), dtype=np.float32)
    _condition(joint, found, np.empty_like(joint.correlations[0]), column)
    return found


@kernel
def _condition(joint: Joint, found: Conditionals, matrix: Floats, column: Floats) -> None:
    """Sweep the smaller side: the precision's unknown pivots give the same matrix, negated."""
    n_components, n = joint.gains.shape
    for coalition in range(len(found.order)):
        order, known = found.order[coalition], found.n_known[coalition]
        few_known = 2 * known <= n
        first, last, sign = (0, known, 1.0) if few_known else (known, n, -1.0)
        width = (n - known + LANES - 1) // LANES * LANES
        for group in range(len(joint.priors)):
            source = joint.correlations[group] if few_known else joint.precisions[group]
            for i in range(n):
                start = at(i, 0)
                for j in range(i + 1):
                    store(matrix, start + j, load(source, at(order[i], order[j])))
            prior = found.priors[coalition, group]
            store(prior, 0, splat(0.0) if few_known else load(joint.log_roots, group))
            sweep(matrix, n, first, last, prior, column)
            store(prior, 0, load(joint.priors, group) - load(prior, 0))
            precision = found.precisions[coalition, group]
            for entry in range(at(known, 0)):
                store(precision, entry, splat(-sign) * load(matrix, entry))
            for lane in range(min(LANES, n_components - group * LANES)):
                component = group * LANES + lane
                slopes, scales = (
                    found.slopes[coalition, component],
                    found.scales[coalition, component],
                )
                for entry in range(known * width):
                    slopes[entry] = 0.0
                for u in range(n - known):
                    start = at(known + u, 0)
                    for k in range(known):
                        slopes[k * width + u] = np.float32(sign) * matrix[start + k, lane]
                    scales[0, u] = scales[1, u] = 1.0
                    gain = joint.gains[component, order[known + u]]
                    if gain:
                        # The latent normal keeps unit variance, so the levels keep their shares.
                        left = min(max(sign * matrix[start + known + u, lane], 1e-6), 1 - 1e-9)
                        explained = min(gain * gain * (1 - left), 1.0)
                        scales[0, u] = np.sqrt(explained / (1 - left))
                        scales[1, u] = np.sqrt((1 - explained) / left)
