"""The rows and the background, read column by column to the same types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import pandas as pd

from kinshap.cli.options import Reading
from kinshap.cli.reading.columns import NUMBER, Need, infer_need
from kinshap.cli.reading.files import Source
from kinshap.cli.reading.numbers import read_numbers
from kinshap.cli.reading.rows import Rows, read_column, survey_labels, survey_rows
from kinshap.cli.reading.sheet import folded, match_name

_DISTINCT_CELLS, _FEWEST_DISTINCT = 2**21, 1024


class Tables:
    """Columns go by the background's spelling, until `add` gives them the model's.

    The background is held in memory, and the rows need not be.
    """

    def __init__(
        self, rows: Source, background: Source, reading: Reading, warn: Callable[[str], None]
    ) -> None:
        self.rows, self.background, self._warn = rows, background, warn
        self.needs: dict[str, Need] = {}
        self.dismissed: list[str] = []
        """Columns whose absence from the model has been told already."""
        self._columns: dict[str, pd.Series] = {}
        self._of_rows: dict[str, tuple[str, Need]] = {}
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
        stored = isinstance(self.background.column(name).frame[name].dtype, pd.CategoricalDtype)
        return stored or self._declared.get(name, NUMBER).kind == "label"

    def cells(self, name: str) -> pd.Series:
        """The values of a column in both tables, as the files hold them."""
        own = self.background.column(name).frame[name]
        if self.rows is self.background or isinstance(own.dtype, pd.CategoricalDtype):
            return own
        return pd.concat([own, self._distinct_in_rows[self._in_rows(name)]], ignore_index=True)

    @cached_property
    def _distinct_in_rows(self) -> dict[str, pd.Series]:
        """From one pass over the rows. Columns of measurements keep only their first values."""
        most = max(_FEWEST_DISTINCT, _DISTINCT_CELLS // len(self.rows.names))
        found = {name: cells[:0] for name, cells in self.rows.first.frame.items()}
        for sheet in self.rows.blocks():
            for name, before in found.items():
                if len(before) < most and (own := match_name(name, sheet.names)):
                    both = pd.concat([before, sheet.frame[own]], ignore_index=True)
                    # Lists and the like are no labels, and are refused if they take part.
                    with suppress(TypeError):
                        found[name] = both.drop_duplicates()
        return found

    def need(self, name: str, *, keep_stored: bool = False) -> Need:
        """The type that the user declares, or else that the background suggests.

        With `keep_stored`, Parquet's text stays text: a model was probably trained on it.
        """
        if name in self._declared:
            return self._declared[name]
        column = self.background.column(name)
        need, cells = infer_need(column, name), column.frame[name]
        if keep_stored and not self.background.is_text and need.guessed:
            return Need("label")
        if keep_stored and isinstance(cells.dtype, pd.CategoricalDtype):
            return Need("label", tuple(cells.cat.categories.tolist()), as_category=True)
        return need

    def read(self, source: Source, name: str, need: Need) -> pd.Series:
        return read_column(source, name, need, self._warn)

    def add(self, name: str, column: str, need: Need) -> None:
        """Make the background's `column` the player `name`, in both tables."""
        self._columns[name] = ours = self.read(self.background, column, need)
        self.needs[name] = need
        if need.kind == "label" and need.labels is None and need.guessed:
            need = replace(need, labels=tuple(ours.dropna().unique()))
        self._of_rows[name] = self._in_rows(column), need

    def population(self) -> pd.DataFrame:
        """The background's players."""
        return pd.concat(self._columns.values(), axis=1, keys=self.names)

    def settle(self, id_name: str | None = None) -> tuple[Rows, pd.DataFrame]:
        """Check all rows, once every player is added. Gives them, and the background."""
        background = self.population()
        if self.rows is self.background:
            return Rows.of(background.set_axis(survey_labels(self.rows, id_name))), background
        rows = survey_rows(self.rows, id_name, self._of_rows, dict(background.dtypes), self._warn)
        for name, need in self.needs.items():
            if (
                need.kind == "number"
                and background[name].dtype.kind == "b" != rows.dtypes[name].kind
            ):
                background[name] = background[name].astype(float)
        return rows, background

    def unread(self, *roles: str | None) -> list[str]:
        """The columns of either table that play no part."""
        used = {folded(name) for name in (*self.names, *self.dismissed, *roles) if name}
        names = {folded(name): name for name in (*self.rows.names, *self.background.names)}
        return [name for key, name in names.items() if key not in used]

    def weights(self, weights_name: str | None) -> pd.Series | None:
        if weights_name is None:
            return None
        blocks = []
        for sheet in self.background.blocks():
            (name,) = sheet.find([weights_name], "which --weights names")
            blocks.append(read_numbers(sheet, name).astype(float))
            if not (valid := blocks[-1] >= 0).all():
                raise ValueError(
                    f"{sheet.holds(name, int(valid.argmin()))}, which is no weight. Write 0 or "
                    "more: 0 leaves the row out."
                )
        return pd.concat(blocks, ignore_index=True)

    def _in_rows(self, name: str) -> str:
        return self.rows.find([name], "which the explanation needs")[0]
