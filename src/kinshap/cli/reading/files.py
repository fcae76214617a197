"""Opening a table file of any kind."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kinshap.cli.options import Reading
from kinshap.cli.reading.grid import Line, read_grid
from kinshap.cli.reading.sheet import Sheet, tidy
from kinshap.cli.run import first_line
from kinshap.tables.schema import listed

_ZIP = b"PK\x03\x04"
_WORKBOOKS = (_ZIP, b"\xd0\xcf\x11\xe0")
_UNCOMPUTED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(/>|>[^<]*</f>)(<v ?/>|<v></v>)?</c>'
)
_SNIFFED_LINES, _MOST_TITLES = 100, 10
_SNIFF = """
    select Delimiter, len(Columns) from sniff_csv(?, all_varchar = true, header = true,
        quote = '"', escape = '"', comment = '', strict_mode = false, ignore_errors = true)
"""


def read_sheet(path: Path, options: Reading, *, is_background: bool = False) -> Sheet:
    """A file's kind is told by its content, whatever its extension."""
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal is {options.decimal!r}. Choose '.' or ','.")
    data = path.read_bytes()
    if data.startswith(b"PAR1"):
        sheet = _read_parquet(path, data, options)
    elif data.startswith(_WORKBOOKS):
        worksheet, lines = _worksheet(path, data, options.sheet)
        sheet = read_grid(path, lines, options)
        if options.sheet not in (None, worksheet):
            sheet.notes.append(f"{path} has no sheet {options.sheet!r}, so {worksheet!r} was read.")
    else:
        # One encoding for both tables would garble the accents of the other without an error.
        if is_background:
            text = _decode(path, data, options.background_encoding, "--background-encoding")
        else:
            text = _decode(path, data, options.encoding, "--encoding")
        separator = _separator(text, options)
        sheet = read_grid(path, _text_lines(path, text, separator), options, separator)
    if sheet.frame.empty:
        raise ValueError(f"{path} has column names but no rows. Export the table again.")
    return sheet


def _read_parquet(path: Path, data: bytes, options: Reading) -> Sheet:
    try:
        table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
        frame = table.to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Copy it again."
        ) from error
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = pd.concat([frame.index.to_frame()[levels], frame], axis=1)
    frame.columns = [tidy(str(name)) for name in frame.columns]
    return Sheet(path, frame, options, index_columns=tuple(tidy(str(name)) for name in levels))


def _decode(path: Path, data: bytes, encoding: str, flag: str) -> str:
    import webencodings

    try:
        return str(webencodings.decode(data, encoding.replace("latin-", "latin"), "strict")[0])
    except LookupError:
        raise ValueError(
            f"{flag} {encoding} is unknown. Use a name such as windows-1252, shift_jis or gbk."
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}: this is not {error.encoding.upper()} text. If Excel saved it as "
            f"plain CSV on Western Windows, add {flag} windows-1252. Otherwise name its own "
            "encoding, or save it again as 'CSV UTF-8'."
        ) from None


def _separator(text: str, options: Reading) -> str:
    if (given := options.separator) is not None:
        mark = "\t" if given in ("tab", r"\t") else given
        if len(mark) != 1 or mark in '"\r\n ':
            raise ValueError(f"--separator is {given!r}. Give one mark, such as ';', or tab.")
        return mark
    import duckdb

    first = (options.header_line or 1) - 1
    lines = islice(io.StringIO(text[: 2**21], newline=None), first, first + _SNIFFED_LINES)
    filled = [line for line in lines if line.strip()]
    with TemporaryDirectory() as folder:
        head = Path(folder) / "head.csv"
        # The sniffer takes its first line for the header, and a title makes that one column.
        for titles in range(min(len(filled), _MOST_TITLES)):
            head.write_bytes("".join(filled[titles:]).encode())
            with suppress(duckdb.InvalidInputException):
                mark, width = duckdb.execute(_SNIFF, [str(head)]).fetchall()[0]
                if width > 1:
                    return str(mark)
    return ","


def _text_lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"{path}, line {line}: there is a NUL character, so this is no plain table. Pass CSV, "
            "TSV, Parquet or Excel. If it is UTF-16 without a byte-order mark, name its encoding "
            "as utf-16le with --encoding or --background-encoding."
        )
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {number}: {error}. Close the quotes there, or name the mark between "
            "fields with --separator."
        ) from None


def _worksheet(path: Path, data: bytes, wanted: str | None) -> tuple[str, Iterator[Line]]:
    """The name and lines of the wanted sheet, or else of the only one that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        shown = [m.name for m in book.sheets_metadata if m.visible == SheetVisibleEnum.Visible]
        names = [wanted] if wanted in book.sheet_names else shown
        named = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheets = [sheet for sheet in named if sheet.height]
    except CalamineError as error:
        raise ValueError(
            f"{path} is no workbook, or is damaged or has a password ({first_line(error)}). Save "
            "it again as .xlsx."
        ) from error
    # A sheet of one column is a note, where another holds a table.
    sheets = [sheet for sheet in sheets if sheet.width > 1] or sheets
    if len(sheets) > 1:
        raise ValueError(
            f"{path} has the sheets {listed([sheet.name for sheet in sheets])}. Choose one with "
            "--sheet."
        )
    if not sheets:
        raise ValueError(f"{path} is empty. Export the table again.")
    if data.startswith(_ZIP):
        _refuse_uncomputed(path, data)
    grid: Any = sheets[0].to_python(skip_empty_area=False, preserve_errors=True)
    return sheets[0].name, enumerate((list(map(_cell_text, cells)) for cells in grid), 1)


def _refuse_uncomputed(path: Path, data: bytes) -> None:
    """Scripts write formulas without their results, which the reader gives as empty cells."""
    with ZipFile(io.BytesIO(data)) as book:
        for name in book.namelist():
            if name.startswith("xl/worksheets/") and (cell := _UNCOMPUTED.search(book.read(name))):
                raise ValueError(
                    f"{path}, cell {cell[1].decode()}: the formula has no result yet. Open the "
                    "workbook in Excel and save it again."
                )


def _cell_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))
    if cell.is_integer():
        return str(int(cell))
    # A fourth decimal keeps 1.234 from looking like a thousand.
    text = repr(cell)
    return f"{text}0" if text[-4:-3] == "." else text
