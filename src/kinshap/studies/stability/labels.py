"""The target, and options that come one or several at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Ints
from kinshap.tables.schema import listed

MAX_CLASSES = 1000
NATURAL = "none"
_SPELLINGS = {
    "natural": NATURAL,
    "undersampling": "undersample",
    "smotenc": "smote",
    "smote-nc": "smote",
}


def one_or_more(name: str, given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        raise TypeError(f"{name} is a dict. Pass one value, or a list of those to try.")
    several = isinstance(given, Iterable) and not isinstance(given, str)
    if not (found := list(given) if several else [given]):
        raise ValueError(f"{name} is empty. Pass at least one, or leave it out.")
    return found


def spell_balance(given: Any, when_true: str) -> Any:
    """A balance by its own name, or as a number if it is a share."""
    if given is None or isinstance(given, bool | np.bool_):
        return when_true if given else NATURAL
    if not isinstance(given, str):
        return given
    if given.replace(".", "", 1).isdecimal():
        return float(given)
    return _SPELLINGS.get(given.lower(), given.lower())


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def read_target(y: Any, table: Any, n_rows: int, role: str) -> Any:
    """One target for each row of the user's table, as an array."""
    if isinstance(y, str):
        raise TypeError(f"y is {y!r}. Pass the targets themselves, such as table[{y!r}].")
    target = np.asarray(y)
    if target.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"y has shape {target.shape}, but {role} has {n_rows:,} rows. Pass one target for "
            f"each row of {role}."
        )
    # Other tables have no index, so only positions can match.
    if isinstance(y, pd.Series | pd.DataFrame) and isinstance(table, pd.DataFrame):
        index = table.index
        if not y.index.equals(index) and index.is_unique and y.index.isin(index).all():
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
