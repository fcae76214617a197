"""A block of a file's rows, before its columns have types."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Ints
from kinshap.cli.options import Reading
from kinshap.tables.containers import MAX_COLUMNS
from kinshap.tables.schema import listed

_BLOCK_CELLS = 2**21
_BLOCK_ROWS = (1024, 2**16)


def block_rows(width: int) -> int:
    """How many rows are read at a time. It changes nothing but the memory and the speed."""
    return int(np.clip(_BLOCK_CELLS // width, *_BLOCK_ROWS))


def check_width(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Export it with only "
            "the columns that take part."
        )


def tidy(text: str) -> str:
    """Text without the differences that nobody can see."""
    return unicodedata.normalize("NFC", text).strip()


def folded(name: str) -> str:
    """What the spellings of one column name share."""
    return tidy(name).casefold().replace(" ", "_")


def match_name(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that is `name`, exactly or else but for letter case."""
    if name in names:
        return name
    close = [other for other in names if folded(other) == folded(name)]
    return close[0] if len(close) == 1 else None


@dataclass(eq=False)
class Origin:
    """What the blocks of one file share."""

    path: Path
    options: Reading
    note: Callable[[str], None]
    blocks: Callable[[], Iterable[Block]] = list
    """Reads the file again, for a doubt that one block can't settle."""
    is_text: bool = False
    """Whether all cells are text, as in a CSV file or a workbook, and not of stored types."""
    separator: str | None = None
    learned: dict[Any, Any] = field(default_factory=dict)
    """What earlier blocks have shown, such as a column's decimal mark."""


class Cell(NamedTuple):
    """One cell, as the start of a message about it."""

    origin: Origin
    number: int
    name: str
    value: Any

    def __str__(self) -> str:
        shown = self.value[:80] if isinstance(self.value, str) else self.value
        place = f"{self.origin.path}, {'line' if self.origin.is_text else 'row'} {self.number}"
        return f"{place}: the column {self.name!r} holds {shown!r}"


@dataclass(eq=False)
class Block:
    origin: Origin
    frame: pd.DataFrame
    numbers: Ints
    """Each row's line in a text file, or else its number from 1."""
    index_columns: tuple[str, ...] = ()
    """Columns that only label the rows."""
    start: int = 0
    """How many of the file's rows come before it."""
    is_last: bool = True

    def __post_init__(self) -> None:
        self.names: list[str] = list(self.frame.columns)
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(
                f"{self.origin.path} has duplicate columns named {listed(repeated)}. Rename or "
                "drop the copies. If the column names are on another line, pass --header-line."
            )

    def find(self, names: Sequence[str], purpose: str = "which the explanation needs") -> list[str]:
        """The file's own spelling of each name."""
        found = [match_name(name, self.names) for name in names]
        # Where a model reads both "x" and "X", one column can't stand for the two.
        counts = Counter(found)
        pairs = zip(names, found, strict=True)
        if missing := [n for n, own in pairs if own is None or (counts[own] > 1 and own != n)]:
            raise ValueError(
                f"{self.origin.path} lacks the column{'s' * (len(missing) > 1)} {listed(missing)}, "
                f"{purpose}. It has {listed(self.names, 20)}."
            )
        return [own for own in found if own is not None]

    def take(self, rows: Ints, names: Sequence[str]) -> Block:
        frame = self.frame[self.find(names)].iloc[rows]
        return replace(self, frame=frame, numbers=self.numbers[rows], is_last=False)

    def cells(self, name: str, rows: Ints) -> list[Cell]:
        pairs = zip(self.numbers[rows].tolist(), self.frame[name].iloc[rows].tolist(), strict=True)
        return [Cell(self.origin, number, name, value) for number, value in pairs]

    def first_cell(self, name: str, where: Any) -> Cell:
        """The first cell of a column at which `where` is true."""
        return self.cells(name, np.flatnonzero(where)[:1])[0]
