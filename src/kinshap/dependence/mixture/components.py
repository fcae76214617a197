"""A mixture's parameters, and their estimates from rows that are shared out among components."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from kinshap._numba import LANES, aligned
from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.dependence.mixture.algebra import Workspace, from_lanes, packed, to_lanes, unpacked
from kinshap.dependence.mixture.moments import Rows, add_products, assign, count_slots
from kinshap.dependence.mixture.planning import invert
from kinshap.dependence.mixture.variables import Variables
from kinshap.dependence.scores import slice_moments

_RIDGE = 1e-4
"""The least eigenvalue of a correlation matrix, which keeps float32 safe."""
_TIE_SHARE = 0.25
"""The share of the variance within a tied value's slice of the normal that counts as noise."""
_LEVEL_PRIOR = 3.0
_SPREAD_PRIOR = 2.0
"""The pooled estimates count as this many rows of a component."""
_PURITY = 0.98
_LEAST_EXPLAINED = 0.15
"""It bounds the gain of a rare level, whose correlations rest on a few rows."""
_ROWS_PER_SUM = 2048
_NEVER = -1e30


@dataclass(frozen=True, eq=False)
class Components:
    """Within a component, the variables are joined by a normal copula.

    A continuous variable's score is normal. A discrete one has its own probabilities, and its
    standard score is the middle of its level's slice of a normal.
    """

    weights: Floats
    means: Floats
    """(components, continuous variables)"""
    spreads: Floats
    probabilities: Floats
    """(components, slots)"""
    level_scores: Floats
    """(components, slots)"""
    correlations: Floats
    """Among the continuous variables alone, or all."""

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, some: Ints) -> Components:
        return Components(*(getattr(self, field.name)[some] for field in fields(self)))

    def tables(self, linked: bool = False) -> Floats:
        """(groups, slots, 3, lanes) A slot's standard score, as slope and shift, and log weight.

        Where discrete variables are `linked`, the weight undoes their score's own normal density.
        """
        table = np.zeros((*self.probabilities.shape, 3))
        table[..., 1] = self.level_scores
        table[..., 2] = np.log(self.probabilities) + linked * self.level_scores**2 / 2
        own = [1 / self.spreads, -self.means / self.spreads, -np.log(self.spreads)]
        table[:, 1 : 1 + self.means.shape[1]] = np.stack(own, axis=-1)
        return to_lanes(table)

    @cached_property
    def priors(self) -> Floats:
        return to_lanes(np.log(self.weights), _NEVER)

    @cached_property
    def continuous_inverse(self) -> tuple[Floats, Floats]:
        n = self.means.shape[1]
        return invert(to_lanes(packed(self.correlations[:, :n, :n])), n)

    def assign(self, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's (groups, lanes) memberships and log density, with levels as independent."""
        precisions, log_roots = self.continuous_inverse
        memberships = np.empty((len(rows.counts), *log_roots.shape), dtype=np.float32)
        log_densities = np.empty(len(rows.counts))
        assign(
            rows, self.tables(), precisions, self.priors - log_roots, self.means.shape[1],
            Workspace.of(rows.slots.shape[1]), memberships, log_densities,
        )  # fmt: skip
        return memberships, log_densities

    def memberships(self, rows: Rows) -> Floats:
        """(components, rows)"""
        return from_lanes(np.moveaxis(self.assign(rows)[0], 0, 1), len(self))


class Estimator:
    """The maximisation step of EM, with every estimate shrunk towards what all components share."""

    def __init__(self, variables: Variables) -> None:
        self.n_continuous, self.first_slot = variables.n_continuous, variables.first_slot
        self.shares = np.concatenate([np.ones(1 + self.n_continuous), *variables.shares])
        self.ties = [slice_moments(margin.shares)[1] for margin in variables.margins]
        self.tie_variances = np.array(
            [np.sum(m.shares * ties) for m, ties in zip(variables.margins, self.ties, strict=True)]
        )
        self.orders = [np.arange(len(shares)) for shares in variables.shares]
        """For each discrete variable, its levels in the order of their slices."""

    def start(self) -> Components:
        zeros = np.zeros((1, self.n_continuous))
        shares, unit = self.shares[None], np.eye(self.n_continuous)[None]
        return Components(np.ones(1), zeros, zeros + 1, shares, self.slices(shares)[0], unit)

    def standard_scores(self, rows: Rows) -> Floats:
        """(rows, variables) With a level at the middle of its slice of the whole background."""
        return rows.scores + self.start().level_scores[0, rows.slots]

    def level_slots(self) -> list[Ints]:
        firsts = self.first_slot[self.n_continuous : -1]
        return [first + order for first, order in zip(firsts, self.orders, strict=True)]

    def slices(self, probabilities: Floats) -> tuple[Floats, Floats]:
        """Standard scores by slot, and by discrete variable the latent normal's slope on them."""
        scores = np.zeros_like(probabilities)
        gains = np.empty((len(scores), len(self.orders)))
        for k, slots in enumerate(self.level_slots()):
            middles = slice_moments(probabilities[:, slots])[0]
            explained = np.sum(probabilities[:, slots] * middles**2, axis=1)
            spread = np.sqrt(explained + _TIE_SHARE * (1 - explained))
            scores[:, slots] = middles / spread[:, None]
            gains[:, k] = spread / np.maximum(explained, _LEAST_EXPLAINED)
        return scores, gains

    def update(self, old: Components, rows: Rows, memberships: Floats, linked: bool) -> Components:
        """New components. Only if `linked` do discrete variables get scores and correlations."""
        by_slot = np.zeros((memberships.shape[1], len(self.shares), LANES), dtype=np.float32)
        count_slots(rows, memberships, by_slot)
        counts = from_lanes(by_slot, len(old)).astype(float)
        sizes = counts.sum(axis=1, keepdims=True) / rows.slots.shape[1] + 1e-6
        priors = self._level_priors(counts / sizes)
        probabilities = (counts + priors * self.shares) / (sizes + priors)
        c = self.n_continuous
        probabilities[:, : 1 + c] = 1.0
        level_scores = self.slices(probabilities)[0] if linked else old.level_scores
        n = rows.slots.shape[1] if linked else c
        centres, scatter = _scatter(old, level_scores, rows, memberships, n)
        variances = np.einsum("kii->ki", scatter).clip(0)
        own = variances[:, :c] * old.spreads**2
        pooled = np.sum(sizes * own, axis=0) / sizes.sum()
        own = (sizes * own + _SPREAD_PRIOR * pooled) / (sizes + _SPREAD_PRIOR)
        spreads = np.sqrt(own + _TIE_SHARE * self.tie_variances + 1e-6)
        units = np.ones((len(old), n))
        units[:, :c] = old.spreads / spreads
        units = np.minimum(units, 1 / np.sqrt(variances + 1e-12))
        correlations = _shrink(scatter * units[:, :, None] * units[:, None], sizes[:, 0])
        means = old.means + centres[:, :c] * old.spreads
        weights = sizes[:, 0] / sizes.sum()
        return Components(weights, means, spreads, probabilities, level_scores, correlations)

    def _level_priors(self, own_shares: Floats) -> Floats:
        """(components, slots) Weak where a component is all of one rare level, to keep it so."""
        firsts = np.append(0, self.first_slot)
        excess = np.maximum.reduceat(own_shares - self.shares, firsts[:-1], axis=1).clip(0, 1)
        return _LEVEL_PRIOR * (1 - _PURITY * excess**2).repeat(np.diff(firsts), axis=1)


def _scatter(
    old: Components, level_scores: Floats, rows: Rows, memberships: Floats, n: int
) -> tuple[Floats, Floats]:
    """The means and covariances of the first n variables, in the old components' units."""
    c, tables = old.means.shape[1], old.tables()
    tables[:, 1 + c :, 1] = to_lanes(level_scores[:, 1 + c :])
    totals = np.zeros((len(tables), (n + 1) * (n + 2) // 2, LANES))
    work = Workspace.of(rows.slots.shape[1])
    for group, precision in enumerate(old.continuous_inverse[0]):
        for part in slices(len(memberships), _ROWS_PER_SUM):
            sums = aligned(totals.shape[1:], np.float32)
            add_products(
                rows.take(part),
                memberships[part],
                group,
                tables[group],
                precision,
                c,
                n,
                work,
                sums,
            )
            totals[group] += sums
    products = unpacked(from_lanes(totals, len(old)), n + 1)
    products /= products[:, n:, n:] + 1e-12
    centres = products[:, n, :n]
    return centres, products[:, :n, :n] - centres[:, :, None] * centres[:, None]


def _shrink(covariances: Floats, sizes: Floats) -> Floats:
    """Correlations from covariances whose diagonal falls short of 1 by independent noise."""
    n = covariances.shape[1]
    reach = np.sqrt(np.einsum("kii->ki", covariances).clip(0))
    pooled = np.einsum("k,kij->ij", sizes, covariances)
    spreads = np.sqrt(np.diag(pooled).clip(0) + 1e-9)
    pooled = pooled / spreads / spreads[:, None]
    # Schäfer and Strimmer's (2005) shrinkage, faded out where rows far outnumber variables, so
    # that near identities among columns stay sharp.
    squares, freedom = np.square(pooled[np.tril_indices(n, -1)]), max(1, sizes.sum() - len(sizes))
    noise = np.square(1 - squares).sum() / freedom / (squares.sum() + 1e-12)
    crowding = min(1.0, 4 * n / freedom)
    pooled *= 1 - min(1.0, max(noise * crowding, 0.02 * crowding**4))
    prior = n + 4
    trust = (sizes / (sizes + prior) if len(sizes) > 1 else np.zeros(1))[:, None, None]
    shrunk = trust * covariances + (1 - trust) * pooled * reach[:, :, None] * reach[:, None]
    shrunk *= 1 - _RIDGE
    shrunk[:, range(n), range(n)] = 1.0
    return shrunk
