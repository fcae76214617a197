"""A column in the type that the model takes, or that its cells suggest.

A reader first surveys all blocks, which finds the type of the whole column and every fault. Then
it casts each block to that type.
"""

from __future__ import annotations

import math
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Number
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from kinshap.cli.reading.blocks import Block, Cell, tidy
from kinshap.cli.reading.values import (
    CURRENCY,
    DATE,
    DURATION,
    MISSING_WORDS,
    lowered,
    matches,
    read_numbers,
    read_times,
    stores_numbers,
)
from kinshap.tables.schema import listed

Warn = Callable[[Cell, str, str], None]
"""Takes the cell at fault, a warning that quotes no value, and more for the terminal alone."""
Coded = tuple[np.ndarray, list[Any]]
"""Each row's position in a list of labels. -1 is a missing value, and so is the label NaN."""

_NEARLY_A_NUMBER = (
    rf"['=\"(~]*[-+]?{CURRENCY}?[\pZ]?[-+]?[.,]?\p{{Nd}}[\p{{Nd}}.,'’\pZ]*(e[-+]?\d+)?"
    rf"([-+)\"%kmb]|{CURRENCY}|\pZ(\p{{Sc}}|[\pL%°/²]{{1,6}}))?|true|false"
)
"""Amounts with a unit are numbers, even those that we can't read, and not labels."""
_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)(\.0+)?")
_MOST_NEW_TEXTS = 10_000
_FEWEST_SUMMED = 10


def label_text(value: Any) -> str:
    """One spelling for 3, 3.0 and " 3"."""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole else tidy(str(value))


def as_written(value: Any) -> str:
    return value if isinstance(value, str) else label_text(value)


def as_integer_text(value: Any, ending: str = "") -> str:
    """A code as it reads after a turn through numbers: 02139 becomes 2139, or 2139.0."""
    found = _WHOLE_NUMBER.fullmatch(text := label_text(value))
    return f"{found[1]}{found[2]}{ending}" if found else text


@dataclass(frozen=True)
class ColumnType:
    """How a column has to reach the model."""

    kind: Literal["number", "label", "date", "duration"]
    labels: tuple[Any, ...] | None = None
    """The labels that the model was trained on, in its order, where its file holds them."""
    as_category: bool = False
    """Whether the model wants a pandas Categorical, and not plain objects."""
    takes_unseen: bool = True
    pools_rare: bool = False
    """Whether the model also knows labels that it doesn't list, and reads all of those as one."""
    guessed: bool = False
    """Whether only the cells suggest the kind, and neither the model nor the user."""
    in_background: frozenset[Any] | None = None
    """Where the model lists no labels, those that it has most likely seen."""
    spelling: Callable[[Any], str] = label_text
    """Of the cells that are not among `labels`."""
    missing_words: frozenset[str] | None = None
    """The texts that stand for a missing label, where they are not the usual ones."""
    missing: Any = np.nan
    """What the model gets for a missing label. Encoders tell None from NaN."""
    dtype: Any = None
    """Of dates or of a Categorical's labels, where it is known. `object` is for `datetime.date`."""


NUMBER = ColumnType("number")


