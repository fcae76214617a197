"""Which output, rows and features a plot shows, and their data as positions or colours."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap.plots import words
from kinshap.tables import Column
from kinshap.tables.quantities import as_numbers, family_of
from kinshap.tables.schema import listed

if TYPE_CHECKING:
    from kinshap.explanation import Explanation

INFINITE_NOTE = "Infinite values are drawn just past the others."
_DAY, _HOUR = 86_400, 3600
_DURATION_UNITS = {"d": _DAY, "h": _HOUR, "min": 60, "s": 1}


def as_positions(column: pd.Series) -> Floats | None:
    """Finite places on an axis, with NaN for missing values. None for labels."""
    if (numbers := as_numbers(column)) is None:
        return None
    if _is_date(column):
        from matplotlib.dates import date2num

        return numbers / _DAY + date2num(np.datetime64(0, "s"))
    finite = numbers[np.isfinite(numbers)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    margin = (high - low) / 10 or 1
    return numbers.clip(low - margin, high + margin)


def as_continuous(data: pd.DataFrame) -> Floats | None:
    """A feature's data as positions, or None where it reads better as levels."""
    numbers = as_positions(data.iloc[:, 0]) if data.shape[1] == 1 else None
    return None if numbers is None or len(np.unique(numbers[~np.isnan(numbers)])) <= 2 else numbers


def feature_data(feature: Explanation) -> pd.DataFrame:
    """The columns of an explanation of one feature."""
    data = feature.feature_data(0)
    if not data.shape[1]:
        name = feature.feature_names[0]
        raise ValueError(f"{name!r} has no data to plot against. Use bar or waterfall.")
    return data


def _is_date(column: pd.Series) -> bool:
    return (family_of(column) or "").startswith("dates")


def set_ticks(axis: Any, column: pd.Series, most: int = 7) -> bool:
    """Label an axis of `as_positions` in a date's or a time's own terms, if the column is such."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import FixedLocator, MaxNLocator

    family, numbers = family_of(column), as_numbers(column)
    if family in (None, "decimals") or numbers is None:
        return False
    if _is_date(column):
        axis.set_major_locator(locator := AutoDateLocator(minticks=most // 2, maxticks=most + 4))
        axis.set_major_formatter(ConciseDateFormatter(locator))
        return True
    low, high = float(np.nanmin(numbers)), float(np.nanmax(numbers))
    example = column.dropna().iloc[0]
    name, unit = next((u for u in _DURATION_UNITS.items() if high - low >= 2 * u[1]), ("s", 1))
    is_period = isinstance(example, pd.Period)
    unit = 1 if is_period else unit
    ticks = MaxNLocator(most, integer=True).tick_values(low / unit, high / unit)

    def label(place: float, _: int) -> str:
        if is_period:
            return str(pd.Period(ordinal=round(place), freq=example.freq))
        if family == "durations":
            return f"{words.number(place / unit, 6)} {name}"
        return f"{pd.Timestamp(round(place), unit='s'):%H:%M:%S}".removesuffix(":00" * (unit > 1))

    axis.set_major_locator(FixedLocator([tick * unit for tick in ticks]))
    axis.set_major_formatter(label)
    return True


def encoded_positions(
    axis: Any, values: Floats, column: Column, most: int = 7
) -> tuple[Floats, bool]:
    """`as_positions` and `set_ticks` for a numeric column as `tables` encodes it."""
    flat = values.ravel()
    series = (
        pd.Series(column.decode(flat), dtype=column.dtype) if column.quantity else pd.Series(flat)
    )
    positions = as_positions(series)
    return values if positions is None else positions.reshape(values.shape), set_ticks(
        axis, series, most
    )


def as_ranks(data: pd.DataFrame) -> Floats:
    """Each row's place from 0 (lowest) to 1. NaN for a missing value, and data without an order."""
    order: pd.Series = pd.Series(np.full(len(data), np.nan))
    if data.shape[1] == 1:
        column = data.iloc[:, 0]
        if isinstance(column.dtype, pd.CategoricalDtype):
            order = column.cat.codes.where(column.notna()) if column.cat.ordered else order
        elif pd.api.types.infer_dtype(column, skipna=True) == "boolean":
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
    """Codes in the column's own order, with missing values last."""
    try:
        codes = pd.factorize(column, sort=True)[0]
    except TypeError:
        codes = pd.factorize(column.map(repr), sort=True)[0]
    return np.where(column.isna(), codes.max() + 1, codes)


def one_output(explanation: Explanation, output: int | str | None) -> Explanation:
    names = explanation.output_names
    if output is None and len(names) > 1:
        raise ValueError(
            f"This plot shows one output, and there are {len(names)}. Pass output= with one of "
            f"{listed(names)}."
        )
    if len(explanation.shape) == 3:
        return explanation[:, :, 0 if output is None else output]
    if output not in (None, 0, names[0]):
        raise ValueError(f"The only output is {names[0]!r}, not {output!r}. Leave output= out.")
    return explanation


def one_row(explanation: Explanation, row: Any) -> Explanation:
    picked = explanation[[row]]
    if len(picked) != 1:
        raise ValueError(f"{len(picked)} rows are labelled {row!r}. Pass one row's position.")
    return picked


def strongest(sizes: Floats, max_features: int) -> Ints:
    """Positions of the largest sizes. A single leftover takes the line that it would fold into."""
    if max_features < 1:
        raise ValueError(f"max_features is {max_features}, but must be 1 or more.")
    order = np.argsort(-sizes, kind="stable")
    return order if len(order) <= max_features + 1 else order[:max_features]


def strongest_features(explanation: Explanation, max_features: int) -> Ints:
    sizes = np.abs(explanation.values).sum(axis=0)
    return strongest(sizes.reshape(len(sizes), -1).sum(axis=1), max_features)


def sample_rows(values: Floats, most: int) -> Ints:
    """A fixed random sample in random order, with the rows of each column's extremes on top."""
    rows = np.random.default_rng(0).permutation(len(values))[:most]
    extremes = np.union1d(values.argmin(axis=0), values.argmax(axis=0))
    return np.concatenate([rows, np.setdiff1d(extremes, rows)])
