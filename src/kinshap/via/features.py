"""Raw columns as a network's inputs. What is fitted here is plain numbers and text."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from kinshap.arrays import Floats
from kinshap.tables.schema import listed

N_CHANNELS = 3
MAX_LEVELS = 1000
_LEAST_LEVEL_ROWS = 5
_N_KNOTS = 65
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date"}
_DURATIONS = {"timedelta64", "timedelta"}
_EPOCH = pd.Timestamp(0, tz="UTC")

Unit = Literal["number", "date", "duration"]


@dataclass(frozen=True)
class Quantity:
    """A number, date or duration, as its distance from the median and as its rank.

    Distances keep linear effects linear, and ranks resolve the crowded end of a skewed column.
    """

    name: str
    unit: Unit
    median: float
    spread: float
    """0 for a constant column."""
    knots: list[float]
    ranks: list[float]
    has_gaps: bool

    @classmethod
    def fit(cls, name: str, series: pd.Series, unit: Unit) -> Quantity:
        values = _as_floats(name, series, unit)
        present = np.sort(values[~np.isnan(values)])
        if not len(present):
            return cls(name, unit, 0.0, 0.0, [0.0], [0.0], has_gaps=False)
        median = present[(len(present) - 1) // 2]
        knots = np.unique(np.quantile(present, np.linspace(0, 1, _N_KNOTS), method="lower"))
        ranks = (present.searchsorted(knots) + present.searchsorted(knots, "right")) / len(present)
        ranks -= np.interp(median, knots, ranks)
        # The middle 90% of a normal column is 3.29 standard deviations wide.
        spread = np.ptp(np.quantile(present, [0.05, 0.95])) / 3.29
        if spread == 0 and len(knots) > 1:
            spread = np.median(np.abs(present[present != median] - median)) / 2
        has_gaps = len(present) < len(values)
        return cls(
            name, unit, float(median), float(spread), knots.tolist(), ranks.tolist(), has_gaps
        )

    @property
    def baseline(self) -> Any:
        if self.unit == "number":
            return self.median
        span = pd.Timedelta(seconds=self.median)
        return span if self.unit == "duration" else _EPOCH + span

    def encode(self, series: pd.Series, out: NDArray[np.float32]) -> None:
        """Write the distance, the rank and the gap flag, which are all 0 at the median."""
        values = _as_floats(self.name, series, self.unit)
        gaps = np.isnan(values)
        if gaps.any():
            values = np.where(gaps, self.median, values)
            if self.spread and not self.has_gaps:
                _warn_unseen(self.name, "gaps", "its median")
        # Linear near the median and logarithmic in the tails.
        out[0] = 2 * np.arcsinh((values - self.median) / (2 * self.spread)) if self.spread else 0
        out[1] = np.interp(values, self.knots, self.ranks)
        out[2] = gaps & self.has_gaps


@dataclass(frozen=True)
class Category:
    """A label as a code. Code 0 is the commonest level, and rare levels share the last."""

    name: str
    levels: list[str | None]
    """None is the level of gaps."""
    rare_share: float
    """Of the training rows."""

    @classmethod
    def fit(cls, name: str, series: pd.Series) -> Category:
        codes, labels = _as_labels(series)
        counts: dict[str | None, int] = {}
        for label, count in zip(labels, np.bincount(codes, minlength=len(labels)), strict=True):
            counts[label] = counts.get(label, 0) + count
        ordered = sorted((-n, label is None, label or "") for label, n in counts.items() if n)
        # Rare labels are pooled, so an ID column is constant and its values are never saved.
        least = min(_LEAST_LEVEL_ROWS, max(2, len(series) // 20))
        levels = [None if gap else label for n, gap, label in ordered[:MAX_LEVELS] if -n >= least]
        return cls(name, levels, float(1 - sum(map(counts.__getitem__, levels)) / len(series)))

    @property
    def has_rare(self) -> bool:
        return self.rare_share > 0

    @property
    def n_codes(self) -> int:
        return len(self.levels) + self.has_rare

    @property
    def baseline(self) -> str | None:
        return self.levels[0] if self.levels else None

    def encode(self, series: pd.Series, out: NDArray[np.float32]) -> None:
        codes, labels = _as_labels(series)
        code_of = {level: code for code, level in enumerate(self.levels)}
        other = len(self.levels) if self.has_rare else 0
        out[0] = np.array([code_of.get(label, other) for label in labels])[codes]
        unseen = [label for label in labels if label not in code_of]
        if not unseen or self.n_codes == 1:
            return
        if not self.has_rare:
            _warn_unseen(self.name, listed(unseen), f"its commonest level, {self.baseline!r}")
        elif (out[0] == other).sum() > 5 + (0.1 + 2 * self.rare_share) * len(series):
            _warn_unseen(self.name, f"many rows such as {listed(unseen)}", "a rare level")


Feature = Quantity | Category


def fit_feature(name: str, series: pd.Series) -> Feature:
    unit = _unit_of(series)
    return Category.fit(name, series) if unit is None else Quantity.fit(name, series, unit)


def encode(features: list[Feature], frame: pd.DataFrame) -> NDArray[np.float32]:
    """(rows, features, N_CHANNELS). The baseline is the row of zeros."""
    inputs = np.zeros((len(features), N_CHANNELS, len(frame)), np.float32)
    for feature, out, (_, series) in zip(features, inputs, frame.items(), strict=True):
        feature.encode(series, out)
    return inputs.transpose(2, 0, 1)


def _unit_of(series: pd.Series) -> Unit | None:
    kind = infer_dtype(series, skipna=True)
    if kind in _NUMBERS:
        return "number"
    return "date" if kind in _DATES else "duration" if kind in _DURATIONS else None


def _as_floats(name: str, series: pd.Series, unit: Unit) -> Floats:
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if _unit_of(series) != unit:
        if series.isna().all():
            return np.full(len(series), np.nan)
        present = series.dropna()
        odd = next((cell for cell in present if isinstance(cell, str)), present.iloc[0])
        raise TypeError(
            f"Column {name!r} held {unit}s in training, but here it holds {odd!r} "
            f"({series.dtype}). Give it the type that it had then."
        )
    if unit == "date":
        series = pd.to_datetime(series.astype(object), utc=True) - _EPOCH
    if unit != "number":
        series = pd.to_timedelta(series.astype(object)).dt.total_seconds()
    values = series.to_numpy(dtype=float, na_value=np.nan)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"Column {name!r} holds infinity in row {infinite.argmax()}. Replace it with a finite "
            "number, or with NaN for a gap."
        )
    return values


def _as_labels(series: pd.Series) -> tuple[Any, list[str | None]]:
    """Each row's position among the labels, which are text so that 3, 3.0 and "3" agree."""
    try:
        codes, labels = pd.factorize(series, use_na_sentinel=False)
    except TypeError:
        codes, labels = pd.factorize(series.map(str, na_action="ignore"), use_na_sentinel=False)
    gaps = pd.isna(labels)
    return codes, [None if gap else _as_text(x) for x, gap in zip(labels, gaps, strict=True)]


def _as_text(label: Any) -> str:
    is_whole = isinstance(label, Real) and not isinstance(label, bool) and label % 1 == 0
    return str(int(label) if is_whole else label)


def _warn_unseen(name: str, what: str, stand_in: str) -> None:
    warnings.warn(
        f"Column {name!r} has {what}, which training never saw. The model reads that as "
        f"{stand_in}. Correct the cells, or train on such rows.",
        UserWarning,
        stacklevel=2,
    )
