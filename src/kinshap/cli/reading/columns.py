"""Giving a column the type that a model takes, or that its cells suggest."""

from __future__ import annotations

import shlex
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from kinshap.cli.reading.numbers import GAPS, matches, numerals, read_numbers, stores_numbers
from kinshap.cli.reading.sheet import Sheet, tidy
from kinshap.tables.schema import listed

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ t,]+\d.*)?"
)
_CURRENCY = r"(\p{Sc}|usd|eur|gbp|chf)"
_NEARLY_A_NUMBER = (
    rf"['=\"(~]*[-+]?{_CURRENCY}?[\pZ]?[-+]?[.,]?\p{{Nd}}[\p{{Nd}}.,'’\pZ]*(e[-+]?\d+)?"
    rf"([-+)\"%kmb]|{_CURRENCY}|\pZ[\pL%°/²]{{1,6}})?|true|false"
)
"""Amounts with a currency, a unit or a bracket are numbers that we can't read, not labels."""


@dataclass(frozen=True)
class Need:
    """How a column has to reach the model."""

    kind: Literal["number", "label", "date"]
    labels: tuple[Any, ...] | None = None
    """The labels that the model was trained on, in its order, where its file holds them."""
    as_category: bool = False
    """Whether the model wants a pandas Categorical, and not plain objects."""
    takes_unseen: bool = True
    takes_gaps: bool = True
    guessed: bool = False
    """Whether only the cells suggest the kind, and neither the model nor the user."""


NUMBER = Need("number")


def infer_need(sheet: Sheet, name: str) -> Need:
    """What the cells suggest. A column with many numbers is numeric, so its other cells fail."""
    cells = sheet.frame[name]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Need("label", as_category=True)
    if stores_numbers(cells):
        return NUMBER
    if infer_dtype(cells, skipna=True).startswith(("date", "time", "period")):
        return Need("date")
    text = numerals(sheet, name).drop_null()
    if len(text) and matches(text, _DATE).mean() >= 0.5:
        return Need("date")
    if matches(text, r"\d+").all() and matches(text, r"0\d+|\d{16,}").any():
        return Need("label", guessed=True)
    numeric = matches(text, _NEARLY_A_NUMBER)
    if numeric.all() or max(numeric.mean(), matches(text.unique(), _NEARLY_A_NUMBER).mean()) >= 0.5:
        return Need("number", guessed=True)
    return Need("label", guessed=True)


def read_column(sheet: Sheet, name: str, need: Need, warn: Callable[[str], None]) -> pd.Series:
    if need.kind == "number":
        fix = (
            f" If this is no column of numbers, pass --categorical {shlex.quote(name)} or --ignore."
        )
        return read_numbers(sheet, name, fix if need.guessed else "")
    if need.kind == "date" and sheet.lines is None:
        return sheet.frame[name].reset_index(drop=True)
    codes, found = _distinct_labels(sheet, name, need)
    if need.labels is not None:
        _check_known(sheet, name, need, codes, found, warn)
    elif need.guessed:
        _refuse_near_twins(sheet, name, codes, found, found)
    column = pd.Series(np.array([*found, np.nan], dtype=object)[codes], dtype=object)
    if not need.takes_gaps and column.hasnans:
        raise ValueError(
            f"{sheet.place(int(column.isna().argmax()))}: the column {name!r} is empty, but this "
            "model takes no gaps among categories. Write the label that stood for them in training."
        )
    if not need.as_category:
        return column.infer_objects() if stores_numbers(column) else column
    known = need.labels or ()
    others = set(found).difference(known, [np.nan])
    return pd.Series(pd.Categorical(column, [*known, *sorted(others, key=str)]))


def label_text(value: Any) -> str:
    """One spelling for 3, 3.0 and " 3"."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole else tidy(str(value))


def _distinct_labels(sheet: Sheet, name: str, need: Need) -> tuple[np.ndarray, list[Any]]:
    """Each row's position in a list of labels, which are the model's own wherever they match."""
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
    gaps = {*(GAPS if need.takes_gaps else [""]), *map(str.lower, sheet.options.missing or ())}
    found = []
    for cell in cells.tolist():
        text = label_text(cell)
        found.append(own.get(cell, own.get(text, np.nan if text.lower() in gaps else text)))
    return codes, found


def _check_known(
    sheet: Sheet,
    name: str,
    need: Need,
    codes: np.ndarray,
    found: list[Any],
    warn: Callable[[str], None],
) -> None:
    known = need.labels or ()
    _refuse_near_twins(sheet, name, codes, found, known)
    allowed = {*known, np.nan}
    unseen = [k for k, label in enumerate(found) if label not in allowed]
    # Guessed labels are the background's, and only a model that is fitted here knows just those.
    if not unseen or (need.guessed and not need.as_category):
        return
    all_unseen = not need.guessed and len(unseen) > 1 and set(known).isdisjoint(found)
    cause = (
        f"{sheet.holds(name, int(np.argmax(codes == unseen[0])))}, which the model never saw. It "
        f"knows {listed(known)}."
    )
    if all_unseen or not need.takes_unseen:
        raise ValueError(f"{cause} Correct the value, or empty the cell to make it a gap.")
    count = np.isin(codes, unseen).sum()
    warn(f"{cause} Its own rule for new labels applies to {count:,} of {len(codes):,} rows.")


def _refuse_near_twins(
    sheet: Sheet, name: str, codes: np.ndarray, found: list[Any], proper: Sequence[Any]
) -> None:
    """`North` beside `north`, or `501` beside `00501`, is a slip and not a new category."""

    def likeness(label: str) -> str:
        return unicodedata.normalize("NFKC", label).casefold().rstrip(".").lstrip("0")

    twin_of = {likeness(label): label for label in reversed(proper) if isinstance(label, str)}
    settled = set() if proper is found else set(proper)
    for k, label in enumerate(found):
        if not isinstance(label, str) or label in settled:
            continue
        if (twin := twin_of.get(likeness(label), label)) != label:
            keep = f", or pass --categorical {shlex.quote(name)} to keep them apart"
            raise ValueError(
                f"{sheet.holds(name, int(np.argmax(codes == k)))}, which is nearly its label "
                f"{twin!r}. Spell the two alike{'' if settled else keep}."
            )
