"""Unknown features come from a background row, whatever the known ones are."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kinshap._numba import kernel
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.dependence.background import Background
from kinshap.dependence.base import SHARED, Dependence, Plan, Sampler, SamplingHints
from kinshap.dependence.draws import spread_uniforms
from kinshap.tables.sparse_rows import SparseRows

N_CONTROLS = 3
_CLIP = 3.0
"""Controls are bounded, so that one rare row can't steer the regression on them."""
_BLOCK_CELLS = 2**16


@dataclass(frozen=True)
class Marginal(Dependence):
    """Ignore dependence: the values say what the model did with each feature.

    Examples
    --------
    >>> import numpy as np
    >>> import kinshap
    >>> from kinshap.dependence import Marginal
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 1000)
    >>> found = kinshap.explain(lambda X: X[:, 0], np.ones((1, 2)), X, dependence=Marginal())
    >>> np.allclose(found.values, [1, 0], atol=0.1)
    True
    """

    name = "marginal"
    question = "marginal"
    in_auto = False
    takes_sparse = True

    def fit(self, background: Background, seed: int) -> Sampler:
        is_sparse = isinstance(background.matrix, SparseRows)
        return (SparseMarginalSampler if is_sparse else MarginalSampler)(background)


class MarginalSampler(Sampler):
    usual_draws = 1
    ignores_known = True

    def __init__(self, background: Background, surprise: Floats | None = None) -> None:
        self.background, self._surprise = background, surprise
        self.exact_draws = len(background.matrix)
        self._cumulative = np.cumsum(background.weights)[:-1]

    def with_hints(self, hints: SamplingHints) -> Sampler:
        return type(self)(self.background, hints.surprise)

    def plan(self, known: Bools, starts: Ints, streams: Floats) -> Plan:
        donors = self._donors(spread_uniforms(starts, streams))
        return self._plan(known, starts, donors)

    def exact_plan(self, known: Bools) -> Plan:
        n_rows = len(self.background.matrix)
        return self._plan(
            known,
            starts=np.arange(len(known) + 1) * n_rows,
            donors=np.tile(np.arange(n_rows), len(known)),
            weights=np.tile(self.background.weights * n_rows, len(known)),
        )

    def _plan(
        self, known: Bools, starts: Ints, donors: Ints, weights: Floats | None = None
    ) -> Plan:
        return DonorPlan(self.background.matrix.T, known, starts, donors, weights)

    def importance_sample(self, uniforms: Floats) -> tuple[Floats, Floats]:
        weights, (boosts, ends) = self.background.weights, self._boosted
        donors = ends[:-1].searchsorted(uniforms, side="right")
        left = ((ends[donors] - uniforms) / boosts[donors]).clip(0, weights[donors])
        return np.append(self._cumulative, 1.0)[donors] - left, 1 / boosts[donors]

    @cached_property
    def _boosted(self) -> tuple[Floats, Floats]:
        """Each row's boost in probability, and the running sum of the boosted probabilities.

        A few hundred plain draws often miss a flag that one row in 200 has, and then its value
        is wrong with no sign in the errors. So half the draws go by rarity and by output.
        """
        background = self.background
        boosts = np.full(len(background.matrix), 2.0)
        for score in (self._rarity(), self._surprise):
            if score is not None and (mean := background.mean(score)) > 0:
                boosts += score / mean
        boosts /= background.mean(boosts)
        return boosts, np.cumsum(background.weights * boosts)

    def _rarity(self) -> Floats:
        return self._controls.rarity

    def controls(self, streams: Floats) -> Floats:
        return self._controls.controls(self.drawn(streams))

    def drawn(self, streams: Floats) -> Floats:
        """(streams, columns) Each stream's single draw."""
        return self.background.matrix.T.take(self._donors(streams), axis=1).T

    def _donors(self, uniforms: Floats) -> Ints:
        return self._cumulative.searchsorted(uniforms, side="right")

    @cached_property
    def _controls(self) -> _Controls:
        return _Controls(self.background)


@dataclass(frozen=True, eq=False)
class DonorPlan(Plan):
    """Each draw takes its unknown columns from one background row."""

    background: Floats = field(metadata=SHARED)
    known: Bools
    starts: Ints
    donors: Ints
    weights: Floats | None = field(default=None)

    def fill(self, rows: Floats, coalitions: slice, out: Floats) -> None:
        starts = self.starts[coalitions.start : coalitions.stop + 1]
        background = np.require(self.background, float, ["C", "W"])
        _fill(background, self.known[coalitions], starts, self.donors, rows, out)


class SparseMarginalSampler(MarginalSampler):
    """Only the rows that are drawn are made dense. Columns of zeros make no useful controls."""

    controls = Sampler.controls

    def drawn(self, streams: Floats) -> Floats:
        return self.background.matrix[self._donors(streams)]

    def _plan(
        self, known: Bools, starts: Ints, donors: Ints, weights: Floats | None = None
    ) -> Plan:
        return _SparseDonorPlan(self.background.matrix, known, starts, donors, weights)

    def _rarity(self) -> Floats:
        """The sum of the inverse shares of the columns in which a row has a value."""
        matrix: Any = self.background.matrix
        present = matrix.stored.copy()
        present.data[:] = 1
        shares = self.background.weights @ present
        return present @ (1 / np.where(shares > 0, shares, 1) - 1).clip(0)


