"""A table as its file holds it, before its columns have types."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from kinshap.cli.options import Reading
from kinshap.tables.schema import listed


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
class Sheet:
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

    def place(self, row: int) -> str:
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {where}"

    def holds(self, name: str, row: int) -> str:
        """The start of a message about one cell."""
        value = self.frame[name].iloc[[row]].tolist()[0]
        shown = value[:80] if isinstance(value, str) else value
        return f"{self.place(row)}: the column {name!r} holds {shown!r}"
