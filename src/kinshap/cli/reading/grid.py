"""Finding the table among the lines of a text file or a worksheet."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from kinshap.cli.options import Reading
from kinshap.cli.reading.sheet import Sheet, tidy
from kinshap.tables.containers import MAX_COLUMNS

Line = tuple[int, list[str]]
"""A line's number and its cells."""

_HEAD_LINES = 200
_BLOCK_CELLS = 2**18
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum(me)?|gesamt):?", re.IGNORECASE)
_MEAN = re.compile(r"(average|mean|mittelwert):?", re.IGNORECASE)
_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_POINT_AT_HEADER = "If the column names are on another line, pass --header-line."


def read_grid(
    path: Path, lines: Iterator[Line], options: Reading, separator: str | None = None
) -> Sheet:
    """The cells below the header, as text. Empty lines and nameless empty columns are dropped."""
    first = options.header_line or 1
    filled = (line for line in lines if line[0] >= first and any(map(str.strip, line[1])))
    head = list(islice(filled, _HEAD_LINES))
    if not head:
        raise ValueError(f"{path} is empty from line {first} on. Export the table again.")
    at = 0 if options.header_line else _find_header(path, head)
    number, names = head[at][0], [tidy(name) for name in head[at][1]]
    while not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"{path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    numbers, frame = _read_body(path, chain(head[at + 1 :], filled), number, len(names))
    frame = frame[[k for k, name in enumerate(names) if name or frame[k].str.strip().ne("").any()]]
    if nameless := [k for k in frame.columns[1:] if not names[k]]:
        raise ValueError(
            f"{path}, line {number}: column {nameless[0] + 1} has values but no name. Name it. "
            + _POINT_AT_HEADER
        )
    frame.columns = [names[k] or "Unnamed: 0" for k in frame.columns]
    index_columns = tuple(name for name in frame.columns if _INDEX.fullmatch(name))
    skipped = f"{path}: the lines above the column names on line {number} were skipped."
    sheet = Sheet(path, frame, options, index_columns, numbers, separator, [skipped] if at else [])
    _refuse_footer(sheet, numbers)
    return sheet


def _find_header(path: Path, head: list[Line]) -> int:
    """The first line that fills most of the columns in use: a title fills one or two."""
    used = [{k for k, cell in enumerate(cells) if cell.strip()} for _, cells in head]
    width = len(set().union(*used))
    at = next((k for k, own in enumerate(used) if 2 * len(own) > width), 0)
    if len(used[0]) == width - 1 and min(used[0]) > 0:
        at = 0
    number, cells = head[at]
    names = [cell.strip() for cell in cells if cell.strip()]
    numerals = [name for name in names if _NUMBER.fullmatch(name)]
    if 2 * len(numerals) > len(names) and numerals != list(map(str, range(len(numerals)))):
        raise ValueError(
            f"{path}, line {number}: {numerals[0]!r} is a value, not a column name. Add a line of "
            f"names, or pass --header-line {number} if these are the names."
        )
    return at


def _read_body(
    path: Path, lines: Iterator[Line], header: int, width: int
) -> tuple[np.ndarray, pd.DataFrame]:
    numbers: list[int] = []
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    while True:
        # One flat list a block: a list kept for each line sets off Python's garbage collector.
        flat: list[str] = []
        for number, cells in islice(lines, _BLOCK_CELLS // width):
            if len(cells) != width:
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    raise ValueError(
                        f"{path}, line {number}: there are {len(cells)} fields, but line {header} "
                        f"names {width}. Mend or remove the line, or pass --separator. "
                        + _POINT_AT_HEADER
                    )
                del cells[width:]
            numbers.append(number)
            flat += cells
        if not flat:
            break
        block = pa.array(flat, pa.large_string())
        for k, parts in enumerate(columns):
            parts.append(block.take(np.arange(k, len(flat), width)))
    texts = (pa.chunked_array(parts, pa.large_string()) for parts in columns)
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowStringArray, texts))))
    return np.array(numbers), frame


def _ends_in_means(frame: pd.DataFrame) -> bool:
    """The word "average" is a rating too, so the numbers beside it decide."""
    values = frame.apply(lambda cells: pd.to_numeric(cells.str.replace(",", "."), errors="coerce"))
    values = values.astype(float).dropna(axis=1, subset=values.index[-1:])
    return not values.empty and np.allclose(values.iloc[-1], values[:-1].mean(), 1e-3, 5e-3)


def _refuse_footer(sheet: Sheet, numbers: np.ndarray) -> None:
    """A sum or a remark below the table would pass for one more case."""
    if len(numbers) < 2:
        return
    cells = [cell.strip() for cell in sheet.frame.iloc[-1]]
    filled = [cell for cell in cells if cell]
    is_remark = len(filled) == 1 < len(cells) and numbers[-1] > numbers[-2] + 1
    totals = [
        cell
        for k, cell in enumerate(cells)
        if (_TOTAL.fullmatch(cell) or (_MEAN.fullmatch(cell) and _ends_in_means(sheet.frame)))
        and sheet.frame.iloc[:, k].eq(cell).sum() <= 1
    ]
    if is_remark or totals:
        raise ValueError(
            f"{sheet.place(len(numbers) - 1)}: {(totals or filled)[0]!r} marks a total or a remark "
            "below the table, not a row of it. Remove the line."
        )
