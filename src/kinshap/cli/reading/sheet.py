"""A table as its file holds it, before its columns have types."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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


class Cell(NamedTuple):
    """One cell, as the start of a message about it."""

    path: Path
    unit: str
    number: int
    name: str
    value: Any

    def __str__(self) -> str:
        shown = self.value[:80] if isinstance(self.value, str) else self.value
        return f"{self.path}, {self.unit} {self.number}: the column {self.name!r} holds {shown!r}"


@dataclass(eq=False)
class Ledger:
    """What the blocks of one file tell each other about its numbers, by column."""

    blocks: Callable[[], Iterator[Sheet]] | None = None
    """Reads the file again, for a block that can't settle a doubt alone."""
    marks: dict[str, str] = field(default_factory=dict)
    evidence: dict[str, Counter[str]] = field(default_factory=dict)
    sums: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(eq=False)
class Sheet:
    """A block of a file's rows."""

    path: Path
    frame: pd.DataFrame
    """Text for text files and workbooks. Parquet keeps its types."""
    options: Reading
    index_columns: tuple[str, ...] = ()
    """Columns that only label the rows."""
    lines: np.ndarray | None = None
    """Each row's line in the file, or None for Parquet."""
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    start: int = 0
    """How many of the file's rows come before it."""
    is_last: bool = True
    ledger: Ledger = field(default_factory=Ledger)

    def __post_init__(self) -> None:
        self.names: list[str] = list(self.frame.columns)
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(
                f"{self.path} has duplicate columns named {listed(repeated)}. Rename or drop the "
                "copies. If the column names are on another line, pass --header-line."
            )

    def find(self, names: Sequence[str], purpose: str) -> list[str]:
        """The sheet's own spelling of each name."""
        found = [match_name(name, self.names) for name in names]
        # Where a model reads both "x" and "X", one column can't stand for the two.
        counts = Counter(found)
        pairs = zip(names, found, strict=True)
        if missing := [n for n, own in pairs if own is None or (counts[own] > 1 and own != n)]:
            raise ValueError(
                f"{self.path} lacks the column{'s' * (len(missing) > 1)} {listed(missing)}, "
                f"{purpose}. It has {listed(self.names, 20)}."
            )
        return [own for own in found if own is not None]

    def cells(self, name: str, rows: np.ndarray) -> list[Cell]:
        unit, numbers = "row", self.start + rows + 1
        if self.lines is not None:
            unit, numbers = "line", self.lines[rows]
        pairs = zip(numbers.tolist(), self.frame[name].iloc[rows].tolist(), strict=True)
        return [Cell(self.path, unit, number, name, value) for number, value in pairs]

    def holds(self, name: str, row: int) -> Cell:
        return self.cells(name, np.array([row]))[0]
