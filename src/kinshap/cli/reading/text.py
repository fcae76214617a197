"""The lines of a text file, as they are asked for."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from kinshap.cli.options import Reading
from kinshap.cli.reading.grid import Line

_CHUNK_BYTES = 2**21
_SNIFFED_LINES, _MOST_TITLES = 100, 10
_SNIFF = """
    select Delimiter, len(Columns) from sniff_csv(?, all_varchar = true, header = true,
        quote = '"', escape = '"', comment = '', strict_mode = false, ignore_errors = true)
"""


def decoded(path: Path, stream: BinaryIO, encoding: str, flag: str) -> Iterator[str]:
    """The file's text, in pieces of whole lines."""
    import webencodings

    if (known := webencodings.lookup(encoding.replace("latin-", "latin"))) is None:
        raise ValueError(
            f"{flag} {encoding} is unknown. Use a name such as windows-1252, shift_jis or gbk."
        )
    decoder = webencodings.IncrementalDecoder(known, "strict")
    line, rest = 1, ""
    for chunk in chain(iter(partial(stream.read, _CHUNK_BYTES), b""), [b""]):
        try:
            text = rest + decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise ValueError(
                f"{path}, line {line}: this is not {error.encoding.upper()} text. If Excel saved "
                f"it as plain CSV on Western Windows, add {flag} windows-1252. Otherwise name its "
                "own encoding, or save it again as 'CSV UTF-8'."
            ) from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise ValueError(
                f"{path}, line {line}: there is a NUL character, so this is no plain table. Pass "
                "CSV, TSV, Parquet or Excel. If it is UTF-16 without a byte-order mark, name its "
                "encoding as utf-16le with --encoding or --background-encoding."
            )
        # A last \r may be the first half of a line's end.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1 if chunk else len(text)
        line, rest = line + text.count("\n"), text[end:]
        yield text[:end]


def find_separator(pieces: Iterator[str], options: Reading) -> str:
    if (given := options.separator) is not None:
        mark = "\t" if given in ("tab", r"\t") else given
        if len(mark) != 1 or mark in '"\r\n ':
            raise ValueError(f"--separator is {given!r}. Give one mark, such as ';', or tab.")
        return mark
    import duckdb

    first = (options.header_line or 1) - 1
    lines = islice(_split(pieces, None), first, first + _SNIFFED_LINES)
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


def _split(pieces: Iterator[str], newline: str | None) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(piece, newline=newline) for piece in pieces)


def text_lines(path: Path, pieces: Iterator[str], separator: str) -> Iterator[Line]:
    source = _split(pieces, "")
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
