"""Columns in the types that they have in the whole table, whichever block is at hand.

A survey of all blocks finds the types and every fault. Then each block is cast to those types.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Ints
from kinshap.cli.reading.columns import Need
from kinshap.cli.reading.files import Source
from kinshap.cli.reading.labels import LabelReader
from kinshap.cli.reading.numbers import read_numbers
from kinshap.cli.reading.sheet import Sheet

_NEEDED = "which the explanation needs"
_MOST_ID_CATEGORIES = 1000


class PlainReader:
    """Numbers, or Parquet's dates."""

    def __init__(self, need: Need) -> None:
        self._need = need
        self._dtypes: set[Any] = set()
        self.dtype: Any = None

    def read(self, sheet: Sheet, name: str) -> pd.Series:
        if self._need.kind == "date":
            return sheet.frame[name].reset_index(drop=True)
        fix = (
            f" If this is no column of numbers, pass --categorical {shlex.quote(name)} or --ignore."
        )
        return read_numbers(sheet, name, fix if self._need.guessed else "")

    def survey(self, sheet: Sheet, name: str) -> pd.Series:
        self._dtypes.add((block := self.read(sheet, name)).dtype)
        return block

    def settle(self, warn: Callable[[str], None]) -> None:
        is_number = self._need.kind == "number"
        self.dtype = np.result_type(*self._dtypes) if is_number else _exact_dtype(self._dtypes)

    def cast(self, block: pd.Series) -> pd.Series:
        return block if block.dtype == self.dtype else block.astype(self.dtype)


def make_reader(source: Source, need: Need) -> Any:
    is_plain = need.kind == "number" or (need.kind == "date" and not source.is_text)
    return PlainReader(need) if is_plain else LabelReader(need)


def read_column(source: Source, name: str, need: Need, warn: Callable[[str], None]) -> pd.Series:
    """One whole column."""
    reader = make_reader(source, need)
    blocks = [reader.survey(b, b.find([name], _NEEDED)[0]) for b in source.blocks([name])]
    reader.settle(warn)
    return pd.concat(map(reader.cast, blocks), ignore_index=True)


def _exact_dtype(dtypes: set[Any]) -> Any:
    """A type that holds the values of each without changing one."""
    if len(dtypes) > 1:
        dtypes = {d.categories.dtype if isinstance(d, pd.CategoricalDtype) else d for d in dtypes}
    common = pd.concat([pd.Series([], dtype=dtype) for dtype in dtypes]).dtype
    rounds = common.kind == "f" and any(dtype.kind != "f" for dtype in dtypes)
    return np.dtype(object) if rounds else common


class RowLabels:
    """The --id column, or a Parquet file's pandas index, or else the rows' numbers."""

    def __init__(self, source: Source, id_name: str | None) -> None:
        self.columns = source.find([id_name], "which --id names") if id_name else []
        self._path = source.first.path
        self._names = list(self.columns or source.first.frame.index.names)
        self._dtypes: list[set[Any]] = [set() for _ in self._names]
        self._are_integers = source.is_text and bool(id_name)
        self._are_numbered = not id_name
        """Whether every file counts its rows from 0. Among slices of one frame, only one does."""

    def read(self, sheet: Sheet) -> pd.Index:
        if self.columns:
            (own,) = sheet.find(self.columns, "which --id names")
            return _plain(pd.Index(sheet.frame[own], name=self.columns[0]))
        index = sheet.frame.index
        if list(index.names) != self._names:
            raise ValueError(
                f"{sheet.path} has the index {list(index.names)}, but {self._path} has "
                f"{self._names}. Name the column that labels the rows with --id."
            )
        return _by_level(index, lambda _, level: _plain(level))

    def survey(self, sheet: Sheet) -> pd.Index:
        index = self.read(sheet)
        counts = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (sheet.start, 1)
        self._are_numbered = self._are_numbered and counts and index.name is None
        for k, dtypes in enumerate(self._dtypes):
            dtypes.add(index.get_level_values(k).dtype)
        # Integers only where they print as the very same text.
        self._are_integers = self._are_integers and index.str.fullmatch("0|[1-9][0-9]{0,17}").all()
        return index

    def cast(self, index: pd.Index, position: int) -> pd.Index:
        """`position` is that of the block's first row in the whole table."""
        if self._are_numbered:
            return pd.RangeIndex(position, position + len(index))
        if self._are_integers:
            return index.astype("int64[pyarrow]").astype(np.int64)
        if all(len(dtypes) == 1 for dtypes in self._dtypes):
            return index
        return _by_level(index, lambda k, level: level.astype(_exact_dtype(self._dtypes[k])))


