"""Finding the table among the lines of a text file or a worksheet."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from kinshap.cli.options import Reading
from kinshap.cli.reading.sheet import Sheet, block_rows, check_width, tidy

Line = tuple[int, list[str]]
"""A line's number and its cells."""

_HEAD_LINES = 200
_LIST_CELLS = 2**18
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum(me)?|gesamt):?", re.IGNORECASE)
_MEAN = re.compile(r"(average|mean|mittelwert):?", re.IGNORECASE)
_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_POINT_AT_HEADER = "If the column names are on another line, pass --header-line."


def read_grid(
    path: Path, lines: Callable[[], Iterator[Line]], options: Reading, separator: str | None = None
) -> Iterator[Sheet]:
    """Blocks of the cells below the header, as text. `lines` reads the file from its start."""

    def blocks() -> Iterator[Sheet]:
        return _blocks(path, lines(), options, separator)

    last_lines: list[int] = []
    for sheet in blocks():
        assert sheet.lines is not None
        last_lines = [*last_lines, *sheet.lines[-2:]][-2:]
        if sheet.is_last and len(last_lines) == 2:
            _refuse_footer(sheet, last_lines, blocks if sheet.start else [sheet].__iter__)
        yield sheet


def _blocks(
    path: Path, lines: Iterator[Line], options: Reading, separator: str | None
) -> Iterator[Sheet]:
    """Empty lines and nameless empty columns are dropped."""
    first = options.header_line or 1
    filled = (line for line in lines if line[0] >= first and any(map(str.strip, line[1])))
    head = list(islice(filled, _HEAD_LINES))
    if not head:
        raise ValueError(f"{path} is empty from line {first} on. Export the table again.")
    at = 0 if options.header_line else _find_header(path, head)
    number, names = head[at][0], [tidy(name) for name in head[at][1]]
    while not names[-1]:
        names.pop()
    check_width(path, len(names))
    skipped = f"{path}: the lines above the column names on line {number} were skipped."
    body = chain(head[at + 1 :], filled)
    start, kept, ahead = 0, None, list(islice(body, 1))
    while ahead:
        block = chain(ahead, islice(body, block_rows(len(names)) - 1))
        numbers, frame = _read_body(path, block, number, len(names))
        used = [k for k, name in enumerate(names) if name or frame[k].str.strip().ne("").any()]
        kept = kept or used
        if nameless := [k for k in used if not names[k] and k != kept[0]]:
            raise ValueError(
                f"{path}, line {number}: column {nameless[0] + 1} has values but no name. Name it. "
                + _POINT_AT_HEADER
            )
        frame = frame[kept].set_axis([names[k] or "Unnamed: 0" for k in kept], axis=1)
        frame.index = pd.RangeIndex(start, start + len(frame))
        index_columns = tuple(name for name in frame.columns if _INDEX.fullmatch(name))
        notes, ahead = [skipped] if at else [], list(islice(body, 1))
        yield Sheet(
            path, frame, options, index_columns, numbers, separator, notes, start, not ahead
        )
        start += len(frame)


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
        # One flat list for many lines: a list kept for each sets off Python's garbage collector.
        flat: list[str] = []
        for number, cells in islice(lines, _LIST_CELLS // width):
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


def _ends_in_means(blocks: Iterator[Sheet]) -> bool:
    """The word "average" is a rating too, so the numbers beside it decide."""
    sums, counts = 0.0, 0
    for sheet in blocks:
        values = sheet.frame.apply(
            lambda cells: pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        ).astype(float)
        above = values.iloc[:-1] if sheet.is_last else values
        sums, counts = above.sum() + sums, above.count() + counts
    last = values.iloc[-1].dropna()
    return not last.empty and np.allclose(last, pd.Series(sums / counts)[last.index], 1e-3, 5e-3)


def _refuse_footer(
    sheet: Sheet, last_lines: list[int], blocks: Callable[[], Iterator[Sheet]]
) -> None:
    """A sum or a remark below the table would pass for one more case."""

    def is_unique(k: int, cell: str) -> bool:
        counts = accumulate(block.frame.iloc[:, k].eq(cell).sum() for block in blocks())
        return all(count <= 1 for count in counts)

    cells = [cell.strip() for cell in sheet.frame.iloc[-1]]
    filled = [cell for cell in cells if cell]
    is_remark = len(filled) == 1 < len(cells) and last_lines[1] > last_lines[0] + 1
    totals = [
        cell
        for k, cell in enumerate(cells)
        if (_TOTAL.fullmatch(cell) or _MEAN.fullmatch(cell))
        and is_unique(k, cell)
        and (_TOTAL.fullmatch(cell) or _ends_in_means(blocks()))
    ]
    if is_remark or totals:
        raise ValueError(
            f"{sheet.path}, line {last_lines[1]}: {(totals or filled)[0]!r} marks a total or a "
            "remark below the table, not a row of it. Remove the line."
        )
