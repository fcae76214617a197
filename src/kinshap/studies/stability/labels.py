"""The target, and options that come one or several at a time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from kinshap.arrays import Ints
from kinshap.tables.schema import listed

MAX_CLASSES = 1000


def one_or_more(name: str, given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    if not (found := list(given) if several else [given]):
        raise ValueError(f"{name} is empty. Pass at least one, or leave it out.")
    return found


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def read_target(y: Any, frame: pd.DataFrame, role: str) -> Any:
    """One target for each row of the frame, as an array."""
    target = np.asarray(y)
    if target.shape not in ((len(frame),), (len(frame), 1)):
        raise ValueError(
            f"y has shape {target.shape}, but {role} has {len(frame):,} rows. Pass one target for "
            f"each row of {role}."
        )
    index = y.index if isinstance(y, pd.Series | pd.DataFrame) else frame.index
    if not index.equals(frame.index) and frame.index.is_unique and index.isin(frame.index).all():
        raise ValueError(
            f"y has the index of {role} in another order. Align it with y.loc[...], or pass "
            "y.to_numpy() to match by position."
        )
    if (gaps := pd.isna(target)).any():
        raise ValueError(f"y is missing in {gaps.sum():,} rows. Drop those rows.")
    return target.ravel()


def read_classes(target: Any) -> tuple[Ints, list[str]]:
    """Each row's class as a number, and the classes' names."""
    codes, classes = pd.factorize(target, sort=True)
    fractional = target.dtype.kind == "f" and (target != target.round()).any()
    if fractional or len(classes) > min(MAX_CLASSES, max(2, len(target) // 2)):
        raise ValueError(
            f"y has {len(classes):,} distinct values, and doesn't look like classes. Pass class "
            "labels; a regression has no balance to vary."
        )
    names = [str(label) for label in classes]
    if len(names) < 2:
        raise ValueError(f"y has a single class, {listed(names)}. Pass rows of at least two.")
    return codes, names
