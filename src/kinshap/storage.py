"""An explanation as one Parquet file. docs/results.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice, product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kinshap.atomic import atomic_write
from kinshap.explanation import Explanation
from kinshap.results import stored_columns as stored
from kinshap.results.uncertainty import row_blocks
from kinshap.version import __version__

FORMAT_VERSION = 1

_KEY = b"kinshap"
_GROUP_CELLS = 1 << 22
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


def save(explanation: Explanation, path: str | PathLike[str]) -> None:
    """Write one line for each explained row. Nothing is written unless all of it can be."""
    names, columns, notes = _data_columns(explanation)
    data_names = list(names)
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

    def table(block: slice) -> Any:
        parts = [column[block] for column in columns]
        for array in arrays:
            parts += map(pa.array, np.ascontiguousarray(_flat(array[block]).T))
        if draws is not None:
            flat = _flat(draws[block])
            starts = np.arange(len(flat) + 1) * flat.shape[1]
            parts.append(pa.LargeListArray.from_arrays(starts, flat.ravel()))
        return pa.table(parts, names=names)

    schema = table(slice(0, 0)).schema.with_metadata({_KEY: json.dumps(header)})
    # Dictionaries only slow down floats that never repeat.
    options = {"use_dictionary": data_names, "write_page_checksum": True}
    width = min(len(names), _GROUP_CELLS // _MIN_GROUP_ROWS)
    with atomic_write(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for block in row_blocks(len(explanation), width, _GROUP_CELLS):
            writer.write_table(table(block))


def load(path: str | PathLike[str]) -> Explanation:
    """Read a file that `Explanation.save` wrote, in this release or an earlier one."""
    with Path(path).expanduser().open("rb") as source:
        try:
            file = pq.ParquetFile(
                source, page_checksum_verification=True, thrift_string_size_limit=_LARGEST_FOOTER
            )
            header = json.loads((file.metadata.metadata or {}).get(_KEY, b"{}"))
            version = header.get("format_version")
            if version == FORMAT_VERSION:
                return _read(file, header)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
            raise ValueError(
                f"{path} is not a whole kinshap file: it is of another kind, cut short or "
                f"changed ({error}). Copy it again, or save the explanation anew."
            ) from error
    if version is None:
        raise ValueError(
            f"{path} is a Parquet file, but not a saved explanation. Pass a file that "
            "Explanation.save wrote and that no other program has rewritten."
        )
    raise ValueError(
        f"{path} has format version {version}, from a newer kinshap, and this one reads up to "
        f"version {FORMAT_VERSION}. Upgrade kinshap."
    )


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


def _read(file: Any, header: dict[str, Any]) -> Explanation:
    shape, names = tuple(header["shape"]), file.schema_arrow.names
    if file.metadata.num_rows != shape[0]:
        raise ValueError(f"{file.metadata.num_rows} rows in place of {shape[0]}")
    levels = len(header["index"]["levels"])
    first_array = levels + len(header["columns"])
    columns = file.read(names[:first_array]).columns
    pairs = zip(columns[levels:], header["columns"], strict=True)
    series = {k: stored.read_column(*pair) for k, pair in enumerate(pairs)}
    data = pd.DataFrame(series, index=pd.RangeIndex(shape[0]), copy=False)
    data.index = stored.read_index(columns[:levels], header["index"])
    data.columns = stored.read_headers(header["headers"])
    arrays = _read_arrays(file, names[first_array:], shape, header["n_draws"])
    plain = ("feature_names", "output_names", "feature_columns", "n_omitted", "info")
    return Explanation(data=data, **arrays, **{member: header[member] for member in plain})


def _read_arrays(
    file: Any, names: list[str], shape: tuple[int, ...], n_draws: int | None
) -> dict[str, Any]:
    shapes = (shape, shape, shape[::2], shape[::2], shape[:1], shape[:1])
    dtypes = (float, float, float, float, bool, np.int64)
    arrays = dict(zip(_PREFIXES, map(np.empty, shapes, dtypes), strict=True))
    targets = [_flat(array) for array in arrays.values()]
    if n_draws is not None:
        arrays["error_draws"] = np.empty((*shape, n_draws), dtype=np.float32)
    start = 0
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, names)
        block, columns = slice(start, start + len(table)), iter(table.columns)
        for target in targets:
            parts = [column.to_numpy() for column in islice(columns, target.shape[1])]
            target[block] = np.array(parts).reshape(target.shape[1], len(table)).T
        if n_draws is not None:
            draws = table["error_draws"].combine_chunks().flatten().to_numpy()
            arrays["error_draws"][block] = draws.reshape(len(table), *shape[1:], n_draws)
        start = block.stop
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
