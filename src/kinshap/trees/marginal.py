"""Exact `marginal` values of a tree ensemble, over the whole weighted background.

Rows matter to a node only through which conditions on its path they miss. So the background is
reduced to weighted patterns, and the cost is rows + background + pairs of distinct patterns.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from kinshap.arrays import Floats, Ints
from kinshap.trees.ensemble import Ensemble
from kinshap.trees.marginal_patterns import Counts, Room, count_patterns
from kinshap.trees.marginal_values import add_values
from kinshap.trees.steps import Block, Walk, padded
from kinshap.workers import Workers

_KEPT_ENTRIES = 15_000_000  # about 200 MB
_ENTRIES_A_RUN = 1 << 19
_STEPS_A_RUN = (16, 4096)
_COUNTED_A_RUN = 100_000_000
_MOST_ROWS = 16384
_PRUNED_ROWS = 4


class MarginalTreeValues:
    """Shapley values of the raw score. Picklable and thread-safe.

    The background's counts are made on first use, and kept as far as they fit in about 200 MB.
    The rest is counted again for each block of rows. Every route gives the same bits.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        player_of_feature: Ints,
        n_players: int,
        background: Floats,
        weights: Floats,
    ) -> None:
        if background.shape != (len(weights), ensemble.n_features) or len(weights) == 0:
            raise ValueError(
                f"The background has shape {background.shape}. It needs {ensemble.n_features} "
                f"features and a row for each of the {len(weights)} weights, and can't be empty."
            )
        self._walk = walk = Walk.of(ensemble, player_of_feature, n_players)
        self._background = background
        self._weights = np.require(weights, np.float64, ["C", "W", "A"])
        self._n_levels, self._n_slots = walk.most("level") + 1, walk.most("n_slots")
        n_rows, has_term = len(weights), walk.steps["has_term"]
        entries = np.minimum(1 << np.minimum(walk.steps["n_slots"], 30), n_rows) * has_term
        fewest, most = _STEPS_A_RUN
        least_cost = max(1 / most, n_rows / _COUNTED_A_RUN)
        self._bounds = walk.cut(
            np.minimum(np.maximum(entries / _ENTRIES_A_RUN, least_cost), 1 / fewest)
        )
        self._capacity = np.add.reduceat(entries, self._bounds[:-1], dtype=np.int64)
        # Counts that are neither small nor much smaller than the background aren't worth keeping.
        total = self._capacity.sum()
        self._keeps = total <= max(2 * _KEPT_ENTRIES, has_term.sum() * n_rows // 16)
        self._kept: dict[int, Counts] = {}
        self._n_kept = 0
        self.seconds_per_row = 1e-9 * float(entries.sum())

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_kept": {}, "_n_kept": 0}
        state.pop("_background_block", None)
        return state

    def values(self, rows: Floats, workers: Workers) -> Floats:
        """(rows, players, outputs)"""
        return self._walk.add_runs(self._run, len(self._capacity), rows, _MOST_ROWS, workers)

    @cached_property
    def _background_block(self) -> Block:
        return Block.of(self._background)

    def _run(self, run: int, block: Block) -> Floats:
        counts = self._kept.get(run)
        if counts is not None:
            return self._values(run, counts, block)
        if self._keeps and self._n_kept < _KEPT_ENTRIES:
            self._kept[run] = counts = self._count(run).compact()
            self._n_kept += counts.patterns.size
            return self._values(run, counts, block)
        if block.n_rows > _PRUNED_ROWS:
            return self._values(run, self._count(run), block)
        rows = [Block.of(block.columns.T[row : row + 1]) for row in range(block.n_rows)]
        return np.dstack([self._values(run, self._count(run, row), row)[..., 0] for row in rows])

    def _steps(self, run: int) -> Any:
        walk = self._walk
        return walk.steps, walk.terms, walk.edges, self._bounds[run], self._bounds[run + 1]

    def _count(self, run: int, only_for: Block | None = None) -> Counts:
        background, capacity = self._background_block, int(self._capacity[run])
        room = Room.for_rows(background.n_rows, self._n_levels, self._n_slots)
        return count_patterns(self._steps(run), background, self._weights, room, capacity, only_for)

    def _values(self, run: int, counts: Counts, block: Block) -> Floats:
        room = Room.for_rows(block.n_rows, self._n_levels, self._n_slots)
        out = np.zeros((len(self._walk.mean), self._walk.n_players + 1, padded(block.n_rows)))
        add_values(self._steps(run), counts, block, room, self._n_slots, out)
        return out
