"""The background as a distribution: distinct rows and their probabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.dependence.draws import bits_of, scramble
from kinshap.tables import Players, Schema, Table
from kinshap.tables.containers import OTHER_MISSING_BIT, PandasFrame

_HASHED_CELLS = 2**13


@dataclass(frozen=True, eq=False)
class Background:
    """Repeated rows are merged, so that weight 2 and a row given twice can't be told apart."""

    matrix: Floats
    """(distinct rows, columns), column-major, in the order of first appearance."""
    weights: Floats
    """Positive, with sum 1."""
    size: float
    """The number of observations that the rows stand for."""
    schema: Schema
    players: Players

    @classmethod
    def from_table(cls, table: Table, players: Players, weights: Any = None) -> Background:
        counts = _check_weights(weights, table)
        matrix = table.matrix
        if not counts.all():
            matrix, counts = matrix[counts > 0], counts[counts > 0]
        whole = np.array_equal(counts, np.round(counts))
        size = counts.sum() if whole else counts.sum() ** 2 / np.square(counts).sum()
        distinct = _number_rows(matrix)
        merged = np.bincount(distinct, counts)
        if len(merged) < len(matrix):
            matrix = matrix[np.unique(distinct, return_index=True)[1]]
        return cls(np.asfortranarray(matrix), merged / merged.sum(), size, table.schema, players)

    def take(self, rows: Ints) -> Background:
        """The distribution of some of the distinct rows."""
        share = self.weights[rows].sum()
        return replace(
            self,
            matrix=np.asfortranarray(self.matrix[rows]),
            weights=self.weights[rows] / share,
            size=self.size * share,
        )

    def select(self, columns: Ints) -> Background:
        """The same rows in some of the columns, where they may no longer be distinct."""
        return replace(
            self,
            matrix=np.asfortranarray(self.matrix[:, columns]),
            schema=self.schema.select(columns),
            players=replace(self.players, of_column=self.players.of_column[columns]),
        )

    def mean(self, values: Floats) -> Floats:
        """The weighted mean over the first axis. It is exact where all values are equal."""
        return values[0] + np.einsum("r,r...->...", self.weights, values - values[0])

    @cached_property
    def constant(self) -> Bools:
        """(columns,) Whether a column has one value, or nothing but gaps."""
        first = self.matrix[0]
        constant = same_values(self.matrix[-1], first)
        constant[constant] = same_values(self.matrix[:, constant], first[constant]).all(axis=0)
        return constant

    @cached_property
    def one_hot_blocks(self) -> list[Ints]:
        """The columns of each group of zeros and ones that has at most one 1 a row."""
        blocks = []
        for player in np.flatnonzero(np.bincount(self.players.of_column) > 1):
            columns = self.players.columns(player)
            block = self.matrix[:, columns]
            if ((block == 0) | (block == 1)).all() and (block.sum(axis=1) <= 1).all():
                blocks.append(columns)
        return blocks


def same_values(left: Floats, right: Floats) -> Bools:
    """Elementwise equality under which NaN equals NaN, unless one of them stands for null."""
    other = (left.view(np.uint64) ^ right.view(np.uint64)) & OTHER_MISSING_BIT
    return ((left == right) & (np.signbit(left) == np.signbit(right))) | (
        np.isnan(left) & np.isnan(right) & (other == 0)
    )


def _number_rows(matrix: Floats) -> Ints:
    """Equal rows get one number, in the order of first appearance."""
    hashes: Ints = np.zeros(len(matrix), dtype=np.uint64)
    keys = scramble(np.arange(matrix.shape[1], dtype=np.uint64))[:, None]
    for k, part in enumerate(slices(len(keys), _HASHED_CELLS // len(matrix))):
        bits = bits_of(matrix.T[part]).reshape(-1, len(matrix))
        hashes += scramble(bits ^ keys[part]).sum(axis=0)
        # The first few columns often tell all rows apart.
        if k == 1 and len(pd.unique(hashes)) == len(hashes):
            return np.arange(len(hashes))
    return pd.factorize(hashes)[0]


def _check_weights(weights: Any, table: Table) -> Floats:
    frame = table.frame
    if weights is None:
        return np.ones(len(frame))
    if isinstance(weights, str):
        raise TypeError(f"weights is {weights!r}. Pass the numbers: background[{weights!r}].")
    counts = np.asarray(weights, dtype=float)
    if counts.shape != (len(frame),):
        raise ValueError(
            f"weights has shape {counts.shape}, but the background has {len(frame)} rows. "
            "Pass one weight a background row."
        )
    indexed = isinstance(weights, pd.Series) and isinstance(table.schema.container, PandasFrame)
    reordered = indexed and not weights.index.equals(frame.index)
    if reordered and weights.index.isin(frame.index).all() and frame.index.is_unique:
        raise ValueError(
            "weights has the background's index in another order. Align it with "
            "weights.loc[background.index], or pass weights.to_numpy() to match by position."
        )
    if not (valid := np.isfinite(counts) & (counts >= 0)).all():
        row = int(valid.argmin())
        raise ValueError(
            f"weights holds {counts[row]} for background row {row}. Weights must be finite and "
            "not negative: use 0 to leave a row out."
        )
    if not counts.any():
        raise ValueError("weights are all zero. Give at least one background row a weight.")
    return counts
