"""Copies of some rows of a frame that hold nothing of its other rows.

A slice still lists all categories and index levels of its parent, which may be patients' IDs, and
an Arrow-backed slice shares the parent's memory.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def deep_copy(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas' own copy shares its axes."""
    copy = frame.copy()
    copy.index, copy.columns = frame.index.copy(deep=True), frame.columns.copy(deep=True)
    return copy


def own_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """A deep copy with only the labels that occur, in their order."""
    copy = deep_copy(frame)
    copy.index, copy.attrs = _own_index(copy.index), {}
    for k, dtype in enumerate(frame.dtypes.tolist()):
        if _may_hold_more(dtype):
            copy.isetitem(k, _own_array(frame.iloc[:, k].array))
    return copy


def _may_hold_more(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) or getattr(dtype, "storage", "") == "pyarrow"


def _own_index(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return index.set_levels(list(map(_own_index, index.levels)), verify_integrity=False)
    if not _may_hold_more(index.dtype):
        return index
    return pd.Index(_own_array(index.array), name=index.name)


def _own_array(array: Any) -> Any:
    if isinstance(array, pd.Categorical):
        codes, used = _renumbered(array.codes, len(array.categories))
        dtype = pd.CategoricalDtype(array.categories.take(used), array.ordered)
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    array = array.take(np.arange(len(array)))
    if isinstance(array.dtype, pd.ArrowDtype) and pa.types.is_dictionary(array.dtype.pyarrow_dtype):
        coded = array.__arrow_array__().combine_chunks()
        old_codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        codes, used = _renumbered(old_codes, len(coded.dictionary))
        indices = pa.array(codes, mask=codes < 0).cast(coded.type.index_type)
        labels = coded.dictionary.take(used)
        return type(array)(
            pa.DictionaryArray.from_arrays(indices, labels, ordered=coded.type.ordered)
        )
    return array


def _renumbered(codes: Any, n_labels: int) -> tuple[Any, Any]:
    """Codes among the labels that occur, and those labels' old codes. -1 stays a missing value."""
    occurs = np.zeros(n_labels + 1, dtype=bool)
    occurs[codes] = True
    new_codes = np.append(np.cumsum(occurs[:-1]) - 1, -1)
    return new_codes[codes], np.flatnonzero(occurs[:-1])
