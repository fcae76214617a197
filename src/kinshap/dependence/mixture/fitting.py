"""Growing a mixture by splitting its components for as long as held-out rows gain by it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kinshap._numba import LANES
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.columns import standing_apart
from kinshap.dependence.mixture.algebra import to_lanes
from kinshap.dependence.mixture.components import Components, Estimator
from kinshap.dependence.mixture.moments import Rows
from kinshap.dependence.mixture.sampler import MixtureSampler
from kinshap.dependence.mixture.variables import Variables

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
_RARE = 0.02
_MOST_RARE = 4 * LANES
"""So many rare levels get a component even where the mixture has no room left."""


class Sample(NamedTuple):
    """The background rows that a mixture is fitted to, unit after unit in random order."""

    rows: Ints
    counts: Floats
    """They add up to the independent observations."""
    units: Ints

    @classmethod
    def of(cls, background: Background, width: int, rng: np.random.Generator) -> Sample:
        """All rows, or a sample in proportion to their weights."""
        most = min(_FIT_ROWS, _FIT_CELLS // max(1, width))
        copies = background.copies(most)
        chosen, units = background.shuffled(copies, rng)
        weights = (background.weights / copies)[chosen]
        if len(chosen) > most:
            hits = np.diff(np.floor(np.cumsum(weights) * most + rng.random()), prepend=0)
            chosen, units, weights = chosen[hits > 0], units[hits > 0], hits[hits > 0] / hits.sum()
        units = np.unique(units, return_inverse=True)[1]
        return cls(chosen, weights * min(background.n_observations, units[-1] + 1), units)


class Fitting:
    """A mixture on its way from one component to its last estimate."""

    def __init__(
        self, background: Background, variables: Variables, sample: Sample, rng: np.random.Generator
    ) -> None:
        self.background, self.variables, self._rng = background, variables, rng
        scores, slots, _ = variables.read(background.matrix[sample.rows], variables.leaders)
        self.rows, self.estimator = Rows(scores, slots, sample.counts), Estimator(variables)
        self.units = sample.units
        _order_labels(self.estimator, variables, self.rows, rng)
        self.found = self.estimator.start()

    def grow_while_better(self) -> Floats:
        """Returns the held-out rows' log densities."""
        estimator, held_units = self.estimator, (self.units[-1] + 1) // _HELD_OUT
        n_held = self.units.searchsorted(held_units)
        held, kept = self.rows.take(slice(n_held)), self.rows.take(slice(n_held, None))
        most = _most_components(self.rows)
        self.found = latest = _settle(estimator, self.found, kept)
        best_scores, failures = latest.assign(held)[1], 0
        for _ in range(most.bit_length() + 1):
            if held_units < 4 or failures == 2 or len(latest) > 0.9 * most:
                break
            latest = _settle(estimator, _split(estimator, latest, kept, most, self._rng), kept)
            scores = latest.assign(held)[1]
            if self.is_gain(scores - best_scores):
                self.found, best_scores, failures = latest, scores, 0
            else:
                failures += 1
        self.found = _add_outlying(estimator, self.found, self.rows, self.units, most)
        return best_scores

    def is_gain(self, gains: Floats, errors: float = 1.0) -> bool:
        """Whether the held-out rows' mean gain is above so many standard errors."""
        shares = self.rows.counts[: len(gains)] / self.rows.counts[: len(gains)].sum()
        gain = np.sum(shares * gains)
        by_unit = np.bincount(self.units[: len(gains)], shares * (gains - gain))
        return bool(gain > errors * np.sqrt(np.sum(np.square(by_unit))))

    def grow_to(self, n_components: int) -> None:
        """That many components, or as many as the rows support."""
        estimator, rows = self.estimator, self.rows
        self.found = _settle(estimator, self.found, rows)
        for _ in range(2 * n_components.bit_length()):
            if len(self.found) < n_components:
                halves = _split(estimator, self.found, rows, n_components, self._rng)
                self.found = _settle(estimator, halves, rows)

    def finish(self) -> MixtureSampler:
        estimator, rows, found = self.estimator, self.rows, self.found
        if rows.slots.size:
            found = _link(estimator, _settle(estimator, found, rows), rows)
        return MixtureSampler(self.background, self.variables, estimator, found, rows)


def _most_components(rows: Rows) -> int:
    return min(_MOST_COMPONENTS, max(1, _MATRIX_CELLS // rows.slots.shape[1] ** 2 // LANES) * LANES)


def _settle(estimator: Estimator, found: Components, rows: Rows) -> Components:
    """EM, until it gains little. Components that lose their rows are dropped."""
    before = -np.inf
    for _ in range(_STEPS * (1 if len(found) > 2 * LANES else 2)):
        memberships, log_densities = found.assign(rows)
        found = estimator.update(found, rows, memberships, linked=False)
        alive = found.weights * rows.counts.sum() >= _LEAST_TO_KEEP
        if alive.any() and not alive.all():
            found = found.take(np.flatnonzero(alive))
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
    halves, c = found.take(parents), estimator.n_continuous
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


def _order_labels(
    estimator: Estimator, variables: Variables, rows: Rows, rng: np.random.Generator
) -> None:
    """Line each category's labels up along the direction in which the other variables differ."""
    c = variables.n_continuous
    standard = estimator.standard_scores(rows)
    for k, slots in enumerate(estimator.level_slots()):
        if variables.leaders[c + k].column.ordered or len(slots) < 3:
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


def _add_outlying(
    estimator: Estimator, found: Components, rows: Rows, units: Ints, most: int
) -> Components:
    """Start a component from each level that stands apart, which splitting doesn't find."""
    memberships = found.memberships(rows)
    levels = _outlying_levels(found, rows, units, memberships)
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


def _outlying_levels(found: Components, rows: Rows, units: Ints, memberships: Floats) -> Ints:
    """The slots of the levels whose rows the mixture misplaces, the clearest first."""
    c, own = found.means.shape[1], memberships.argmax(axis=0)
    residuals = (rows.scores[:, :c] - found.means[own]) / found.spreads[own]
    residuals *= rows.slots[:, :c] > 0
    evidence = standing_apart(rows.by_level(c, found.probabilities.shape[1]), residuals, units)
    return np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence)]
