"""An explanation as one Parquet file. docs/results.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kinshap._runtime.workers import slices
from kinshap.io import stored_columns as stored
from kinshap.io.atomic import atomic_write
from kinshap.version import __version__

if TYPE_CHECKING:
    from kinshap.explanation import Explanation

FORMAT_VERSION = 1
Header = dict[str, Any]

_KEY = b"kinshap"
_GROUP_CELLS = 1 << 21
_MIN_GROUP_ROWS = 4096
_LARGEST_FOOTER = 2**31 - 1
_PREFIXES = {
    "values": "value",
    "std_errors": "std_error",
    "base_values": "base_value",
    "predictions": "prediction",
    "converged": "converged",
    "n_evaluations": "n_evaluations",
}


class UnreadableFile(ValueError):
    """A foreign, damaged or newer file."""


def save(explanation: Explanation, path: str | PathLike[str]) -> None:
    """Write one line for each explained row. Nothing is written unless all of it can be."""
    header, tables = as_tables(explanation)
    with atomic_write(path, native_file) as file:
        write(file, header, tables)


def native_file(path: Path) -> pa.NativeFile:
    return pa.OSFile(str(path), "wb")


def as_tables(explanation: Explanation) -> tuple[Header, Iterator[pa.Table]]:
    """What the file's footer says, and its row groups."""
    names, columns, notes = _data_columns(explanation)
    arrays = [getattr(explanation, member) for member in _PREFIXES]
    names += _array_names(explanation)
    draws = explanation.error_draws
    if draws is not None:
        names.append("error_draws")
    header = notes | {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "shape": explanation.shape,
        "n_draws": None if draws is None else draws.shape[-1],
        "feature_names": explanation.feature_names,
        "output_names": explanation.output_names,
        "feature_columns": explanation.feature_columns,
        "n_omitted": explanation.n_omitted,
        "info": explanation.info,
    }
    names = _distinct(names)

    def table(block: slice) -> pa.Table:
        parts = [column[block] for column in columns]
        for array in arrays:
            parts += map(pa.array, np.ascontiguousarray(_flat(array[block]).T))
        if draws is not None:
            parts.append(draws_column(draws[block]))
        return pa.table(parts, names=names)

    return header, map(table, slices(len(explanation), group_rows(len(names))) or [slice(0, 0)])


def draws_column(draws: Any) -> pa.Array:
    flat = _flat(draws)
    return pa.LargeListArray.from_arrays(np.arange(len(flat) + 1) * flat.shape[1], flat.ravel())


