"""An ensemble's raw scores, fast."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kinshap._numba.tables import TABLE_ROWS
from kinshap._runtime.arrays import Floats, Ints
from kinshap.trees.bins import Bins, as_columns, find_lag
from kinshap.trees.ensemble import Ensemble
from kinshap.trees.predict.blend import MOST_LEAVES, add_blended, plan_blend
from kinshap.trees.predict.pieces import cut_into_pieces
from kinshap.trees.predict.sets import tabulate_sets
from kinshap.trees.predict.walk import add_walked, plan_walk

_LEAVES_PER_PIECE = 220
_MOST_CUT_LEAVES = 3 * _LEAVES_PER_PIECE
"""Up to this size, blending a tree's pieces was measured to beat walking it."""
_MOST_SET_TABLES = 2048
"""Blending spreads every distinct set over a block of rows, and those blocks must fit a cache."""
_SECONDS_TO_READ_A_STEP, _SECONDS_TO_PLAN_A_NODE = 3.3e-9, 7e-8


class Evaluator:
    """Small trees are tested whole on many rows at once, and large ones are walked.

    Each row's leaves are added in one fixed order.
    """

    def __init__(self, ensemble: Ensemble, bins: Bins, precision: float) -> None:
        """`precision` is the relative rounding error that the model's own sums have."""
        leaves = _count_leaves(ensemble)
        if (to_cut := (leaves > MOST_LEAVES) & (leaves <= _MOST_CUT_LEAVES)).any():
            ensemble, origin = cut_into_pieces(ensemble, to_cut, _LEAVES_PER_PIECE)
            bins = replace(bins, rank=bins.rank[origin])
        sets = tabulate_sets(ensemble, bins)
        small = (_count_leaves(ensemble) <= MOST_LEAVES) & (len(sets.starts) <= _MOST_SET_TABLES)
        self._offset, self._guide = ensemble.offset, bins.guide
        self._blend = plan_blend(ensemble, bins, sets, small, precision) if small.any() else None
        self._walk = None if small.all() else plan_walk(ensemble, bins, sets, ~small)

    def __call__(self, matrix: Floats) -> Floats:
        """(rows, features) values to (outputs, rows) scores."""
        columns = as_columns(matrix, len(self._guide.curves))
        # Kernels add to whole vectors of rows.
        scores = np.repeat(self._offset[:, None], len(matrix) + -len(matrix) % TABLE_ROWS, axis=1)
        lag = find_lag(columns)
        if self._blend is not None:
            add_blended(columns, self._guide, lag, self._blend, scores)
        if self._walk is not None:
            add_walked(columns, self._guide, lag, self._walk, scores)
        return scores[:, : len(matrix)]


def seconds_per_row(ensemble: Ensemble) -> float:
    """One core's cost of a row, from the ensemble's shape alone."""
    leaves = _count_leaves(ensemble)
    routing = np.where(leaves <= _MOST_CUT_LEAVES, 0.017 * leaves, 2.2 * np.log2(leaves))
    used = np.count_nonzero(np.bincount(ensemble.feature[ensemble.left >= 0]))
    adding = 0.3 * len(leaves) * ensemble.values.shape[1]
    return 1e-9 * float(2 + 2.2 * used + routing.sum() + adding)


def seconds_saved(ensemble: Ensemble, n_rows: int) -> float:
    """What the evaluator saves over reading rows off the nodes, from the ensemble's shape alone."""
    steps = n_rows * np.log2(_count_leaves(ensemble) + 1).sum()
    return float(steps * _SECONDS_TO_READ_A_STEP - len(ensemble.left) * _SECONDS_TO_PLAN_A_NODE)


def _count_leaves(ensemble: Ensemble) -> Ints:
    return (np.diff(ensemble.roots, append=len(ensemble.left)) + 1) // 2
