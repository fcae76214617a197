"""The type that a model takes for a column, or that its cells suggest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
from pandas.api.types import infer_dtype

from kinshap.cli.reading.numbers import matches, numerals, stores_numbers
from kinshap.cli.reading.sheet import Sheet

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
    pools_rare: bool = False
    """Whether the model also knows labels that it doesn't list, and reads all of those as one."""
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
