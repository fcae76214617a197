"""A Parquet file, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kinshap.cli.options import Reading
from kinshap.cli.reading.sheet import Sheet, block_rows, check_width, folded, tidy
from kinshap.cli.run import first_line

MAGIC = b"PAR1"
_BUFFER_BYTES = 2**16


@contextmanager
def _opened(path: Path, stream: BinaryIO) -> Iterator[Any]:
    try:
        # Without a buffer, Arrow reads whole row groups, which can be the whole file.
        yield pq.ParquetFile(
            stream, page_checksum_verification=True, buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Copy it again."
        ) from error


def parquet_shape(path: Path, stream: BinaryIO) -> tuple[int, int]:
    """The rows and columns, from the footer alone."""
    with _opened(path, stream) as file:
        return file.metadata.num_rows, len(file.schema_arrow)


def parquet_blocks(
    path: Path, stream: BinaryIO, options: Reading, wanted: Sequence[str] | None, whole: bool
) -> Iterator[Sheet]:
    """Blocks with the `wanted` columns at least. `whole` makes them one, with all categories."""
    with _opened(path, stream) as file:
        schema, n_rows = file.schema_arrow, file.metadata.num_rows
        check_width(path, len(schema))
        keys = set(map(folded, wanted or ()))
        names = [name for name in schema.names if folded(name) in keys]
        reading = {"columns": names or None, "use_pandas_metadata": True}
        size = block_rows(len(names or schema))
        tables = [file.read(**reading)] if whole else file.iter_batches(size, **reading)
        numbering, start = _numbering(schema, n_rows), 0
        for table in tables:
            table = pa.table(table).replace_schema_metadata(schema.metadata)
            frame, stop = table.to_pandas(integer_object_nulls=True), start + len(table)
            if numbering is not None:
                frame.index = numbering[start:stop]
            yield _as_sheet(path, frame, options, start, stop == n_rows)
            start = stop


def _numbering(schema: pa.Schema, n_rows: int) -> pd.Index | None:
    """The index of a file that has none among its columns."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    if any(isinstance(level, str) and level in schema.names for level in levels):
        return None
    for level in levels:
        if isinstance(level, dict):
            stored = pd.RangeIndex(level["start"], level["stop"], level["step"], name=level["name"])
            if len(stored) == n_rows:
                return stored
    return pd.RangeIndex(n_rows)


def _as_sheet(path: Path, frame: pd.DataFrame, options: Reading, start: int, last: bool) -> Sheet:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = pd.concat([frame.index.to_frame()[levels], frame], axis=1)
    frame.columns = [tidy(str(name)) for name in frame.columns]
    index_columns = tuple(tidy(str(name)) for name in levels)
    return Sheet(path, frame, options, index_columns, start=start, is_last=last)
