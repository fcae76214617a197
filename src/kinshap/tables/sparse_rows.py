"""A large sparse background, which stands in for the dense matrix and gives out dense pieces."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.workers import slices

BLOCK_CELLS = 2**22
"""A table of at most so many cells is held dense, and a larger one is worked through in such."""
MAX_DENSE_CELLS = 100_000_000
_CELLS_A_VALUE = 10
"""With fewer cells than this for each stored value, a dense table wastes little."""


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Indexing gives a dense array. `take`, `select` and `T` stay sparse.

    As in a dense matrix, a zero that the user's table stores is -0.0. Code that needs the whole
    matrix gets it through `np.asarray`, up to a limit.
    """

    stored: Any
    """A CSR array of float64, with sorted indices."""

    @staticmethod
    def suits(table: Any) -> bool:
        if not (sparse.issparse(table) and table.ndim == 2):
            return False
        return bool(table.shape[0] * table.shape[1] > max(BLOCK_CELLS, _CELLS_A_VALUE * table.nnz))

    @classmethod
    def of(cls, table: Any) -> SparseRows:
        stored = sparse.csr_array(table, copy=True)
        stored.sum_duplicates()
        if stored.dtype.kind != "f":
            stored.eliminate_zeros()
        stored.data = np.where(stored.data == 0, -0.0, stored.data.astype(float))
        return cls(stored)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def T(self) -> SparseRows:
        return SparseRows(self.stored.T.tocsr())

    def take(self, rows: Any) -> SparseRows:
        return SparseRows(self.stored[rows])

    def select(self, columns: Any) -> SparseRows:
        return SparseRows(self.stored[:, columns].sorted_indices())

    def min(self, axis: int) -> Floats:
        return self.stored.min(axis).toarray().ravel()

    def max(self, axis: int) -> Floats:
        return self.stored.max(axis).toarray().ravel()

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Floats]:
        for part in slices(len(self), BLOCK_CELLS // self.shape[1]):
            yield from self[part]

    def __getitem__(self, key: Any) -> Floats:
        """Rows, or rows and columns. Two arrays give their whole grid."""
        keys = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = ([k] if isinstance(k, int | np.integer) else k for k in keys)
        dense = np.asarray(SparseRows(self.stored[rows][:, columns]))
        return dense[tuple(0 if isinstance(k, int | np.integer) else slice(None) for k in keys)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        if self.size > MAX_DENSE_CELLS:
            raise ValueError(
                "The sparse background has {:,} rows by {:,} columns. ".format(*self.shape)
                + f"This work needs it dense, and the limit for that is {MAX_DENSE_CELLS:,} cells. "
                'Explain with dependence="marginal" or "tree_path", which keep it sparse, or pass '
                f"a random sample of at most {MAX_DENSE_CELLS // self.shape[1]:,} rows."
            )
        # SciPy's own `toarray` adds, which loses the sign of a zero.
        dense, entries = np.zeros(self.shape, dtype or float, order="F"), self.stored.tocoo()
        dense[entries.row, entries.col] = entries.data
        return dense


def take_rows(matrix: Any, rows: Ints | Bools) -> Any:
    """Some rows of either kind of matrix, in that kind."""
    return matrix.take(rows) if isinstance(matrix, SparseRows) else np.asfortranarray(matrix[rows])


def stored_values(matrix: Any) -> Floats:
    """All that can be other than 0.0, in any shape."""
    return matrix.stored.data if isinstance(matrix, SparseRows) else matrix


def in_blocks(function: Callable[[Floats], Floats], matrix: Any) -> Floats:
    """A function of dense rows, on either kind of matrix."""
    if not isinstance(matrix, SparseRows):
        return function(matrix)
    parts = slices(len(matrix), BLOCK_CELLS // matrix.shape[1])
    return np.concatenate([function(matrix[part]) for part in parts])
