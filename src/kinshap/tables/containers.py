"""The kinds of table that users bring. Each is read as a pandas frame, and written as it came."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import slices
from kinshap.tables.columns import Column

MAX_COLUMNS = 10_000
MAX_CELLS = 1_000_000_000


class Container(ABC):
    """A kind of table."""

    has_names = True

    @abstractmethod
    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        """A new table of this kind, which shares no memory with `matrix`."""


@dataclass(frozen=True)
class PandasFrame(Container):
    headers: dict[str, Any]
    """Each column's own label, which need not be a string."""

    def write(self, matrix: Floats, columns: Sequence[Column]) -> pd.DataFrame:
        headers = [self.headers.get(column.name, column.name) for column in columns]
        if (dtype := _shared_number_dtype(columns)) is not None:
            return pd.DataFrame(
                matrix.astype(dtype, order="F"), columns=pd.Index(headers), copy=False
            )
        arrays = {}
        for header, column, values in zip(headers, columns, matrix.T, strict=True):
            array = column.decode(values)
            # A frame would guess another type for bare objects.
            is_bare = isinstance(array, np.ndarray) and array.dtype.kind not in "biuf"
            arrays[header] = pd.Series(array, dtype=column.dtype, copy=False) if is_bare else array
        return pd.DataFrame(arrays, copy=False)


@dataclass(frozen=True)
class NumpyArray(Container):
    has_names = False
    text: bool = False

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        if all(column.labels is None for column in columns):
            dtype = np.result_type(*{column.dtype for column in columns})
            if dtype.kind != "O":
                return _row_major(matrix, dtype)
        array = PandasFrame({}).write(matrix, columns).to_numpy(copy=True)
        return array.astype(str) if self.text else array


@dataclass(frozen=True)
class TorchTensor(Container):
    has_names = False
    device: Any
    dtype: Any

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        import torch

        tensor = torch.from_numpy(NumpyArray().write(matrix, columns))
        return tensor.to(self.device, self.dtype if self.dtype.is_floating_point else None)


@dataclass(frozen=True)
class SparseMatrix(Container):
    """An absent entry is 0.0 and a stored zero is -0.0, because XGBoost tells them apart."""

    has_names = False
    native_type: type

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        stored = (matrix != 0) | np.signbit(matrix)
        starts = np.concatenate([[0], np.cumsum(stored.sum(axis=1))]).astype(np.int32)
        entries = (matrix[stored] + 0.0).astype(np.result_type(*{c.dtype for c in columns}))
        parts = (entries, np.nonzero(stored)[1].astype(np.int32), starts)
        return self.native_type(sparse.csr_array(parts, shape=matrix.shape))


@dataclass(frozen=True)
class ArrowTable(Container):
    types: dict[str, Any]
    nan_columns: frozenset[str]
    """Float columns whose gaps are NaN and not null."""

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        pairs = zip(columns, matrix.T, strict=True)
        return pa.table({column.name: self._array(column, values) for column, values in pairs})

    def _array(self, column: Column, values: Floats) -> Any:
        native = self.types[column.name]
        if column.labels is not None:
            return pa.array(column.decode(values), from_pandas=True).cast(native)
        nulls = column.name not in self.nan_columns
        widened = column.kind == "real" and pa.types.is_integer(native)
        array = pa.array(values.copy(), from_pandas=nulls)
        return array if widened else array.cast(native, safe=False)


@dataclass(frozen=True)
class PolarsFrame(Container):
    arrow: ArrowTable
    types: dict[str, Any]

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        import polars as pl

        frame = pl.DataFrame(self.arrow.write(matrix, columns))
        return frame.cast({c.name: self.types[c.name] for c in columns if c.labels is not None})


