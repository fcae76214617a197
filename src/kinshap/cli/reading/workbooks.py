"""The lines of an Excel worksheet."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from kinshap.cli.reading.grid import Line
from kinshap.cli.run import first_line
from kinshap.tables.schema import listed

_ZIP = b"PK\x03\x04"
MAGICS = (_ZIP, b"\xd0\xcf\x11\xe0")
_UNCOMPUTED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(/>|>[^<]*</f>)(<v ?/>|<v></v>)?</c>'
)


def worksheet(path: Path, data: bytes, wanted: str | None) -> tuple[str, list[Line]]:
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
    return sheets[0].name, [(k, list(map(_cell_text, cells))) for k, cells in enumerate(grid, 1)]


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
