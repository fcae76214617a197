"""The kinds of table that users bring. Each is read as a pandas frame, and written as it came."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from scipy import sparse

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import slices
from kinshap.tables.columns import Column
from kinshap.tables.sparse_rows import SparseRows

MAX_COLUMNS = 10_000
MAX_CELLS = 1_000_000_000
OTHER_MISSING_BIT = np.uint64(1 << 50)
"""Set in a NaN that stands for a column's other missing value, where Arrow has NaN and null."""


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
    time_dtype: Any = None
    """The type of an array of dates or durations, since pandas has no unit above the second."""

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        if all(column.labels is None and column.quantity is None for column in columns):
            dtype = np.result_type(*{column.dtype for column in columns})
            if dtype.kind != "O":
                return _row_major(matrix, dtype)
        array = PandasFrame({}).write(matrix, columns).to_numpy(copy=True)
        if self.time_dtype is not None:
            return array.astype(self.time_dtype)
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
        if isinstance(matrix, SparseRows):
            entries, places, starts = (
                matrix.stored.data,
                matrix.stored.indices,
                matrix.stored.indptr,
            )
        else:
            cells = np.flatnonzero(matrix.astype(float, copy=False).view(np.int64) != 0)
            rows, places = np.divmod(cells, matrix.shape[1])
            entries, starts = matrix[rows, places], rows.searchsorted(np.arange(len(matrix) + 1))
        entries = (entries + 0.0).astype(np.result_type(*{c.dtype for c in columns}))
        parts = (entries, places.astype(np.int32), starts.astype(np.int32))
        return self.native_type(sparse.csr_array(parts, shape=matrix.shape))


@dataclass(frozen=True)
class ArrowTable(Container):
    types: dict[str, Any]
    nan_columns: frozenset[str]
    """Float columns whose missing values are NaN and not null."""

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        pairs = zip(columns, matrix.T, strict=True)
        return pa.table({column.name: self._array(column, values) for column, values in pairs})

    def _array(self, column: Column, values: Floats) -> Any:
        native = self.types[column.name]
        if column.labels is not None:
            return pa.array(column.decode(values), from_pandas=True).cast(native)
        if column.quantity is not None:
            return pa.array(column.decode(values), from_pandas=True)
        values = values.copy()
        is_other = values.view(np.uint64) & OTHER_MISSING_BIT != 0
        nulls = np.isnan(values) & (is_other == (column.name in self.nan_columns))
        if column.kind == "real":
            native = pa.from_numpy_dtype(column.number_dtype)
        return pa.array(values, mask=nulls if nulls.any() else None).cast(native, safe=False)


@dataclass(frozen=True)
class PolarsFrame(Container):
    arrow: ArrowTable
    types: dict[str, Any]

    def write(self, matrix: Floats, columns: Sequence[Column]) -> Any:
        import polars as pl

        frame = pl.DataFrame(self.arrow.write(matrix, columns))
        # Arrow has no Enum and no Int128. A column that was widened keeps its wider type.
        given = frame.schema
        kept = (c.name for c in columns if c.kind != "real" or _is_arrow_int128(c.dtype))
        return frame.cast(
            {name: self.types[name] for name in kept if given[name] != self.types[name]}
        )


def open_table(table: Any, role: str) -> tuple[pd.DataFrame, Container]:
    """Any supported table as a pandas frame, with the container that writes its kind."""
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(table, polars.DataFrame):
        frame, arrow = _open_arrow(_polars_to_arrow(table), role)
        return frame, PolarsFrame(arrow, dict(table.schema))
    if (torch := sys.modules.get("torch")) and isinstance(table, torch.Tensor):
        # NumPy has no bfloat16.
        is_half = table.dtype in (torch.float16, torch.bfloat16)
        array = (table.float() if is_half else table).to_dense().numpy(force=True)
        return open_table(array, role)[0], TorchTensor(table.device, table.dtype)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return _open_arrow(pa.table(table), role)
    if isinstance(table, pd.DataFrame):
        check_shape(table.shape, role)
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
    check_shape(table.shape, role)
    text = table.dtype.kind in "US"
    if table.dtype.kind in "mM":
        return pd.DataFrame(table), NumpyArray(time_dtype=table.dtype)
    frame = pd.DataFrame(np.asarray(table), dtype=object if text else table.dtype, copy=False)
    return frame, NumpyArray(text)


def is_one_row(table: Any) -> bool:
    """Whether it is a Series or a dict of single values, as `X.iloc[0]` and a JSON record are."""
    # SciPy's DOK matrix is a dict too.
    if isinstance(table, Mapping) and not sparse.issparse(table):
        return not any(map(is_list_like, table.values()))
    return isinstance(table, pd.Series)


def row_as_frame(row: Any) -> pd.DataFrame:
    name = getattr(row, "name", None)
    cells = np.fromiter((cell for _, cell in row.items()), dtype=object)[None]
    index = None if name is None else [name]
    return pd.DataFrame(cells, index, list(row.keys()), dtype=object)


def take_columns(table: Any, positions: Any) -> Any:
    """A copy of some columns of a table, which a model may overwrite."""
    if isinstance(table, pa.Table):
        return table.select(positions.tolist())
    taken = table.iloc[:, positions] if isinstance(table, pd.DataFrame) else table[:, positions]
    return taken.copy() if hasattr(taken, "copy") else taken


def mark_other_missing(
    matrix: Floats, columns: Sequence[Column], table: Any, container: Container
) -> None:
    """Keep NaN and null apart in the matrix of an Arrow or polars table, for a model of such."""
    arrow = getattr(container, "arrow", container)
    is_polars = type(table).__module__.startswith("polars")
    if not isinstance(arrow, ArrowTable) or not (is_polars or hasattr(table, "column_names")):
        return
    for column, values in zip(columns, matrix.T, strict=True):
        if column.kind == "real" and not column.quantity and (missing := np.isnan(values)).any():
            nulls = np.asarray(table[column.name].is_null())
            is_other = missing & (nulls == (column.name in arrow.nan_columns))
            values[missing] = np.nan
            values.view(np.uint64)[is_other] |= OTHER_MISSING_BIT


def _polars_to_arrow(frame: Any) -> pa.Table:
    """Arrow has no 128-bit integers, so they go as 64-bit ones or else as decimals."""
    import polars as pl

    for name, dtype in frame.schema.items():
        if str(dtype) in ("Int128", "UInt128"):
            narrow = frame[name].cast(pl.Int64, strict=False)
            fits = narrow.null_count() == frame[name].null_count()
            frame = frame.with_columns(narrow if fits else frame[name].cast(pl.Decimal(38, 0)))
    return frame.to_arrow()


def _is_arrow_int128(dtype: Any) -> bool:
    return getattr(dtype, "pyarrow_dtype", None) == pa.decimal128(38, 0)


def _open_arrow(table: Any, role: str) -> tuple[pd.DataFrame, ArrowTable]:
    check_shape(table.shape, role)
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
    check_shape(table.shape, role)
    entries = sparse.coo_array(table, copy=True)
    entries.sum_duplicates()
    dense = np.zeros(table.shape, dtype=np.uint8 if table.dtype == bool else table.dtype)
    dense[entries.row, entries.col] = np.where(entries.data == 0, -0.0, entries.data)
    return pd.DataFrame(dense, copy=False), SparseMatrix(type(table))


def check_shape(shape: tuple[int, ...], role: str, n_stored: int | None = None) -> None:
    """`n_stored` counts in place of the cells, for a table that stays sparse."""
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
    if columns > MAX_COLUMNS or (rows * columns if n_stored is None else n_stored) > MAX_CELLS:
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
