"""Components for small groups that stand apart, which splitting along main axes doesn't find."""

from __future__ import annotations

import numpy as np

from kinshap._numba import LANES
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.mixture.components import Components, Estimator
from kinshap.dependence.mixture.layout import to_lanes
from kinshap.dependence.mixture.moments import Rows
from kinshap.dependence.small_groups import standing_apart

_RARE = 0.02
_MOST_RARE = 4 * LANES
"""So many rare levels get a component even where the mixture has no room left."""


def add_outlying(estimator: Estimator, found: Components, rows: Rows, most: int) -> Components:
    """Start a component from each level that stands apart."""
    memberships = found.memberships(rows)
    levels = _outlying_levels(found, rows, memberships)
    rare = estimator.shares[levels] < _RARE
    levels = np.append(
        levels[rare][:_MOST_RARE], levels[~rare][: np.clip(most - len(found), 0, LANES)]
    )
    # On the widest tables a second vector of components would double the cost of every draw. So
    # fewer levels get one, and the smallest components give way to them.
    is_widest = most == LANES
    if is_widest:
        levels = levels[: LANES - min(2, len(found))]
    parents, owners = list(range(len(found))), np.full(len(rows.counts), -1)
    for level in levels:
        members = (rows.slots == level).any(axis=1) & (owners < 0)
        if members.sum() > 1:
            owners[members] = len(parents)
            parents.append(int(memberships[:, members].sum(axis=1).argmax()))
    if len(parents) == len(found):
        return found
    own = owners == np.arange(len(found), len(parents))[:, None]
    shared_out = np.moveaxis(to_lanes(np.vstack([memberships * (owners < 0), own]), 0.0), 1, 0)
    joined = estimator.update(found.take(np.array(parents)), rows, shared_out.copy(), linked=False)
    smallest = np.argsort(found.weights, kind="stable")[: is_widest * max(0, len(joined) - most)]
    return joined.take(np.delete(np.arange(len(joined)), smallest))


def _outlying_levels(found: Components, rows: Rows, memberships: Floats) -> Ints:
    """The slots of the levels whose rows the mixture misplaces, the clearest first."""
    c, own = found.means.shape[1], memberships.argmax(axis=0)
    residuals = (rows.scores[:, :c] - found.means[own]) / found.spreads[own]
    residuals *= rows.slots[:, :c] > 0
    evidence = standing_apart(rows.by_level(c, found.probabilities.shape[1]), residuals)
    return np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence)]
