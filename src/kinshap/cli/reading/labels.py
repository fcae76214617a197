"""A column of categories, spelled as the model knows them."""

from __future__ import annotations

import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from kinshap.cli.reading.columns import Need
from kinshap.cli.reading.numbers import GAPS, read_numbers, stores_numbers
from kinshap.cli.reading.sheet import Cell, Sheet, tidy
from kinshap.tables.schema import listed

Coded = tuple[np.ndarray, list[Any]]
"""Each row's position in a list of labels. -1 is a gap, and so is the label NaN."""

_MOST_NEW_TEXTS = 10_000


class LabelReader:
    """The checks and the type rest on the labels of all blocks."""

    def __init__(self, need: Need) -> None:
        self._need, self._n_rows = need, 0
        self._first: dict[Any, Cell] = {}
        self._counts: Counter[Any] = Counter()
        self.dtype: Any = object
        self._known = set(need.labels or ())
        self._alike = {_likeness(label) for label in self._known if isinstance(label, str)}
        self._new_texts: list[str] = []

    def read(self, sheet: Sheet, name: str) -> Coded:
        return _distinct_labels(sheet, name, self._need)

    def survey(self, sheet: Sheet, name: str) -> Coded:
        codes, found = self.read(sheet, name)
        gaps = pd.isna(np.array([*found, np.nan], dtype=object))[codes]
        if not self._need.takes_gaps and gaps.any():
            cell = sheet.holds(name, int(gaps.argmax()))
            raise ValueError(
                f"{cell.path}, {cell.unit} {cell.number}: the column {name!r} is empty, but this "
                "model takes no gaps among categories. Write the label that stood for them in "
                "training."
            )
        rows = np.flatnonzero(~gaps)
        present, firsts, counts = np.unique(codes[rows], return_index=True, return_counts=True)
        cells = sheet.cells(name, rows[firsts])
        for code, cell, count in zip(present.tolist(), cells, counts.tolist(), strict=True):
            label = self._counted_as(found[code])
            self._first.setdefault(label, cell)
            self._counts[label] += count
        self._n_rows += len(codes)
        return codes, found

    def _counted_as(self, label: Any) -> Any:
        """IDs and times are new in each row, so past a limit one new text stands for the rest."""
        need = self._need
        needs_all = need.as_category or (need.guessed and need.labels is None)
        if needs_all or not isinstance(label, str) or label in self._first or label in self._known:
            return label
        if self._alike and _likeness(label) in self._alike:
            return label
        if len(self._new_texts) < _MOST_NEW_TEXTS:
            self._new_texts.append(label)
        return self._new_texts[-1]

    def settle(self, warn: Callable[[str], None]) -> None:
        need, labels = self._need, list(self._first)
        if need.labels is not None and need.pools_rare:
            # Beside its twin, a label may be one of the rare ones. In its place, it is a slip.
            absent = [label for label in need.labels if label not in self._first]
            self._refuse_near_twins(absent, self._known)
            self._tell_pooled(need.labels, warn)
        elif need.labels is not None:
            self._refuse_near_twins(need.labels, self._known)
            self._check_known(need.labels, warn)
        elif need.guessed:
            self._refuse_near_twins(labels, set())
        gap = [np.nan] * (self._counts.total() < self._n_rows)
        if need.as_category:
            known = need.labels or ()
            others = sorted(set(labels).difference(known), key=str)
            self.dtype = pd.CategoricalDtype([*known, *others])
        elif stores_numbers(distinct := pd.Series([*labels, *gap], dtype=object)):
            self.dtype = distinct.infer_objects().dtype

    def cast(self, block: Coded) -> pd.Series:
        codes, found = block
        column = pd.Series(np.array([*found, np.nan], dtype=object)[codes], dtype=object)
        return column.astype(self.dtype)

    def _tell_pooled(self, known: Sequence[Any], warn: Callable[[str], None]) -> None:
        allowed = set(known)
        if pooled := [label for label in self._first if label not in allowed]:
            count = sum(self._counts[label] for label in pooled)
            warn(
                f"{self._first[pooled[0]]}, but the model tells apart only {listed(known)}. It "
                f"reads {count:,} of {self._n_rows:,} rows as one rare label."
            )

    def _check_known(self, known: Sequence[Any], warn: Callable[[str], None]) -> None:
        need, allowed = self._need, set(known)
        unseen = [label for label in self._first if label not in allowed]
        # Guessed labels are the background's, and only a model fitted here knows just those.
        if not unseen or (need.guessed and not need.as_category):
            return
        all_unseen = not need.guessed and 1 < len(unseen) == len(self._first)
        cause = f"{self._first[unseen[0]]}, which the model never saw. It knows {listed(known)}."
        if all_unseen or not need.takes_unseen:
            raise ValueError(f"{cause} Correct the value, or empty the cell to make it a gap.")
        count = sum(self._counts[label] for label in unseen)
        warn(f"{cause} Its own rule for new labels applies to {count:,} of {self._n_rows:,} rows.")

    def _refuse_near_twins(self, proper: Sequence[Any], settled: set[Any]) -> None:
        """`North` beside `north`, or `501` beside `00501`, is a slip and not a new category."""
        twin_of = {_likeness(label): label for label in reversed(proper) if isinstance(label, str)}
        for label, cell in self._first.items():
            if not isinstance(label, str) or label in settled:
                continue
            if (twin := twin_of.get(_likeness(label), label)) != label:
                keep = f", or pass --categorical {shlex.quote(cell.name)} to keep them apart"
                raise ValueError(
                    f"{cell}, which is nearly its label {twin!r}. Spell the two alike"
                    f"{'' if settled else keep}."
                )


def _likeness(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".").lstrip("0")


def label_text(value: Any) -> str:
    """One spelling for 3, 3.0 and " 3"."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole else tidy(str(value))


def _distinct_labels(sheet: Sheet, name: str, need: Need) -> Coded:
    """The labels are the model's own wherever they match."""
    known = need.labels or ()
    if known and all(isinstance(label, Number | np.bool_) for label in known):
        codes, numbers = pd.factorize(read_numbers(sheet, name))
        own = dict(zip(known, known, strict=True))
        whole = (int(n) if float(n).is_integer() else n for n in numbers.tolist())
        return codes, [own.get(number, number) for number in whole]
    try:
        codes, cells = pd.factorize(sheet.frame[name])
    except TypeError:
        raise ValueError(
            f"{sheet.holds(name, 0)}, which is neither a number nor a label. Spread it over plain "
            f"columns, or pass --ignore {shlex.quote(name)}."
        ) from None
    if sheet.lines is None and not (known or need.guessed or need.as_category):
        # Nothing says how the model spells its labels, so Parquet's text stays as it is.
        return codes, [cell if isinstance(cell, str) else label_text(cell) for cell in cells]
    # Labels that differ only in their spaces are told apart by the exact text.
    own = {label_text(label): label for label in known} | dict(zip(known, known, strict=True))
    # pandas writes the code 3 as 3.0 once its column has a gap.
    for text, label in list(own.items()):
        if isinstance(text, str) and (code := text.removesuffix(".0")).lstrip("-").isdigit():
            own.setdefault(code, label)
            own.setdefault(f"{code}.0", label)
    gaps = {*(GAPS if need.takes_gaps else [""]), *map(str.lower, sheet.options.missing or ())}
    found = []
    for cell in cells.tolist():
        text = label_text(cell)
        found.append(own.get(cell, own.get(text, np.nan if text.lower() in gaps else text)))
    return codes, found
