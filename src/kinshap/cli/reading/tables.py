"""The rows and the background, read column by column to the same types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kinshap.cli.options import Reading
from kinshap.cli.reading.columns import NUMBER, Need, infer_need, read_column
from kinshap.cli.reading.numbers import read_numbers
from kinshap.cli.reading.sheet import Sheet, folded, match_name


class Tables:
    """Columns go by the background's spelling, until `add` gives them the model's."""

    def __init__(
        self, rows: Sheet, background: Sheet, reading: Reading, warn: Callable[[str], None]
    ) -> None:
        self.rows, self.background, self._warn = rows, background, warn
        self.needs: dict[str, Need] = {}
        self.dismissed: list[str] = []
        """Columns whose absence from the model has been told already."""
        self._columns: dict[str, tuple[pd.Series, pd.Series]] = {}
        self._declared = dict.fromkeys(self.spelled(reading.numeric, "--numeric"), NUMBER)
        self._declared |= dict.fromkeys(
            self.spelled(reading.categorical, "--categorical"), Need("label")
        )

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def spelled(self, names: Sequence[str] | None, flag: str) -> list[str]:
        """The columns that an option names, in either table."""
        return [
            match_name(name, self.background.names)
            or self.rows.find([name], f"which {flag} names")[0]
            for name in names or ()
        ]

    def is_declared(self, name: str) -> bool:
        return name in self._declared

    def is_labelled(self, name: str) -> bool:
        """Whether the user or the file's own types say that the column holds categories."""
        stored = isinstance(self.background.frame[name].dtype, pd.CategoricalDtype)
        return stored or self._declared.get(name, NUMBER).kind == "label"

    def cells(self, name: str) -> pd.Series:
        """A column of both tables, as the files hold it."""
        own = self.background.frame[name]
        if self.rows is self.background or isinstance(own.dtype, pd.CategoricalDtype):
            return own
        return pd.concat([own, self.rows.frame[self._in_rows(name)]], ignore_index=True)

    def need(self, name: str, *, keep_stored: bool = False) -> Need:
        """The type that the user declares, or else that the background suggests.

        With `keep_stored`, Parquet's text stays text: a model was probably trained on it.
        """
        if name in self._declared:
            return self._declared[name]
        need, cells = infer_need(self.background, name), self.background.frame[name]
        if keep_stored and self.background.lines is None and need.guessed:
            return Need("label")
        if keep_stored and isinstance(cells.dtype, pd.CategoricalDtype):
            return Need("label", tuple(cells.cat.categories.tolist()), as_category=True)
        return need

    def read(self, sheet: Sheet, name: str, need: Need) -> pd.Series:
        return read_column(sheet, name, need, self._warn)

    def add(self, name: str, column: str, need: Need) -> None:
        """Read the background's `column` from both tables, as the player `name`."""
        ours = theirs = self.read(self.background, column, need)
        if self.rows is not self.background:
            rows_need = need
            if need.kind == "label" and need.labels is None and need.guessed:
                rows_need = replace(need, labels=tuple(ours.dropna().unique()))
            theirs = self.read(self.rows, self._in_rows(column), rows_need)
        if need.kind == "number" and (ours.dtype == bool) != (theirs.dtype == bool):
            ours, theirs = ours.astype(float), theirs.astype(float)
        self.needs[name], self._columns[name] = need, (theirs, ours)

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The rows and the background."""
        rows, background = zip(*self._columns.values(), strict=True)
        return pd.concat(rows, axis=1, keys=self.names), pd.concat(
            background, axis=1, keys=self.names
        )

    def unread(self, *roles: str | None) -> list[str]:
        """The columns of either table that play no part."""
        used = {folded(name) for name in (*self.names, *self.dismissed, *roles) if name}
        names = {folded(name): name for name in (*self.rows.names, *self.background.names)}
        return [name for key, name in names.items() if key not in used]

    def row_labels(self, id_name: str | None) -> pd.Index:
        if id_name is None:
            return self.rows.frame.index
        (name,) = self.rows.find([id_name], "which --id names")
        labels = pd.Index(self.rows.frame[name], name=name)
        # Integers only where they print as the very same text.
        if self.rows.lines is not None and labels.str.fullmatch("0|[1-9][0-9]{0,17}").all():
            return labels.astype(np.int64)
        return labels

    def weights(self, weights_name: str | None) -> pd.Series | None:
        if weights_name is None:
            return None
        (name,) = self.background.find([weights_name], "which --weights names")
        weights = read_numbers(self.background, name).astype(float)
        if not (valid := weights >= 0).all():
            raise ValueError(
                f"{self.background.holds(name, int(valid.argmin()))}, which is no weight. Write 0 "
                "or more: 0 leaves the row out."
            )
        return weights

    def _in_rows(self, name: str) -> str:
        return self.rows.find([name], "which the explanation needs")[0]
