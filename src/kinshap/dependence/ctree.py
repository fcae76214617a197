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
from kinshap.dependence.ctree_splits import NO_SPLIT, SCRATCH_ROWS, choose_split
from kinshap.dependence.donor_codes import N_BINS
from kinshap.dependence.donors import DonorSampler, Finder, Parts, Runs, deal, pick_evenly
from kinshap.lanes import LANES, load, part_of_kernel, splat, store

_PART_ROWS = 1024
_FEWEST_TO_HALVE = 64
_SPLIT_ROWS = 96
_N_TREES = 16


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


class _Forest(NamedTuple):
    """All that a coalition's trees depend on: one tree a part."""

    bins: Ints
    """(parts, variables, width)"""
    is_category: Bools
    responses: Floats
    """(tables, variables, bins, lanes) What a variable's bin adds to a row's responses."""
    size: float
    """The observations in a part."""
    alpha: float
    least: float


class CTreeSampler(DonorSampler):
    usual_draws = 16
    most_known = 12

    def __init__(self, background: Background, options: CTree, rng: np.random.Generator) -> None:
        super().__init__(background, options.name, rng)
        coding, matrix = self.coding, background.matrix
        n_parts = -(-len(matrix) // _PART_ROWS)
        if _FEWEST_TO_HALVE <= coding.n_observations <= len(matrix):
            # A row of the background is then in its own leaf in only half of the trees.
            n_parts = max(n_parts, 2)
        n_deals = -(-_N_TREES // n_parts)
        self.parts = deal(background.weights, coding.main_axis(matrix, rng), n_parts, n_deals, rng)
        # Each tree predicts its own few random sums of the unknown variables' traits.
        sums = [coding.correlate(coding.random_signals(LANES - 1, rng)) for _ in range(_N_TREES)]
        self._forest = _Forest(
            self.parts.arrange(coding.bins(matrix)),
            coding.is_category,
            np.pad(sums, ((0, 0), (0, 0), (0, 0), (1, 0))),
            coding.n_observations / n_parts,
            float(options.alpha),
            float(options.min_leaf_size),
        )
        n_known = min(len(coding.variables) / 2, self.most_known)
        growth = self.parts.rows.shape[1] * (40 + 15 * n_known + len(coding.variables))
        self.seconds_per_draw = 1e-9 * ((growth / 100 + 150) / self.usual_draws + matrix.shape[1])

    @property
    def info(self) -> dict[str, Any]:
        n_trees, size = len(self.parts.rows), round(self._forest.size)
        return {"trees_per_coalition": n_trees, "observations_per_tree": size, **super().info}

    def encode(self, rows: Floats) -> Ints:
        return self.coding.bins(rows)

    def plan_runs(self, known: Bools, runs: Runs) -> tuple[Bools, Finder]:
        return np.ascontiguousarray(known), self.telling(known)

    def find(
        self, work: tuple[Bools, Finder], runs: Runs, some: slice, codes: Ints, donors: Ints
    ) -> None:
        _draw_from_leaves(
            self._forest, self.parts, *work, runs, some.start, some.stop, codes, donors
        )


@njit(cache=True, nogil=True)
def _draw_from_leaves(
    forest: _Forest,
    parts: Parts,
    known: Bools,
    finder: Finder,
    runs: Runs,
    first: int,
    last: int,
    codes: Ints,
    donors: Ints,
) -> None:
    """Grow each run's tree where the explained rows lead, and draw from their leaves.

    The rows decide only which branches are left ungrown. The last and longest rounds of sampling
    have few rows, and so cost a path rather than a tree.
    """
    width, n_visitors = parts.rows.shape[1], codes.shape[1]
    rows, scratch = np.empty((width, LANES)), np.zeros((SCRATCH_ROWS, LANES))
    members, visitors = np.empty(width, np.uint32), np.empty(n_visitors, np.uint32)
    spare, sequence = np.empty(max(width, n_visitors), np.uint32), np.empty(N_BINS, np.uint32)
    weights, all_picks = np.empty(width), np.empty(len(donors) + 1, np.uint32)
    waiting = [(0, 0, 0, 0)]
    for run in range(first, last):
        part, coalition = runs.parts[run], runs.coalitions[run]
        variables = finder.variables[coalition, : finder.counts[coalition]]
        bins, shares = forest.bins[part], parts.shares[part]
        table = forest.responses[part % len(forest.responses)]
        n_rows = _respond(bins, table, known[coalition], shares, forest.size, rows, members)
        for row in range(n_visitors):
            visitors[row] = row
        offset = runs.starts[run] - runs.starts[first]
        picks = all_picks[: runs.starts[run + 1] - runs.starts[run] + 1]
        waiting.append((0, n_rows, 0, n_visitors))
        while len(waiting) > 1:
            start, stop, begin, end = waiting.pop()
            own, present = members[start:stop], visitors[begin:end]
            # Evenly spaced rows usually settle a large node's split. If they find none, all try.
            step = max(1, len(own) // _SPLIT_ROWS)
            while True:
                tested = spare[: len(own) // step]
                for k in range(len(tested)):
                    tested[k] = own[k * step]
                variable, left = choose_split(
                    bins, forest.is_category, variables, rows, tested,
                    forest.alpha, forest.least, scratch, sequence, weights,
                )  # fmt: skip
                if variable != NO_SPLIT or step == 1:
                    break
                step = 1
            if variable != NO_SPLIT:
                cut = start + _partition(bins[variable], left, own, spare)
                middle = begin + _partition(codes[variable], left, present, spare)
                if begin < middle:
                    waiting.append((start, cut, begin, middle))
                if middle < end:
                    waiting.append((cut, stop, middle, end))
                continue
            total = 0.0
            for k in range(len(own)):
                weights[k] = shares[own[k]]
                total += weights[k]
            pick_evenly(weights, len(own), total, runs.offsets[run], picks)
            for draw in range(len(picks) - 1):
                for row in present:
                    donors[offset + draw, row] = parts.rows[part, own[picks[draw]]]


@part_of_kernel
def _respond(
    bins: Ints, table: Floats, known: Bools, shares: Floats, size: float, rows: Floats, own: Ints
) -> int:
    """Set each row's vector from its unknown variables, and count the rows before the padding."""
    n_rows = 0
    for i in range(len(shares)):
        store(rows, (i, 0), splat(0.0))
        own[i] = i
        n_rows += shares[i] > 0
    for variable in range(len(known)):
        if not known[variable]:
            terms, levels = table[variable], bins[variable]
            for i in range(n_rows):
                store(rows, (i, 0), load(rows, (i, 0)) + load(terms, (levels[i], 0)))
    for i in range(n_rows):
        store(rows, (i, 0), load(rows, (i, 0)) * splat(shares[i] * size))
        rows[i, 0] = shares[i] * size
    return n_rows


@part_of_kernel
def _partition(bins: Ints, left: int, own: Ints, right: Ints) -> int:
    """Move the rows that go left to the front, keeping the order of both sides."""
    n_left = 0
    for k in range(len(own)):
        i = own[k]
        own[np.uint32(n_left)], right[np.uint32(k - n_left)] = i, i
        n_left += left >> bins[i] & 1
    for k in range(n_left, len(own)):
        own[k] = right[k - n_left]
    return n_left