def _by_level(index: pd.Index, change: Callable[[int, pd.Index], pd.Index]) -> pd.Index:
    levels = [change(k, index.get_level_values(k)) for k in range(index.nlevels)]
    return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]


def _plain(labels: pd.Index) -> pd.Index:
    """IDs that are stored as categories would bring the list of all of them to each part."""
    if not isinstance(labels, pd.CategoricalIndex):
        return labels
    if labels.hasnans:
        return labels.astype(object)
    is_long = len(labels.categories) > _MOST_ID_CATEGORIES
    return labels.astype(labels.categories.dtype) if is_long else labels


@dataclass(frozen=True)
class Rows:
    """The rows to explain, which can be read any number of times."""

    n_rows: int
    dtypes: Mapping[str, Any]
    frames: Callable[[], Iterator[pd.DataFrame]]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Rows:
        return cls(len(frame), dict(frame.dtypes), [frame].__iter__)

    def __len__(self) -> int:
        return self.n_rows

    def whole(self) -> pd.DataFrame:
        return pd.concat(self.frames())

    def take(self, positions: Ints) -> Rows:
        """The rows at these ascending positions."""

        def frames() -> Iterator[pd.DataFrame]:
            start = 0
            for frame in self.frames():
                first, last = positions.searchsorted([start, start + len(frame)])
                yield frame.iloc[positions[first:last] - start]
                start += len(frame)

        return Rows(len(positions), self.dtypes, frames)


def survey_labels(source: Source, id_name: str | None) -> pd.Index:
    """The labels of all rows of a table in memory."""
    labels = RowLabels(source, id_name)
    blocks = list(map(labels.survey, source.blocks()))
    first, *others = map(labels.cast, blocks, accumulate(map(len, blocks), initial=0))
    return first.append(others) if others else first


def survey_rows(
    source: Source,
    id_name: str | None,
    columns: Mapping[str, tuple[str, Need]],
    background: Mapping[str, Any] | None,
    warn: Callable[[str], None],
) -> Rows:
    """`columns` gives each player's column and need, and `background` its type there, if any."""
    labels = RowLabels(source, id_name)
    wanted: Sequence[str] = [column for column, _ in columns.values()]
    readers = [make_reader(source, need) for _, need in columns.values()]

    def blocks(how: str) -> Iterator[tuple[pd.Index, list[Any]]]:
        for sheet in source.blocks([*wanted, *labels.columns]):
            pairs = zip(readers, sheet.find(wanted, _NEEDED), strict=True)
            own = [getattr(reader, how)(sheet, name) for reader, name in pairs]
            yield getattr(labels, how)(sheet), own

    def frames() -> Iterator[pd.DataFrame]:
        position = 0
        for index, own in kept or blocks("read"):
            series = (reader.cast(block) for reader, block in zip(readers, own, strict=True))
            frame = pd.concat(series, axis=1, keys=list(columns))
            yield frame.set_axis(labels.cast(index, position))
            position += len(frame)

    kept = None if source.held is None else list(blocks("survey"))
    n_rows = sum(len(index) for index, _ in kept or blocks("survey"))
    for reader, (name, (_, need)) in zip(readers, columns.items(), strict=True):
        reader.settle(warn)
        if background is None or need.kind != "number":
            continue
        if (reader.dtype.kind == "b") != (background[name].kind == "b"):
            reader.dtype = np.dtype(float)
    dtypes = {name: reader.dtype for name, reader in zip(columns, readers, strict=True)}
    return Rows(n_rows, dtypes, frames)
