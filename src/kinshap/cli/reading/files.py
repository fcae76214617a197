"""A table in one file or in many, of any kind, read a block of rows at a time."""

from __future__ import annotations

import hashlib
import json
import shutil
import stat
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from kinshap.cli.options import Reading
from kinshap.cli.reading import parquet, workbooks
from kinshap.cli.reading.grid import Line, read_grid
from kinshap.cli.reading.listing import hive_columns, list_files, with_numbers
from kinshap.cli.reading.sheet import Ledger, Sheet, match_name, tidy
from kinshap.cli.reading.text import decoded, find_separator, text_lines


class TableFile:
    """Its kind is told by its content, whatever its extension."""

    def __init__(self, path: Path, options: Reading, is_background: bool) -> None:
        self.path, self._content, self._options = path, path, options
        # One encoding for both tables would garble the accents of the other without an error.
        self._encoding = (options.encoding, "--encoding")
        if is_background:
            self._encoding = (options.background_encoding, "--background-encoding")
        if not stat.S_ISREG(path.stat().st_mode):
            # A pipe can be read only once.
            folder = TemporaryDirectory()
            weakref.finalize(self, folder.cleanup)
            self._content = Path(folder.name) / "table"
            with path.open("rb") as pipe, self._content.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        self._state = self._current_state()
        with self._content.open("rb") as stream:
            start = stream.read(4)
        self.kind = "Excel" if start in workbooks.MAGICS else "text"
        if start == parquet.MAGIC:
            self.kind = "Parquet"
        self.constants: Mapping[str, Any] = {}
        """Columns that its folders' names give it."""
        self._ledger = Ledger(self.blocks)

    def stated_shape(self) -> tuple[int, int]:
        """The rows and columns, where the file tells them without being read."""
        with self._content.open("rb") as stream:
            return parquet.parquet_shape(self.path, stream) if self.kind == "Parquet" else (0, 0)

    def digest(self) -> str:
        with self._content.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        self._check_unchanged()
        return digest

    def blocks(self, wanted: Sequence[str] | None = None, whole: bool = False) -> Iterator[Sheet]:
        self._check_unchanged()
        for sheet in self._read(wanted, whole):
            self._check_unchanged()
            names = sheet.names
            added = {k: v for k, v in self.constants.items() if match_name(k, names) is None}
            frame = sheet.frame.assign(**added) if added else sheet.frame
            if sheet.lines is not None and added:
                frame[list(added)] = frame[list(added)].fillna("").astype("string[pyarrow]")
            if len(frame):
                yield replace(sheet, frame=frame, ledger=self._ledger)

    def _read(self, wanted: Sequence[str] | None, whole: bool) -> Iterator[Sheet]:
        path, options = self.path, self._options
        if self.kind == "Parquet":
            with self._content.open("rb") as stream:
                yield from parquet.parquet_blocks(path, stream, options, wanted, whole)
        elif self.kind == "Excel":
            name, lines = workbooks.worksheet(path, self._content.read_bytes(), options.sheet)
            for sheet in read_grid(path, lines.__iter__, options):
                if options.sheet not in (None, name):
                    sheet.notes.append(
                        f"{path} has no sheet {options.sheet!r}, so {name!r} was read."
                    )
                yield sheet
        else:
            yield from read_grid(path, self._lines, options, self._separator)

    @cached_property
    def _separator(self) -> str:
        return find_separator(self._text(), self._options)

    def _text(self) -> Iterator[str]:
        with self._content.open("rb") as stream:
            yield from decoded(self.path, stream, *self._encoding)

    def _lines(self) -> Iterator[Line]:
        return text_lines(self.path, self._text(), self._separator)

    def _current_state(self) -> tuple[int, int]:
        state = self._content.stat()
        return state.st_size, state.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._current_state() != self._state:
            raise ValueError(
                f"{self.path} changed while the command was running. Run it again once nothing "
                "writes to the file."
            )


class Source:
    """What ROWS or --background names. Its columns are those of its first file that has rows."""

    def __init__(self, path: Path, options: Reading, *, is_background: bool = False) -> None:
        if options.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is {options.decimal!r}. Choose '.' or ','.")
        self.path, paths = path, list_files(path)
        self._files = [TableFile(each, options, is_background) for each in paths]
        self.held: list[Sheet] | None = None
        """All blocks, if they are in memory."""
        first = self._files[0]
        if other := next((file for file in self._files if file.kind != first.kind), None):
            raise ValueError(
                f"{first.path} is {first.kind} and {other.path} is {other.kind}, but a table's "
                "files are of one kind. If one is damaged, copy it again. Otherwise choose the "
                "files with a glob in quotes, such as 'folder/*.parquet'."
            )
        if paths != [path]:
            folders = list(map(hive_columns, paths))
            typed = with_numbers(folders) if first.kind == "Parquet" else folders
            for file, columns in zip(self._files, typed, strict=True):
                file.constants = {tidy(name): value for name, value in columns.items()}

    def hold(self, check: Callable[[int, int], None] | None = None) -> Source:
        """Read it into memory. `check(rows, columns)` can refuse it as soon as its size shows."""
        check = check or (lambda *_: None)
        n_rows, widths = zip(*(file.stated_shape() for file in self._files), strict=True)
        check(sum(n_rows), max(widths))
        held, count = [], 0
        for file in self._files:
            for sheet in file.blocks(whole=True):
                held.append(sheet)
                count += len(sheet.frame)
                check(count, len(sheet.names))
        self.held = held
        return self

    def blocks(self, wanted: Sequence[str] | None = None) -> Iterator[Sheet]:
        """All rows, with the `wanted` columns at least."""
        if self.held is not None:
            yield from self.held
            return
        for file in self._files:
            yield from file.blocks(wanted)

    @cached_property
    def first(self) -> Sheet:
        if (sheet := next(self.blocks(), None)) is None:
            raise ValueError(f"{self.path} has column names but no rows. Export the table again.")
        if sheet.is_last and len(self._files) == 1:
            self.held = [sheet]
        return sheet

    @property
    def names(self) -> list[str]:
        return self.first.names

    @property
    def is_text(self) -> bool:
        """Whether its cells are text, and not of Parquet's types."""
        return self.first.lines is not None

    def find(self, names: Sequence[str], purpose: str) -> list[str]:
        return self.first.find(names, purpose)

    def column(self, name: str) -> Sheet:
        """One column of all blocks as the files hold it, to judge its type by."""
        purpose = f"which {self.first.path} has"
        cells = [block.frame[block.find([name], purpose)[0]] for block in self.blocks([name])]
        if len(cells) == 1:
            return self.first
        joined = pd.concat(cells, ignore_index=True)
        if all(isinstance(each.dtype, pd.CategoricalDtype) for each in cells):
            labels = pd.concat(each.cat.categories.to_series() for each in cells).unique()
            joined = joined.astype(object).astype(pd.CategoricalDtype(labels))
        return Sheet(self.path, joined.to_frame(name), self.first.options)

    def digest(self) -> str:
        """Of the content and the order of its files, and not of their names."""
        parts = [[file.digest(), file.constants] for file in self._files]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
