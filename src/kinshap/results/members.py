"""Checked, read-only members of a result."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike, NDArray

from kinshap.tables.schema import listed


class ReadOnlyArray:
    """An entry of the owner's `_arrays`, given out as a new view that can't be made writeable."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else instance._arrays[self.name].view()

    def __set__(self, instance: Any, value: Any) -> None:
        raise AttributeError(f"A result can't be changed. Work on {self.name}.copy().")


def frozen(name: str, given: ArrayLike, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """A read-only array that nobody else writes to."""
    sealed = isinstance(given, np.ndarray) and given.flags.owndata and not given.flags.writeable
    array = np.array(given, dtype=dtype, order="C", copy=None if sealed else True)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but {shape} is needed.")
    array.flags.writeable = False
    return array


def check_names(role: str, names: Iterable[Any], count: int) -> pd.Index:
    index = pd.Index([str(name) for name in names])
    if count == 0:
        raise ValueError(f"{role} would be empty. Select at least one.")
    if len(index) != count:
        raise ValueError(f"{role} has {len(index)} names, but {count} are needed.")
    if not index.is_unique:
        repeated = listed(list(index[index.duplicated()].unique()))
        raise ValueError(f"{role} would hold {repeated} twice. Name each one once.")
    return index
