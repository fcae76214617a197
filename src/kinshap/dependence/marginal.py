"""Unknown features come from a background row, whatever the known ones are."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kinshap._numba import kernel
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.base import SHARED, Dependence, Plan, Sampler, SamplingHints
from kinshap.dependence.draws import spread_uniforms
from kinshap.dependence.marginal_profile import Profile


@dataclass(frozen=True)
class Marginal(Dependence):
    """Ignore dependence: the values say what the model did with each feature. Any column type."""

    name = "marginal"
    question = "marginal"
    in_auto = False

    def fit(self, background: Background, seed: int) -> Sampler:
        return MarginalSampler(background)


class MarginalSampler(Sampler):
    usual_draws = 1

    def __init__(self, background: Background, surprise: Floats | None = None) -> None:
        self.background, self._surprise = background, surprise
        self.exact_draws = len(background.matrix)
        self._cumulative = np.cumsum(background.weights)[:-1]

    def with_hints(self, hints: SamplingHints) -> Sampler:
        return MarginalSampler(self.background, hints.surprise)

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
        for score in (self._profile.rarity, self._surprise):
            if score is not None and (mean := background.mean(score)) > 0:
                boosts += score / mean
        boosts /= background.mean(boosts)
        return boosts, np.cumsum(background.weights * boosts)

    def controls(self, streams: Floats) -> Floats:
        return self._profile.controls(self.drawn(streams))

    def drawn(self, streams: Floats) -> Floats:
        """(streams, columns) Each stream's single draw."""
        return self.background.matrix.T.take(self._donors(streams), axis=1).T

    def _donors(self, uniforms: Floats) -> Ints:
        return self._cumulative.searchsorted(uniforms, side="right")

    @cached_property
    def _profile(self) -> Profile:
        return Profile(self.background)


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
