"""One column of a user's table as floats, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype, is_integer_dtype

from kinshap._runtime.arrays import Floats

Kind = Literal["real", "integer", "category"]

NUMBER_LIKE = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
"""The kinds, as `infer_dtype` names them, that a network can take as floats."""
_LARGEST_EXACT_INTEGER = 2**53
_OTHER_GAPS = (None, pd.NA, pd.NaT)
_NUMBER_KINDS: dict[str, Kind] = {
    "integer": "integer",
    "floating": "real",
    "mixed-integer-float": "real",
}


@dataclass(frozen=True, eq=False)
class Column:
    """How one column is stored in the matrix. NaN is a gap in every kind.

    Numbers are stored as they are. Whatever a float can't hold exactly (text, booleans, dates,
    integers above 2**53) is a "category", stored as its position in `labels`. For a pandas
    Categorical that position is its own code.
    """

    name: str
    kind: Kind
    dtype: Any
    labels: pd.Index | None = None
    gap: Any = np.nan
    """What marks a gap in an `object` column. Encoders tell None from NaN, so others are labels."""

    @classmethod
    def describe(cls, name: str, series: pd.Series) -> Column:
        """The column that can hold every value of `series`."""
        dtype, gap = series.dtype, _gap_marker(series)
        if isinstance(dtype, pd.CategoricalDtype):
            return cls(name, "category", dtype, dtype.categories)
        kind = _number_kind(series)
        if kind is not None:
            return cls(name, kind, dtype, gap=gap)
        try:
            labels = pd.factorize(series, sort=True)[1]
        except TypeError as error:
            raise TypeError(
                f"Column {name!r} holds values that are neither numbers nor labels ({error}). "
                "Spread it over plain columns, or drop it."
            ) from error
        if infer_dtype(labels) == "boolean":
            labels = pd.Index([False, True], dtype=dtype)
        return cls(name, "category", dtype, pd.Index(labels, dtype=dtype), gap)

    @property
    def takes_gaps(self) -> bool:
        return not (isinstance(self.dtype, np.dtype) and self.dtype.kind in "biu")

    @cached_property
    def number_dtype(self) -> np.dtype[Any]:
        """The NumPy type that limits a numeric column's range and precision."""
        dtype = getattr(self.dtype, "numpy_dtype", self.dtype)
        return dtype if isinstance(dtype, np.dtype) and dtype.kind in "iuf" else np.dtype(float)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The smallest and largest number that the column's type holds."""
        if self.number_dtype.kind == "f":
            largest = float(np.finfo(self.number_dtype).max)
            return -largest, largest
        limits = np.iinfo(self.number_dtype)
        return max(limits.min, -_LARGEST_EXACT_INTEGER), min(limits.max, _LARGEST_EXACT_INTEGER)

    def encode(self, series: pd.Series) -> tuple[Floats, Column]:
        """The series as floats, and this column widened where it could not hold them."""
        if self.labels is not None:
            return self._encode_labels(series, self.labels)
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.astype(object)
        if _number_kind(series) is None and not series.isna().all():
            raise TypeError(
                f"Column {self.name!r} holds numbers in the background, but here it holds "
                f"{series.dropna().iloc[0]!r} ({series.dtype}). Give it one type in both tables."
            )
        values = series.to_numpy(dtype=float, na_value=np.nan)
        return self.encode_numbers(values)

    def encode_numbers(self, values: Floats) -> tuple[Floats, Column]:
        """`encode` for values that are floats already."""
        lowest, highest = self.bounds
        outside = (values < lowest) | (values > highest)
        if outside.any() and (self.kind == "real" or np.isinf(values).any()):
            row = int(outside.argmax())
            raise ValueError(
                f"Column {self.name!r} holds {values[row]} in row {row}: it is infinite, or too "
                f"large for {self.number_dtype}. Replace it with a finite number, or with NaN "
                "if the model takes gaps."
            )
        if self.kind == "real":
            return values.astype(self.number_dtype, copy=False).astype(float, copy=False), self
        gaps = np.isnan(values)
        whole = np.all((values == np.floor(values)) | gaps)
        if whole and not outside.any() and (self.takes_gaps or not gaps.any()):
            return values, self
        wider = self.dtype if self.dtype == np.dtype(object) else np.dtype(float)
        return values, replace(self, kind="real", dtype=wider)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(np.asarray(self.labels, dtype=object))}

    def _encode_labels(self, series: pd.Series, labels: pd.Index) -> tuple[Floats, Column]:
        codes, present = series.array.factorize()
        present = list(np.asarray(present, dtype=object))
        position = dict(self._positions)
        unseen = [label for label in present if label not in position]
        if unseen:
            self._refuse_another_type(unseen, labels.dropna())
        if series.dtype == object and self.dtype == np.dtype(object):
            gaps = np.flatnonzero(codes < 0)
            marks = np.array([type(mark).__name__ for mark in series.to_numpy()[gaps]], dtype="U9")
            marks[~np.isin(marks, [type(mark).__name__ for mark in _OTHER_GAPS])] = "float"
            for mark in (np.nan, *_OTHER_GAPS):
                marked = marks == type(mark).__name__
                if type(mark) is not type(self.gap) and marked.any():
                    codes[gaps[marked]] = len(present)
                    present.append(mark)
                    unseen += [] if mark in position else [mark]
        column = self
        if unseen:
            position.update({label: len(labels) + k for k, label in enumerate(unseen)})
            column = self._with_labels(pd.Index([*labels, *unseen], dtype=labels.dtype))
        if (codes < 0).any() and not column.takes_gaps:
            column = replace(column, dtype=np.dtype(object))
        return np.array([*(position[label] for label in present), np.nan])[codes], column

    def _refuse_another_type(self, unseen: list[Any], labels: pd.Index) -> None:
        known, new = infer_dtype(labels.astype(object)), infer_dtype(unseen)
        if known != new and not known.startswith("mixed") and len(labels):
            raise TypeError(
                f"Column {self.name!r} holds labels such as {labels[0]!r} in the background, but "
                f"here it holds {unseen[0]!r}. Give it one type in both tables."
            )

    def _with_labels(self, labels: pd.Index) -> Column:
        dtype = self.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = pd.CategoricalDtype(labels, ordered=dtype.ordered)
        return replace(self, labels=labels, dtype=dtype)

    def decode(self, values: Floats) -> Any:
        """A NumPy or pandas array of the column's own type."""
        gap = np.array([self.gap], dtype=object)
        if self.labels is not None:
            codes = np.where(np.isnan(values), -1, values).astype(np.intp)
            if isinstance(self.dtype, pd.CategoricalDtype):
                return pd.Categorical.from_codes(codes, dtype=self.dtype, validate=False)
            if self.dtype == np.dtype(object):
                return np.append(self.labels.to_numpy(dtype=object), gap)[codes]
            if not self.takes_gaps:
                return self.labels.to_numpy()[codes]
            return self.labels.array.take(codes, allow_fill=True)
        if self.dtype == np.dtype(object):
            gaps = np.isnan(values)
            numbers = np.where(gaps, 0, values).astype(int if self.kind == "integer" else float)
            return np.where(gaps, gap, numbers.astype(object))
        if isinstance(self.dtype, np.dtype):
            return values.astype(self.dtype)
        return pd.array(values, dtype="Float64").astype(self.dtype)


def _number_kind(series: pd.Series) -> Kind | None:
    kind: Kind | None = None
    if is_float_dtype(series.dtype):
        kind = "real"
    elif is_integer_dtype(series.dtype):
        kind = "integer"
    elif series.dtype == object:
        kind = _NUMBER_KINDS.get(infer_dtype(series, skipna=True))
    if kind == "integer":
        sizes = np.abs(series.to_numpy(dtype=float, na_value=0))
        if sizes.max(initial=0) >= _LARGEST_EXACT_INTEGER:
            return None
    return kind


def _gap_marker(series: pd.Series) -> Any:
    """NaN, unless an `object` column marks its gaps in another way alone."""
    marks = set(map(type, series[series.isna()])) if series.dtype == object else set()
    others = [mark for mark in _OTHER_GAPS if type(mark) in marks]
    return others[0] if others and len(others) == len(marks) else np.nan