def group_rows(n_columns: int) -> int:
    return max(_MIN_GROUP_ROWS, _GROUP_CELLS // n_columns)


def write(file: Any, header: Header, tables: Iterator[pa.Table]) -> None:
    """One row group for each table, of which there is at least one."""
    table = next(tables)
    schema = table.schema.with_metadata({_KEY: json.dumps(header)})
    # Dictionaries only slow down floats that never repeat.
    repeating = [f.name for f in schema if not pa.types.is_floating(f.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=repeating, write_page_checksum=True) as out:
        while table is not None:
            out.write_table(table)
            table = next(tables, None)


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[None]:
    """Whatever goes wrong in the block is blamed on the file."""
    try:
        yield
    except (MemoryError, UnreadableFile):
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise UnreadableFile(
            f"{path} is not a whole kinshap file: it is of another kind, cut short or "
            f"changed ({error}). Copy it again, or save the explanation anew."
        ) from error


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[tuple[Header, Iterator[pa.Table]]]:
    """A saved file's header, and its row groups as they are asked for."""
    # Arrow's threads can outlive the block, and abort the process if they hold a Python file.
    with pa.OSFile(str(Path(path).expanduser())) as source, reading(path):
        file = pq.ParquetFile(
            source, page_checksum_verification=True, thrift_string_size_limit=_LARGEST_FOOTER
        )
        header = json.loads((file.metadata.metadata or {}).get(_KEY, b"{}"))
        if "format_version" not in header:
            raise UnreadableFile(
                f"{path} is a Parquet file, but not a saved explanation. Pass a file that "
                "Explanation.save wrote and that no other program has rewritten."
            )
        check_version(path, header["format_version"], FORMAT_VERSION)
        if file.metadata.num_rows != header["shape"][0]:
            raise ValueError(f"{file.metadata.num_rows} rows in place of {header['shape'][0]}")
        groups = range(file.num_row_groups)
        yield header, map(file.read_row_group, groups) if groups else iter([file.read()])


def check_version(path: str | PathLike[str], version: int, newest: int) -> None:
    if version > newest:
        raise UnreadableFile(
            f"{path} has format version {version}, from a newer kinshap, and this one reads up to "
            f"version {newest}. Upgrade kinshap."
        )


def read_members(header: Header, tables: Iterable[pa.Table]) -> dict[str, Any]:
    """The inverse of `as_tables`, as the arguments of `Explanation`. Columns go by position."""
    shape, levels = tuple(header["shape"]), len(header["index"]["levels"])
    first_array = levels + len(header["columns"])
    arrays = _empty_arrays(shape, header["n_draws"])
    start, leading = 0, []
    for table in tables:
        leading.append(table.select(range(first_array)))
        _fill(arrays, slice(start, start + len(table)), table.columns[first_array:])
        start += len(table)
    for array in arrays.values():
        array.flags.writeable = False
    columns = pa.concat_tables(leading).columns
    pairs = zip(columns[levels:], header["columns"], strict=True)
    series = {k: stored.read_column(*pair) for k, pair in enumerate(pairs)}
    data = pd.DataFrame(series, index=pd.RangeIndex(shape[0]), copy=False)
    data.index = stored.read_index(columns[:levels], header["index"])
    data.columns = stored.read_headers(header["headers"])
    plain = ("feature_names", "output_names", "feature_columns", "n_omitted", "info")
    return {"data": data, **arrays, **{member: header[member] for member in plain}}


def array_columns(explanation: Explanation) -> pd.DataFrame:
    """The file's columns from the values to `n_evaluations`, under the explanation's index."""
    arrays = (_flat(getattr(explanation, member)).T for member in _PREFIXES)
    names = _distinct(list(_array_names(explanation)))
    return pd.DataFrame(dict(zip(names, chain(*arrays), strict=True)), explanation.index)


def _data_columns(explanation: Explanation) -> tuple[list[str], list[Any], dict[str, Any]]:
    data = explanation.data
    names = ["row" if name is None else f"row:{name}" for name in data.index.names]
    part = "the index"
    try:
        columns, index_note = stored.write_index(data.index)
        part = "the column headers"
        notes: dict[str, Any] = {"headers": stored.write_headers(data.columns), "columns": []}
        for header, series in data.items():
            part = f"the column {header!r}"
            column, note = stored.write_column(series)
            names.append(f"data:{header}")
            columns.append(column)
            notes["columns"].append(note)
    except TypeError as error:
        raise TypeError(f"Can't save {part}: {error}. Turn it into text or numbers.") from error
    return names, columns, notes | {"index": index_note}


def _array_names(explanation: Explanation) -> Iterator[str]:
    outputs = [explanation.output_names] if len(explanation.shape) == 3 else []
    by_feature = [explanation.feature_names, *outputs]
    axes: tuple[list[list[str]], ...] = (by_feature, by_feature, outputs, outputs, [], [])
    for prefix, labels in zip(_PREFIXES.values(), axes, strict=True):
        yield from map(":".join, product([prefix], *labels))


def _distinct(names: list[str]) -> list[str]:
    """Names that differ even to a reader that ignores case. `load` goes by position."""
    taken: dict[str, str] = {}
    for name in names:
        while name.casefold() in taken:
            name += "_"
        taken[name.casefold()] = name
    return list(taken.values())


def _flat(array: Any) -> Any:
    """A view as (rows, everything else)."""
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def _empty_arrays(shape: tuple[int, ...], n_draws: int | None) -> dict[str, Any]:
    shapes = (shape, shape, shape[::2], shape[::2], shape[:1], shape[:1])
    dtypes = (float, float, float, float, bool, np.int64)
    arrays = dict(zip(_PREFIXES, map(np.empty, shapes, dtypes), strict=True))
    if n_draws is not None:
        arrays["error_draws"] = np.empty((*shape, n_draws), dtype=np.float32)
    return arrays


def _fill(arrays: dict[str, Any], block: slice, columns: list[Any]) -> None:
    remaining = iter(columns)
    for member, array in arrays.items():
        target = _flat(array[block])
        if member == "error_draws":
            target[:] = next(remaining).combine_chunks().flatten().to_numpy().reshape(target.shape)
        else:
            parts = [column.to_numpy() for column in islice(remaining, target.shape[1])]
            target[:] = np.array(parts).reshape(target.shape[::-1]).T
