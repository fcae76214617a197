"""Exact `marginal` values against a background that is too large to be held dense.

Only the features that the trees split on are read. The values are linear in the background, so
where even those don't fit, they are the weighted mean over blocks of its rows.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import Workers, slices
from kinshap.tables.sparse_rows import BLOCK_CELLS, SparseRows
from kinshap.trees.ensemble import Ensemble
from kinshap.trees.exact.marginal import MarginalTreeValues


class SparseMarginalValues:
    """Used as `MarginalTreeValues` is."""

    def __init__(
        self,
        ensemble: Ensemble,
        player_of_feature: Ints,
        n_players: int,
        background: SparseRows,
        weights: Floats,
        features: Callable[[Floats], Floats],
    ) -> None:
        self._features, self._shape = features, (n_players, len(ensemble.offset))
        splits = ensemble.left >= 0
        self._read = np.union1d(ensemble.feature[splits], [0])
        self._players, own_players = np.unique(player_of_feature[self._read], return_inverse=True)
        feature = np.where(splits, self._read.searchsorted(ensemble.feature), 0)
        narrow = replace(ensemble, n_features=len(self._read), feature=feature)
        blank = np.zeros((1, len(self._read)))
        self._first = MarginalTreeValues(narrow, own_players, len(self._players), blank, np.ones(1))
        self._set_background(background, weights)

    def against(self, background: Any, weights: Floats) -> SparseMarginalValues:
        other = copy(self)
        other._set_background(background, weights)
        return other

    def _set_background(self, background: SparseRows, weights: Floats) -> None:
        parts = slices(len(background), BLOCK_CELLS // background.shape[1])
        narrow = [sparse.csr_array(self._narrow(background[part])) for part in parts]
        self._background, self._weights = SparseRows(sparse.vstack(narrow, "csr")), weights
        self._blocks = slices(len(weights), BLOCK_CELLS // len(self._read))
        self._first = self._against(self._blocks[0])
        self.seconds_per_row = self._first.seconds_per_row * len(self._blocks)

    def values(self, rows: Floats, workers: Workers) -> Floats:
        """(rows, players, outputs)"""
        narrow, total = (
            self._narrow(rows),
            np.zeros((len(rows), len(self._players), self._shape[1])),
        )
        for block in self._blocks:
            algorithm, share = (
                self._against(block) if block.start else self._first,
                self._share(block),
            )
            with workers.counting(share):
                total += share * algorithm.values(narrow, workers)
        values = np.zeros((len(rows), *self._shape))
        values[:, self._players] = total
        return values

    def _narrow(self, rows: Floats) -> Floats:
        return self._features(rows)[:, self._read]

    def _share(self, block: slice) -> float:
        return float(self._weights[block].sum())

    def _against(self, block: slice) -> MarginalTreeValues:
        weights = self._weights[block] / self._share(block)
        return self._first.against(self._background[block], weights)
