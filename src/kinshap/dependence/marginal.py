"""Unknown features come from a background row, whatever the known ones are."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numba import njit

from kinshap.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.base import SHARED, Dependence, Plan, Sampler
from kinshap.dependence.draws import spread_uniforms

_CONTROLS = 3
_CONTROL_CLIP = 3.0


@dataclass(frozen=True)
class Marginal(Dependence):
    """Ignore dependence: the values say what the model did with each feature. Any column type."""

    name = "marginal"
    question = "marginal"

    def fit(self, background: Background, seed: int) -> Sampler:
        return MarginalSampler(background)


class MarginalSampler(Sampler):
    usual_draws = 1

    def __init__(self, background: Background) -> None:
        self.background = background
        self.exact_draws = len(background.matrix)
        self._cumulative = np.cumsum(background.weights)[:-1]

    def plan(self, known: Bools, starts: Ints, streams: Floats) -> Plan:
        donors = self._donors(spread_uniforms(starts, streams))
        return DonorPlan(self.background.matrix.T, known, starts, donors)

    def exact_plan(self, known: Bools) -> Plan:
        n_rows = len(self.background.matrix)
        return DonorPlan(
            self.background.matrix.T,
            known,
            starts=np.arange(len(known) + 1) * n_rows,
            donors=np.tile(np.arange(n_rows), len(known)),
            weights=np.tile(self.background.weights * n_rows, len(known)),
        )

    def tilt(self, uniforms: Floats) -> tuple[Floats, Floats]:
        weights, (boosts, ends) = self.background.weights, self._tilted
        donors = ends[:-1].searchsorted(uniforms, side="right")
        left = ((ends[donors] - uniforms) / boosts[donors]).clip(0, weights[donors])
        return np.append(self._cumulative, 1.0)[donors] - left, 1 / boosts[donors]

    @cached_property
    def _tilted(self) -> tuple[Floats, Floats]:
        """Each row's boost in probability, and the running sum of the boosted probabilities.

        A few hundred plain draws often miss a flag that one row in 200 has, and then its value
        is wrong with no sign in the errors. So half the draws go by rarity and by output.
        """
        background = self.background
        rarity = np.zeros(len(background.matrix))
        for column, values in zip(background.schema.columns, background.matrix.T, strict=True):
            rarity += _rarity(values, background.weights, column.kind == "category")
        boosts = np.full(len(rarity), 2.0)
        for score in (rarity, background.surprise):
            if score is not None and (mean := background.mean(score)) > 0:
                boosts += score / mean
        boosts /= background.mean(boosts)
        return boosts, np.cumsum(background.weights * boosts)

    def controls(self, streams: Floats) -> Floats:
        drawn = self.background.matrix[self._donors(streams)]
        return np.stack([basis(values) for basis, values in zip(self._bases, drawn.T, strict=True)])

    def _donors(self, uniforms: Floats) -> Ints:
        return self._cumulative.searchsorted(uniforms, side="right")

    @cached_property
    def _bases(self) -> list[_ControlBasis]:
        columns = zip(self.background.schema.columns, self.background.matrix.T, strict=True)
        weights = self.background.weights
        return [_ControlBasis(values, weights, c.kind == "category") for c, values in columns]


def _rarity(values: Floats, weights: Floats, is_category: bool) -> Floats:
    """Each value's squared standard score, or for labels and gaps its inverse frequency."""
    gaps = np.isnan(values)
    codes = np.where(gaps, 0, values + 1).astype(int) if is_category else gaps.astype(int)
    shares = np.bincount(codes, weights)
    rarity = (1 / shares[codes] - 1) / max(1, np.count_nonzero(shares) - 1)
    if is_category:
        return rarity
    centre, spread = _centre_and_spread(values, weights)
    return rarity + np.nan_to_num((values - centre) / spread) ** 2


def _centre_and_spread(values: Floats, weights: Floats) -> tuple[float, float]:
    """Of the values that are no gaps. A constant's spread is infinite, so its scores are 0."""
    observed = np.where(np.isnan(values), 0, weights)
    observed /= max(observed.sum(), 1e-300)
    centre = (observed * np.nan_to_num(values)).sum()
    spread = np.sqrt((observed * np.nan_to_num(values - centre) ** 2).sum())
    return centre, spread if spread > 1e-12 * abs(centre) else np.inf


class _ControlBasis:
    """A few functions of one column, with mean 0 and at most unit variance on the background.

    They are bounded, so that one rare row can't steer the regression on them.
    """

    def __init__(self, values: Floats, weights: Floats, is_category: bool) -> None:
        gaps = np.isnan(values)
        self._common = None
        if is_category:
            shares = np.bincount(np.where(gaps, 0, values + 1).astype(int), weights, _CONTROLS)
            self._common = np.argsort(-shares.round(12), kind="stable")[:_CONTROLS] - 1
        self._has_gaps = bool(gaps.any())
        self._centre, self._spread = _centre_and_spread(values, weights)
        raw = self._raw(values)
        self._means = (raw * weights[:, None]).sum(axis=0)
        variances = ((raw - self._means) ** 2 * weights[:, None]).sum(axis=0)
        self._scales = np.sqrt(np.maximum(variances, 0.05))

    def __call__(self, values: Floats) -> Floats:
        return (self._raw(values) - self._means) / self._scales

    def _raw(self, values: Floats) -> Floats:
        if self._common is not None:
            return (np.nan_to_num(values, nan=-1)[:, None] == self._common).astype(float)
        score = np.nan_to_num((values - self._centre) / self._spread)
        score = score.clip(-_CONTROL_CLIP, _CONTROL_CLIP)
        third = np.isnan(values) if self._has_gaps else score.clip(-0.7, 0.7)
        return np.column_stack([score, np.abs(score), third])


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


@njit(cache=True, nogil=True)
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