class _SparseDonorPlan(DonorPlan):
    """Its `background` is (rows, columns)."""

    def fill(self, rows: Floats, coalitions: slice, out: Floats) -> None:
        starts = self.starts[coalitions.start : coalitions.stop + 1]
        drawn = np.ascontiguousarray(self.background[self.donors[starts[0] : starts[-1]]].T)
        places = np.arange(drawn.shape[1])
        _fill(drawn, self.known[coalitions], starts - starts[0], places, rows, out)


@kernel(cache=True)
def _fill(
    background: Floats, known: Bools, starts: Ints, donors: Ints, rows: Floats, out: Floats
) -> None:
    n_columns, n_rows = rows.shape
    for column in range(n_columns):
        own = rows[column]
        for coalition in range(len(known)):
            for draw in range(starts[coalition], starts[coalition + 1]):
                samples = out[column, draw - starts[0]]
                if known[coalition, column]:
                    for row in range(n_rows):
                        samples[row] = own[row]
                else:
                    value = background[column, donors[draw]]
                    for row in range(n_rows):
                        samples[row] = value


class _Controls:
    """What makes single draws of background rows less noisy: their rarity, and control variates.

    It takes moments, and not `Background.profile`, whose sorting would cost more than it saves.
    An infinite value counts as a missing one.
    """

    def __init__(self, background: Background) -> None:
        columns, self._weights = background.matrix.T, background.weights
        n_columns, n_rows = columns.shape
        self._is_category = np.array([c.kind == "category" for c in background.schema.columns])
        self._centres, self._spreads = np.zeros((n_columns, 1)), np.ones((n_columns, 1))
        self._has_missing = np.zeros(n_columns, dtype=bool)
        self._common = np.zeros((n_columns, N_CONTROLS))
        self._means, self._scales = np.empty((2, N_CONTROLS, n_columns))
        self.rarity: Floats = np.zeros(n_rows)
        """(rows,) The sum of squared standard scores, and of the inverse shares of labels."""
        for part in slices(n_columns, _BLOCK_CELLS // n_rows):
            self._describe(columns[part], part)

    def controls(self, rows: Floats) -> Floats:
        """(columns, rows, N_CONTROLS) with mean 0 and at most unit variance on the background."""
        raw = self._raw(rows.T, self._scores(rows.T, slice(None)), slice(None))
        return ((raw - self._means[..., None]) / self._scales[..., None]).transpose(1, 2, 0)

    def _describe(self, values: Floats, part: slice) -> None:
        missing = ~np.isfinite(values)
        self._has_missing[part] = has_missing = missing.any(axis=1)
        is_category = self._is_category[part]
        for k in np.flatnonzero(is_category | has_missing):
            codes = np.where(missing[k], 0, values[k] + 1) if is_category[k] else missing[k]
            self._count_labels(codes.astype(int), part.start + k)
        observed = np.maximum(self._mean(~missing), 1e-300)[:, None] if has_missing.any() else 1.0
        self._centres[part] = centres = self._mean(_zero_missing(values.copy()))[:, None] / observed
        spreads = np.sqrt(self._mean(_zero_missing(values - centres) ** 2)[:, None] / observed)
        # An infinite spread gives labels and constants scores of 0.
        varies = (spreads > 1e-12 * np.abs(centres)) & ~is_category[:, None]
        self._spreads[part] = np.where(varies, spreads, np.inf)
        scores = self._scores(values, part)
        self.rarity += np.einsum("cr,cr->r", scores, scores)
        raw = self._raw(values, scores, part)
        self._means[:, part] = means = self._mean(raw)
        variances = self._mean(np.square(raw, out=raw)) - means**2
        self._scales[:, part] = np.sqrt(np.maximum(variances, 0.05))

    def _count_labels(self, codes: Ints, column: int) -> None:
        shares = np.bincount(codes, self._weights, N_CONTROLS)
        self.rarity += (1 / shares[codes] - 1) / max(1, int(np.count_nonzero(shares)) - 1)
        self._common[column] = np.argsort(-shares.round(12), kind="stable")[:N_CONTROLS] - 1

    def _mean(self, values: Floats) -> Floats:
        return np.einsum("...r,r->...", values, self._weights)

    def _scores(self, values: Floats, part: slice) -> Floats:
        return _zero_missing(values - self._centres[part]) / self._spreads[part]

    def _raw(self, values: Floats, scores: Floats, part: slice) -> Floats:
        """(N_CONTROLS, columns, rows) Bent scores, or flags of missing and common values."""
        raw = np.empty((N_CONTROLS, *values.shape))
        np.abs(scores.clip(-_CLIP, _CLIP, out=raw[0]), out=raw[1])
        scores.clip(-0.7, 0.7, out=raw[2])
        has_missing, is_category = self._has_missing[part], self._is_category[part]
        raw[2, has_missing] = ~np.isfinite(values[has_missing])
        codes = np.fmax(values[is_category], -1)
        raw[:, is_category] = codes == self._common[part][is_category].T[..., None]
        return raw


def _zero_missing(values: Floats) -> Floats:
    values[~np.isfinite(values)] = 0
    return values
