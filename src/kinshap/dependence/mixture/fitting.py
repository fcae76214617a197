"""Growing a mixture by splitting its components for as long as held-out rows gain by it."""

from __future__ import annotations

from dataclasses import fields, replace

import numpy as np

from kinshap.arrays import Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.mixture.components import Components, Estimator
from kinshap.dependence.mixture.layout import from_lanes, to_lanes
from kinshap.dependence.mixture.moments import Rows
from kinshap.dependence.mixture.outlying import outlying_levels
from kinshap.dependence.mixture.variables import Variables
from kinshap.dependence.observations import count_copies
from kinshap.lanes import LANES

_MOST_COMPONENTS = 64
_MATRIX_CELLS = 80_000
"""Components × variables², which sets the cost of a draw."""
_FIT_CELLS = 2**20
_FIT_ROWS = 30_000
_HELD_OUT = 5
_LEAST_TO_SPLIT = 16
_LEAST_TO_KEEP = 2
_STEPS = 12
_SETTLED = 2e-3


def fitting_rows(background: Background, variables: Variables, rng: np.random.Generator) -> Rows:
    """The rows in random order: all of them, or a sample in proportion to their weights."""
    most = min(_FIT_ROWS, _FIT_CELLS // max(1, len(variables)))
    copies = count_copies(background, variables.n_observations, most)
    chosen = rng.permutation(np.repeat(np.arange(len(copies)), copies))
    weights = (background.weights / copies)[chosen]
    if len(chosen) > most:
        hits = np.diff(np.floor(np.cumsum(weights) * most + rng.random()), prepend=0)
        chosen, weights = chosen[hits > 0], hits[hits > 0] / hits.sum()
    scores, slots, _ = variables.read(background.matrix[chosen], variables.leaders)
    return Rows(scores, slots, weights * min(variables.n_observations, len(chosen)))


def fit_components(
    estimator: Estimator, rows: Rows, n_components: int | None, rng: np.random.Generator
) -> Components:
    """With `n_components`, that many or as many as the rows support."""
    found = estimator.start()
    if not rows.slots.size:
        return found
    if n_components is None:
        found = _add_outlying(estimator, _grow_while_better(estimator, rows, rng), rows)
    else:
        found = _settle(estimator, found, rows)
        for _ in range(2 * n_components.bit_length()):
            if len(found) < n_components:
                found = _settle(estimator, _split(estimator, found, rows, n_components, rng), rows)
    return _link(estimator, _settle(estimator, found, rows), rows)


def _most_components(rows: Rows) -> int:
    return min(_MOST_COMPONENTS, max(1, _MATRIX_CELLS // rows.slots.shape[1] ** 2 // LANES) * LANES)


def _grow_while_better(estimator: Estimator, rows: Rows, rng: np.random.Generator) -> Components:
    n_held = len(rows.counts) // _HELD_OUT
    held, kept = rows.take(slice(n_held)), rows.take(slice(n_held, None))
    most = _most_components(rows)
    best = latest = _settle(estimator, estimator.start(), kept)
    best_scores, failures = best.assign(held)[1], 0
    for _ in range(most.bit_length() + 1):
        if n_held < 4 or failures == 2 or len(latest) > 0.9 * most:
            break
        latest = _settle(estimator, _split(estimator, latest, kept, most, rng), kept)
        scores = latest.assign(held)[1]
        gains, shares = scores - best_scores, held.counts / held.counts.sum()
        gain = np.sum(shares * gains)
        if gain > np.sqrt(np.sum(np.square(shares * (gains - gain)))):
            best, best_scores, failures = latest, scores, 0
        else:
            failures += 1
    return best


def _add_outlying(estimator: Estimator, found: Components, rows: Rows) -> Components:
    """Start a component from each level that stands apart, as far as there is room."""
    memberships = from_lanes(np.moveaxis(found.assign(rows)[0], 0, 1), len(found))
    room = min(LANES, _most_components(rows) - len(found))
    levels = outlying_levels(found, rows, memberships.T)[:room]
    if not len(levels):
        return found
    parents, free = list(range(len(found))), np.ones(len(rows.counts), dtype=bool)
    for level in levels:
        members = (rows.slots == level).any(axis=1) & free
        if members.sum() >= _LEAST_TO_KEEP:
            parents.append(int(memberships[:, members].sum(axis=1).argmax()))
            memberships = np.vstack([memberships * ~members, members])
            free &= ~members
    shared_out = np.moveaxis(to_lanes(memberships, 0.0), 1, 0).copy()
    return estimator.update(_take(found, np.array(parents)), rows, shared_out, linked=False)


def _settle(estimator: Estimator, found: Components, rows: Rows) -> Components:
    """EM, until it gains little. Components that lose their rows are dropped."""
    before = -np.inf
    for _ in range(_STEPS * (1 if len(found) > 2 * LANES else 2)):
        memberships, log_densities = found.assign(rows)
        found = estimator.update(found, rows, memberships, linked=False)
        alive = found.weights * rows.counts.sum() >= _LEAST_TO_KEEP
        if alive.any() and not alive.all():
            found = _take(found, np.flatnonzero(alive))
        now = float(np.average(log_densities, weights=rows.counts))
        if abs(now - before) < _SETTLED:
            break
        before = now
    return found


def _link(estimator: Estimator, found: Components, rows: Rows) -> Components:
    return estimator.update(found, rows, found.assign(rows)[0], linked=True)


def _split(
    estimator: Estimator, found: Components, rows: Rows, most: int, rng: np.random.Generator
) -> Components:
    """Move two halves of each of the largest components apart along its principal axis."""
    found = _link(estimator, found, rows)
    largest = np.argsort(-found.weights, kind="stable")[: most - len(found)]
    copies = np.ones(len(found), dtype=int)
    copies[largest] += found.weights[largest] * rows.counts.sum() >= _LEAST_TO_SPLIT
    parents = np.repeat(np.arange(len(found)), copies)
    sides = np.where(np.diff(parents, prepend=-1), 1.0, -1.0) * (copies[parents] - 1)
    moves = 0.7 * _principal_axes(found.correlations, rng)[parents] * sides[:, None]
    halves, c = _take(found, parents), estimator.n_continuous
    probabilities = halves.probabilities.copy()
    for k, slots in enumerate(estimator.level_slots()):
        tilted = probabilities[:, slots] * np.exp(moves[:, [c + k]] * halves.level_scores[:, slots])
        probabilities[:, slots] = tilted / tilted.sum(axis=1, keepdims=True)
    return replace(
        halves,
        weights=halves.weights / copies[parents],
        means=halves.means + moves[:, :c] * halves.spreads,
        probabilities=probabilities,
        correlations=halves.correlations - 0.9 * moves[:, :, None] * moves[:, None],
    )


def _principal_axes(covariances: Floats, rng: np.random.Generator) -> Floats:
    """Each matrix's covariance with a unit-variance combination near its leading one.

    This is power iteration, because LAPACK's last digits change with its threads.
    """
    axes = rng.standard_normal(covariances.shape[:2])
    for _ in range(30):
        images = np.einsum("kij,kj->ki", covariances, axes)
        axes = images / np.sqrt(np.sum(images * axes, axis=1, keepdims=True) + 1e-300)
    return axes


def order_labels(
    estimator: Estimator, variables: Variables, rows: Rows, rng: np.random.Generator
) -> None:
    """Line each category's labels up along the direction in which the other variables differ."""
    c = variables.n_continuous
    standard = rows.scores + estimator.start().level_scores[0, rows.slots]
    for k, slots in enumerate(estimator.level_slots()):
        if variables.leaders[c + k].ordered or len(slots) < 3:
            continue
        levels = rows.slots[:, c + k] - slots[0]
        standard[:, c + k] = 0.0
        counts = np.bincount(levels, rows.counts, len(slots)) + 4
        sums = [np.bincount(levels, rows.counts * other, len(slots)) for other in standard.T]
        means = np.array(sums) / counts
        axis = _principal_axes(np.einsum("il,jl->ij", means * counts, means)[None], rng)[0]
        places = np.einsum("i,il->l", axis, means)
        estimator.orders[k] = order = np.argsort(places, kind="stable")
        places[order] = estimator.slices(estimator.shares[None])[0][0, slots[order]]
        standard[:, c + k] = places[levels]


def _take(found: Components, some: Ints) -> Components:
    return Components(*(getattr(found, field.name)[some] for field in fields(found)))
