"""Background rows from the explained row's leaf in a conditional inference tree.

After Redelmeier, Jullum and Aas (2020), with the distribution averaged over several trees.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from kinshap.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.base import Dependence
from kinshap.dependence.ctree_growth import LEAF, N_RESPONSES, grow_trees
from kinshap.dependence.donors import MOST_KNOWN, DonorSampler, Parts, Runs, deal, pick_evenly

_PART_ROWS = 1024
_N_TREES = 16
_MIN_PARTS = 1


@dataclass(frozen=True, kw_only=True)
class CTree(Dependence):
    """Unknown features come from the row's leaf in a tree of them on the known features.

    A node is split while a test finds dependence at the level `alpha`, and a leaf keeps at least
    `min_leaf_size` observations.
    """

    alpha: float = 0.5
    min_leaf_size: float = 7

    name = "ctree"

    def __post_init__(self) -> None:
        number = int | float | np.number
        if not (isinstance(self.alpha, number) and 0 < self.alpha <= 1):
            raise ValueError(f"alpha is {self.alpha!r}. Pass a level above 0 and at most 1.")
        if not (isinstance(self.min_leaf_size, number) and self.min_leaf_size >= 1):
            raise ValueError(f"min_leaf_size is {self.min_leaf_size!r}. Pass 1 or more.")

    def fit(self, background: Background, seed: int) -> CTreeSampler:
        return CTreeSampler(background, self, np.random.default_rng(seed))


class Trees(NamedTuple):
    """One tree a run of draws."""

    roots: Ints
    nodes: Ints
    """(nodes, 4) A variable, the bins that go left as bits, and the left child, before the right.
    Or `LEAF`, nothing, and the start and stop of its members."""
    members: Ints
    """(runs, width) Places in the run's part, leaf after leaf."""


class CTreeSampler(DonorSampler):
    usual_draws = 16

    def __init__(self, background: Background, options: CTree, rng: np.random.Generator) -> None:
        super().__init__(background, options.name, rng)
        self.options, coding, matrix = options, self.coding, background.matrix
        n_parts = max(_MIN_PARTS, -(-len(matrix) // _PART_ROWS))
        n_deals = -(-_N_TREES // n_parts)
        self.parts = deal(background.weights, coding.main_axis(matrix, rng), n_parts, n_deals, rng)
        self._size = coding.n_observations / n_parts
        self._bins = np.ascontiguousarray(coding.bins(matrix)[:, self.parts.rows].swapaxes(0, 1))
        # Each tree predicts its own few random sums of the unknown variables' traits.
        sums = [coding.correlate(coding.random_signals(N_RESPONSES, rng)) for _ in range(_N_TREES)]
        self._responses = np.pad(sums, ((0, 0), (0, 0), (0, 0), (1, 0)))
        n_known = min(len(coding.variables) / 2, MOST_KNOWN)
        growth = self.parts.rows.shape[1] * (40 + 15 * n_known + len(coding.variables))
        self.seconds_per_draw = 1e-9 * ((growth / 100 + 150) / self.usual_draws + matrix.shape[1])

    @property
    def info(self) -> dict[str, Any]:
        return {"trees_per_coalition": len(self.parts.rows), "rows_per_tree": round(self._size)}

    @property
    def bytes_per_coalition(self) -> int:
        return 8 * self.parts.rows.shape[1] + super().bytes_per_coalition

    def prepare(self, rows: Floats) -> tuple[Floats, Ints]:
        return super().prepare(rows), self.coding.bins(rows)

    def plan_runs(self, known: Bools, runs: Runs) -> Trees:
        n_runs, width = len(runs.parts), self.parts.rows.shape[1]
        roots, members = np.empty(n_runs, np.int64), np.empty((n_runs, width), np.uint16)
        nodes = np.empty((n_runs * 2 * width, 4), np.int32)
        n_nodes = grow_trees(
            self._bins, self.coding.is_category, self._responses, self.parts.shares, self._size,
            float(self.options.alpha), float(self.options.min_leaf_size),
            np.ascontiguousarray(known), self.telling(known), runs, roots, nodes, members,
        )  # fmt: skip
        return Trees(roots, nodes[:n_nodes].copy(), members)

    def find(self, work: Trees, runs: Runs, some: slice, codes: Ints, donors: Ints) -> None:
        _draw_from_leaves(self.parts, work, runs, some.start, some.stop, codes, donors)


@njit(cache=True, nogil=True)
def _draw_from_leaves(
    parts: Parts, trees: Trees, runs: Runs, first: int, last: int, bins: Ints, donors: Ints
) -> None:
    nodes, width = trees.nodes, parts.rows.shape[1]
    weights, all_picks = np.empty(width), np.empty(len(donors) + 1, np.uint32)
    first_visitor = np.empty(width, np.int16)
    for run in range(first, last):
        part, start = runs.parts[run], runs.starts[run] - runs.starts[first]
        n_draws = runs.starts[run + 1] - runs.starts[run]
        picks = all_picks[: n_draws + 1]
        for i in range(width):
            first_visitor[i] = -1
        for row in range(bins.shape[1]):
            node = trees.roots[run]
            while nodes[node, 0] != LEAF:
                node = nodes[node, 2] + 1 - ((nodes[node, 1] >> bins[nodes[node, 0], row]) & 1)
            begin, count = nodes[node, 2], nodes[node, 3] - nodes[node, 2]
            visitor = first_visitor[begin]
            if visitor >= 0:
                for draw in range(start, start + n_draws):
                    donors[draw, row] = donors[draw, visitor]
                continue
            first_visitor[begin] = row
            total = 0.0
            for k in range(count):
                weights[k] = parts.shares[part, trees.members[run, begin + k]]
                total += weights[k]
            pick_evenly(weights, np.int64(count), total, runs.offsets[run], picks)
            for draw in range(n_draws):
                donors[start + draw, row] = parts.rows[
                    part, trees.members[run, begin + picks[draw]]
                ]