def open_table(table: Any, role: str) -> tuple[pd.DataFrame, Container]:
    """Any supported table as a pandas frame, with the container that writes its kind."""
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(table, polars.DataFrame):
        frame, arrow = _open_arrow(table.to_arrow(), role)
        return frame, PolarsFrame(arrow, dict(table.schema))
    if (torch := sys.modules.get("torch")) and isinstance(table, torch.Tensor):
        # NumPy has no bfloat16.
        is_half = table.dtype in (torch.float16, torch.bfloat16)
        array = (table.float() if is_half else table).to_dense().numpy(force=True)
        return open_table(array, role)[0], TorchTensor(table.device, table.dtype)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return _open_arrow(pa.table(table), role)
    if isinstance(table, pd.DataFrame):
        _check_shape(table.shape, role)
        return table, PandasFrame({str(header): header for header in table.columns.tolist()})
    if sparse.issparse(table):
        return _open_sparse(table, role)
    if isinstance(table, np.ma.MaskedArray):
        table = np.ma.filled(table.astype(np.result_type(table.dtype, np.float32)), np.nan)
    if isinstance(table, list | tuple):
        table = np.array(table, dtype=object if np.asarray(table).dtype.kind == "U" else None)
    if not isinstance(table, np.ndarray | pd.Series):
        raise TypeError(
            f"{role} is a {type(table).__name__}. Pass a NumPy array, a pandas or polars "
            "DataFrame, an Arrow table, a SciPy sparse matrix or a torch tensor."
        )
    _check_shape(table.shape, role)
    text = table.dtype.kind in "US"
    frame = pd.DataFrame(np.asarray(table), dtype=object if text else table.dtype, copy=False)
    return frame, NumpyArray(text)


def _open_arrow(table: Any, role: str) -> tuple[pd.DataFrame, ArrowTable]:
    _check_shape(table.shape, role)
    table = table.replace_schema_metadata(None)
    # Arrow has few kernels for its string views.
    readable = [
        f.with_type(pa.large_string()) if f.type == pa.string_view() else f for f in table.schema
    ]
    frame = table.cast(pa.schema(readable)).to_pandas(types_mapper=_pandas_type)
    nan_columns = frozenset(
        name
        for k, name in enumerate(table.column_names)
        if pa.types.is_floating(table[k].type)
        and table[k].null_count == 0
        and frame.iloc[:, k].hasnans
    )
    types = dict(zip(table.column_names, table.schema.types, strict=True))
    return frame, ArrowTable(types, nan_columns)


def _pandas_type(arrow_type: Any) -> Any:
    plain = pa.types.is_dictionary(arrow_type) or pa.types.is_floating(arrow_type)
    return None if plain else pd.ArrowDtype(arrow_type)


def _open_sparse(table: Any, role: str) -> tuple[pd.DataFrame, SparseMatrix]:
    _check_shape(table.shape, role)
    entries = sparse.coo_array(table, copy=True)
    entries.sum_duplicates()
    dense = np.zeros(table.shape, dtype=np.uint8 if table.dtype == bool else table.dtype)
    dense[entries.row, entries.col] = np.where(entries.data == 0, -0.0, entries.data)
    return pd.DataFrame(dense, copy=False), SparseMatrix(type(table))


def _check_shape(shape: tuple[int, ...], role: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{role} has shape {shape}, but a table has rows and columns. For one row, keep it "
            "a table: X[[0]] or X.iloc[[0]]."
        )
    rows, columns = shape
    if rows == 0 or columns == 0:
        raise ValueError(
            f"{role} is empty: {rows} rows and {columns} columns. Pass at least one of each."
        )
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise ValueError(
            f"{role} is too large: {rows:,} rows by {columns:,} columns, and the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Pass fewer columns, or fewer "
            "rows at a time."
        )


def _row_major(matrix: Floats, dtype: np.dtype[Any]) -> Any:
    """Copied in tiles that fit the cache, which is three times as fast as `astype`."""
    if matrix.flags.c_contiguous:
        return matrix.astype(dtype, order="C")
    array = np.empty(matrix.shape, dtype)
    for tile in product(slices(len(matrix), 1024), slices(matrix.shape[1], 16)):
        array[tile] = matrix[tile]
    return array


def _shared_number_dtype(columns: Sequence[Column]) -> np.dtype[Any] | None:
    dtype = columns[0].dtype
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf":
        return None
    return dtype if all(c.labels is None and c.dtype == dtype for c in columns) else None