def infer_type(cells: pd.Series, missing: Sequence[str] | None) -> ColumnType:
    """What the cells suggest. A column with many numbers is numeric, so its other cells fail."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return ColumnType("label", as_category=True)
    if stores_numbers(cells):
        return NUMBER
    if (stored := infer_dtype(cells, skipna=True)).startswith(("date", "time", "period")):
        kind: Any = "duration" if stored.startswith("timedelta") else "date"
        return ColumnType(kind, dtype=cells.dtype)
    text = lowered(cells, missing).drop_null()
    for kind, form in (("date", DATE), ("duration", DURATION)):
        if len(text) and matches(text, form).mean() >= 0.5:
            return ColumnType(kind, guessed=True)
    if matches(text, r"\d+").all() and matches(text, r"0\d+|\d{16,}").any():
        return ColumnType("label", guessed=True)
    numeric = matches(text, _NEARLY_A_NUMBER)
    if numeric.all() or max(numeric.mean(), matches(text.unique(), _NEARLY_A_NUMBER).mean()) >= 0.5:
        return ColumnType("number", guessed=True)
    return ColumnType("label", guessed=True)


def make_reader(wanted: ColumnType) -> Any:
    return {"number": NumberReader, "label": LabelReader}.get(wanted.kind, TimeReader)(wanted)


def read_column(
    blocks: Iterable[Block], name: str, wanted: ColumnType, warn: Warn | None
) -> pd.Series:
    """One whole column. Without `warn`, its labels go unchecked."""
    reader = make_reader(wanted)
    parts = [reader.survey(block, block.find([name])[0]) for block in blocks]
    reader.settle(warn)
    return pd.concat(map(reader.cast, parts), ignore_index=True)


def exact_dtype(dtypes: set[Any]) -> Any:
    """A type that holds the values of each without changing one."""
    if len(dtypes) > 1:
        dtypes = {d.categories.dtype if isinstance(d, pd.CategoricalDtype) else d for d in dtypes}
    common = pd.concat([pd.Series([], dtype=dtype) for dtype in dtypes]).dtype
    rounds = common.kind == "f" and any(dtype.kind != "f" for dtype in dtypes)
    return np.dtype(object) if rounds else common


class NumberReader:
    def __init__(self, wanted: ColumnType) -> None:
        self._wanted = wanted
        self._dtypes: set[Any] = set()
        self._sums = np.zeros(3)
        self.dtype: Any = None

    def read(self, block: Block, name: str) -> pd.Series:
        fix = (
            f" If this is no column of numbers, pass --categorical {shlex.quote(name)} or --ignore."
        )
        return read_numbers(block, name, fix if self._wanted.guessed else "")

    def survey(self, block: Block, name: str) -> pd.Series:
        self._dtypes.add((values := self.read(block, name)).dtype)
        if block.origin.is_text:
            self._refuse_sum(block, name, values.to_numpy())
        return values

    def _refuse_sum(self, block: Block, name: str, values: np.ndarray) -> None:
        """A spreadsheet's row of sums needs no label, and would pass for one more case."""
        above = values[:-1] if block.is_last else values
        own = [(above > 0).sum(), (above < 0).sum(), above[np.isfinite(above)].sum(dtype=float)]
        positive, negative, total = self._sums = np.add(own, self._sums if block.start else 0)
        is_summable = block.is_last and positive >= _FEWEST_SUMMED and not negative
        if is_summable and math.isclose(values[-1], total, rel_tol=1e-6):
            (cell,) = block.cells(name, np.array([-1]))
            raise ValueError(f"{cell}, the sum of the rows above it. Remove the line.")

    def settle(self, warn: Warn | None) -> None:
        self.dtype = np.result_type(*self._dtypes)

    def cast(self, values: pd.Series) -> pd.Series:
        return values if values.dtype == self.dtype else values.astype(self.dtype)


class TimeReader:
    """Dates or durations, in the wanted time zone and unit wherever that changes no value."""

    def __init__(self, wanted: ColumnType) -> None:
        self._wanted = wanted
        self._dtypes: set[Any] = set()
        self.dtype: Any = wanted.dtype

    def read(self, block: Block, name: str) -> pd.Series:
        return read_times(block, name, self._wanted.kind)

    def survey(self, block: Block, name: str) -> pd.Series:
        values = own = self.read(block, name)
        if (dtype := self._wanted.dtype) is not None and values.dtype.kind == "M":
            if values.dt.tz is not None and getattr(dtype, "tz", None) is None:
                raise ValueError(
                    f"{block.first_cell(name, values.notna())}, which has a time zone, but the "
                    "background's dates have none. Write both tables one way."
                )
            zoned, cast = _in_zone(values, dtype), _cast_times(values, dtype)
            own = cast if cast.astype(zoned.dtype).equals(zoned) else zoned
        if values.notna().any():
            self._dtypes.add(own.dtype)
        elif self.dtype is None:
            self.dtype = values.dtype
        return values

    def settle(self, warn: Warn | None) -> None:
        if len(self._dtypes) > 1 and any(dtype.kind != "m" for dtype in self._dtypes):
            zones = {getattr(dtype, "tz", None) for dtype in self._dtypes}
            zone = zones.pop() if len(zones) == 1 else "UTC"
            unit = "ns" if any("[ns" in str(dtype) for dtype in self._dtypes) else "us"
            self.dtype = pd.DatetimeTZDtype(unit, zone) if zone else np.dtype(f"M8[{unit}]")
        elif self._dtypes:
            self.dtype = exact_dtype(self._dtypes)

    def cast(self, values: pd.Series) -> pd.Series:
        return _cast_times(values, self.dtype)


