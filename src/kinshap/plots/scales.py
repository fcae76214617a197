"""A feature's data as positions for an axis or a colour."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap.plots import words

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


def is_date(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or _inferred(column) in ("date", "datetime")


def _inferred(column: pd.Series) -> str:
    return pd.api.types.infer_dtype(column, skipna=True)


def as_numbers(column: pd.Series) -> Floats | None:
    """Numbers, or dates as matplotlib's days, with NaN for gaps. None for labels."""
    if is_date(column):
        from matplotlib.dates import date2num

        moments = pd.to_datetime(column.astype(object), utc=True).dt.tz_localize(None)
        return np.where(moments.isna(), np.nan, date2num(moments.to_numpy()))
    if column.dtype.kind in "iuf" or _inferred(column) in _NUMBERS:
        return column.to_numpy(dtype=float, na_value=np.nan)
    return None


def as_ranks(data: pd.DataFrame) -> Floats:
    """Each row's place from 0 (lowest) to 1, or NaN for a gap and for data without an order."""
    order: pd.Series = pd.Series(np.full(len(data), np.nan))
    if data.shape[1] == 1:
        column = data.iloc[:, 0]
        if isinstance(column.dtype, pd.CategoricalDtype):
            order = column.cat.codes.where(column.notna()) if column.cat.ordered else order
        elif column.dtype.kind == "m" or _inferred(column) == "boolean":
            order = column.astype(object)
        elif (numbers := as_numbers(column)) is not None:
            order = pd.Series(numbers)
    ranks = order.rank().to_numpy(dtype=float)
    lowest, highest = np.fmin.reduce(ranks), np.fmax.reduce(ranks)
    return (ranks - lowest) / (highest - lowest) if highest > lowest else ranks * 0 + 0.5


def as_levels(data: pd.DataFrame, most: int) -> tuple[Ints, list[str]]:
    """Each row's level, and the levels' labels. Past `most`, the rarest share the last level."""
    columns = [_codes(column) for _, column in data.items()]
    _, first, codes, counts = np.unique(
        np.column_stack(columns), axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    kept = np.arange(len(counts))
    if len(kept) > most:
        kept = np.sort(np.argsort(-counts, kind="stable")[: most - 1])
    examples = data.iloc[first[kept]].itertuples(index=False)
    labels = [words.cells(list(data.columns), example) for example in examples]
    level = np.full(len(counts), len(kept))
    level[kept] = np.arange(len(kept))
    rest = len(counts) - len(kept)
    return level[codes.ravel()], labels + [f"{rest:,} others"] * (rest > 0)


def _codes(column: pd.Series) -> Ints:
    """Codes in the column's own order, with gaps last."""
    try:
        codes = pd.factorize(column, sort=True)[0]
    except TypeError:
        codes = pd.factorize(column.map(repr), sort=True)[0]
    return np.where(column.isna(), codes.max() + 1, codes)
