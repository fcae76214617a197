"""Background rows, weighted by their closeness on the known features.

After Aas, Jullum and Løland (2021), with a bandwidth that adapts to each row and coalition.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinshap.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.base import Dependence
from kinshap.dependence.donor_codes import FAR
from kinshap.dependence.donors import DonorSampler, Finder, Runs, deal
from kinshap.dependence.empirical_search import WHOLE, find_neighbours

_PART_ROWS = 2048
_FEWEST_NEIGHBOURS = 20


@dataclass(frozen=True, kw_only=True)
class Empirical(Dependence):
    """Unknown features come from the background rows that are nearest in the known ones.

    The nearest `n_neighbours` / 2, `n_neighbours` and 2 × `n_neighbours` observations each get a
    third of the weight. By default the number grows as the root of the background's size.
    """

    n_neighbours: float | None = None

    name = "empirical"

    def __post_init__(self) -> None:
        given = self.n_neighbours
        if given is not None and not (isinstance(given, int | float | np.number) and given >= 1):
            raise ValueError(f"n_neighbours is {given!r}. Pass a number of at least 1, or None.")

    def fit(self, background: Background, seed: int) -> EmpiricalSampler:
        return EmpiricalSampler(background, self.n_neighbours, np.random.default_rng(seed))


class EmpiricalSampler(DonorSampler):
    usual_draws = 8
    most_known = 32

    def __init__(
        self, background: Background, n_neighbours: float | None, rng: np.random.Generator
    ) -> None:
        super().__init__(background, Empirical.name, rng)
        matrix, size = background.matrix, self.coding.n_observations
        # An explained row may be in the background, and has to stay a small part of its neighbours.
        usual = max(size**0.5 / 2, min(_FEWEST_NEIGHBOURS, size / 4), 4)
        self.n_neighbours = float(n_neighbours or round(usual))
        self._share = min(self.n_neighbours / size, 2.0)
        n_parts = -(-len(matrix) // _PART_ROWS)
        self.parts = deal(background.weights, self.coding.main_axis(matrix, rng), n_parts, 1, rng)
        self._positions = self.parts.arrange(self.coding.positions(matrix))
        self._masses = np.ceil(self.parts.shares * WHOLE).astype(np.int32)
        n_known = min(len(self.coding.variables) / 2, self.most_known)
        search = 1000 + self.parts.rows.shape[1] * (0.35 + 0.04 * n_known)
        self.seconds_per_draw = 1e-9 * (search / self.usual_draws + matrix.shape[1])

    @property
    def info(self) -> dict[str, Any]:
        return {
            "n_neighbours": self.n_neighbours,
            "background_parts": len(self.parts.rows),
            **super().info,
        }

    def encode(self, rows: Floats) -> Ints:
        return self.coding.positions(rows)

    def plan_runs(self, known: Bools, runs: Runs) -> Finder:
        counts, variables, credit = self.telling(known)
        weights = np.sqrt(credit)
        # Rounded up, the weights have to keep every distance within 15 bits.
        budget = np.iinfo(np.int16).max // FAR - self.most_known
        weights *= budget / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        return Finder(counts, variables, np.ceil(weights.round(6)).astype(np.int16, order="C"))

    def find(self, work: Finder, runs: Runs, some: slice, codes: Ints, donors: Ints) -> None:
        find_neighbours(
            self._positions, self._masses, self.parts, self._share,
            work, runs, some.start, some.stop, codes, donors,
        )  # fmt: skip