def _in_zone(values: pd.Series, dtype: Any) -> pd.Series:
    zone = getattr(dtype, "tz", None)
    if values.dt.tz is not None:
        return values.dt.tz_convert(zone)
    # Of an hour that the clocks repeat, the first is taken.
    return values.dt.tz_localize(zone, np.ones(len(values), bool), "shift_forward")


def _cast_times(values: pd.Series, dtype: Any) -> pd.Series:
    if values.dtype.kind != "M":
        return values.astype(dtype)
    if dtype == np.dtype(object):
        return values.dt.date.astype(object).where(values.notna(), None)
    return _in_zone(values, dtype).astype(dtype)


class LabelReader:
    """Categories, spelled as the model knows them."""

    def __init__(self, wanted: ColumnType) -> None:
        self._wanted, self._n_rows = wanted, 0
        self._first: dict[Any, Cell] = {}
        self._counts: Counter[Any] = Counter()
        self.dtype: Any = object
        known = wanted.labels or ()
        self._known = set(known)
        self._alike = {_likeness(label) for label in known if isinstance(label, str)}
        self._new_texts: list[str] = []
        self._are_numbers = known and all(isinstance(label, Number | np.bool_) for label in known)
        # Labels that differ only in their spaces are told apart by the exact text.
        self._own = {label_text(label): label for label in known} | {k: k for k in known}
        # pandas writes the code 3 as 3.0 once one is missing, and reads 03 as 3.
        keeps_zeros = wanted.guessed or any(re.match(r"0\d", str(label)) for label in known)
        self._code = (lambda text: text.removesuffix(".0")) if keeps_zeros else as_integer_text
        self._codes = {self._code(label_text(label)): label for label in known}

    def read(self, block: Block, name: str) -> Coded:
        if self._are_numbers:
            codes, numbers = pd.factorize(read_numbers(block, name))
            whole = (int(n) if float(n).is_integer() else n for n in numbers.tolist())
            return codes, [self._own.get(number, number) for number in whole]
        try:
            codes, cells = pd.factorize(block.frame[name])
        except TypeError:
            raise ValueError(
                f"{block.first_cell(name, True)}, which is neither a number nor a label. Spread "
                f"it over plain columns, or pass --ignore {shlex.quote(name)}."
            ) from None
        marked = set(map(str.lower, block.origin.options.missing or ()))
        return codes, [self._label(cell, marked) for cell in cells.tolist()]

    def _label(self, cell: Any, marked: set[str]) -> Any:
        wanted, text = self._wanted, label_text(cell)
        if self._known:
            if cell in self._own or text in self._own:
                return self._own.get(cell, self._own.get(text))
            if (code := self._code(text)) in self._codes:
                return self._codes[code]
        if wanted.missing_words is not None:
            is_missing = text in wanted.missing_words
        else:
            # pandas reads None as missing, so a model that has no such label was trained that way.
            lists_all = bool(self._known) and not (wanted.guessed or wanted.pools_rare)
            is_missing = text.lower() in MISSING_WORDS or (text == "None" and lists_all)
        return np.nan if is_missing or text.lower() in marked else wanted.spelling(cell)

    def survey(self, block: Block, name: str) -> Coded:
        codes, found = self.read(block, name)
        rows = np.flatnonzero(pd.notna(np.array([*found, np.nan], dtype=object))[codes])
        present, firsts, counts = np.unique(codes[rows], return_index=True, return_counts=True)
        cells = block.cells(name, rows[firsts])
        for code, cell, count in zip(present.tolist(), cells, counts.tolist(), strict=True):
            label = self._counted_as(found[code])
            self._first.setdefault(label, cell)
            self._counts[label] += count
        self._n_rows += len(codes)
        return codes, found

    def _counted_as(self, label: Any) -> Any:
        """IDs and times are new in each row, so past a limit one new text stands for the rest."""
        wanted = self._wanted
        needs_all = wanted.as_category or (wanted.guessed and wanted.labels is None)
        if needs_all or not isinstance(label, str) or label in self._first or label in self._known:
            return label
        if label in (wanted.in_background or ()):
            return label
        if self._alike and _likeness(label) in self._alike:
            return label
        if len(self._new_texts) < _MOST_NEW_TEXTS:
            self._new_texts.append(label)
        return self._new_texts[-1]

    def settle(self, warn: Warn | None) -> None:
        wanted, labels = self._wanted, list(self._first)
        if warn is not None:
            self._check(warn)
        missing = [wanted.missing] * (self._counts.total() < self._n_rows)
        if wanted.as_category:
            others = sorted(set(labels) - self._known, key=str)
            dtype = None if others else wanted.dtype
            self.dtype = pd.CategoricalDtype(pd.Index([*(wanted.labels or ()), *others], dtype))
        elif labels and stores_numbers(distinct := pd.Series([*labels, *missing], dtype=object)):
            self.dtype = object if None in missing else distinct.infer_objects().dtype

    def cast(self, coded: Coded) -> pd.Series:
        codes, found = coded
        labels = np.array([*found, np.nan], dtype=object)
        labels[pd.isna(labels)] = self._wanted.missing
        return pd.Series(labels[codes], dtype=object).astype(self.dtype)

    def _check(self, warn: Warn) -> None:
        wanted, known = self._wanted, self._wanted.labels
        if known is None:
            self._refuse_near_twins(list(self._first) if wanted.guessed else ())
        else:
            # Beside its twin, a label may be one of the rare ones. In its place, it is a slip.
            beside = self._first if wanted.pools_rare else ()
            self._refuse_near_twins([label for label in known if label not in beside])
        # Guessed labels are the background's, and only a model fitted here knows just those.
        is_stated = known is not None and (wanted.as_category or not wanted.guessed)
        usual = self._known if is_stated else wanted.in_background
        if usual is None or not (unseen := [label for label in self._first if label not in usual]):
            return
        cell, knows = self._first[unseen[0]], f" It knows {listed(known or ())}."
        share = f"{sum(self._counts[label] for label in unseen):,} of {self._n_rows:,} rows"
        if not is_stated:
            warn(cell, f"which the background lacks. Such labels are in {share}.", "")
        elif wanted.pools_rare:
            warn(cell, f"which the model doesn't list. It reads {share} as one rare label.", knows)
        elif wanted.takes_unseen and (wanted.guessed or not 1 < len(unseen) == len(self._first)):
            rule = f"Its own rule for new labels applies to {share}."
            warn(cell, f"which the model never saw. {rule}", knows)
        else:
            raise ValueError(f"{cell}, which the model never saw.{knows} Correct the value.")

    def _refuse_near_twins(self, proper: Sequence[Any]) -> None:
        """`North` beside `north`, or `501` beside `00501`, is a slip and not a new category."""
        twin_of = {_likeness(label): label for label in reversed(proper) if isinstance(label, str)}
        for label, cell in self._first.items():
            if not isinstance(label, str) or label in self._known:
                continue
            if (twin := twin_of.get(_likeness(label), label)) != label:
                keep = f", or pass --categorical {shlex.quote(cell.name)} to keep them apart"
                raise ValueError(
                    f"{cell}, which is nearly its label {twin!r}. Spell the two alike"
                    f"{'' if self._known else keep}."
                )


def _likeness(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".").lstrip("0")
