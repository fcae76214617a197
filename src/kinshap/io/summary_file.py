"""A small result as one Parquet file: its frame for any reader, and all of it in the footer."""

from __future__ import annotations

import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from kinshap.io import explanation_file
from kinshap.io.atomic import atomic_write
from kinshap.io.stored_objects import from_text, to_text
from kinshap.version import __version__


def save_summary(
    path: str | PathLike[str], kind: str, members: dict[str, Any], frame: pd.DataFrame
) -> None:
    try:
        content = to_text(members)
    except TypeError as error:
        raise TypeError(f"Can't save the {kind}: {error}. Use text or numbers.") from error
    header = {
        "format_version": explanation_file.FORMAT_VERSION,
        "written_by": __version__,
        "kind": kind,
        "members": content,
        "checksum": zlib.crc32(content.encode()),
    }
    table = pa.table({name: pa.array(column) for name, column in frame.items()})
    with atomic_write(path, explanation_file.native_file) as file:
        explanation_file.write(file, header, iter([table]))


def read_summary(path: str | PathLike[str], kind: str) -> dict[str, Any] | None:
    """The members that were saved, or None if the path holds something else."""
    if not (file := Path(path).expanduser()).is_file():
        return None
    with pa.OSFile(str(file)) as source, explanation_file.reading(path):
        header = explanation_file.read_header(path, explanation_file.parquet_file(source))
        if header.get("kind") != kind:
            return None
        if zlib.crc32(header["members"].encode()) != header["checksum"]:
            raise ValueError("its checksum differs")
        return from_text(header["members"])
