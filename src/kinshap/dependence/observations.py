"""How many independent observations a background's repeated rows stand for."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Ints
from kinshap.dependence.background import Background

_FEW_VALUES = 16
_LEAST_COINCIDENCES = 0.02
_MANY_REPEATS = 8
"""With fewer repeats a row, a column that tells all rows apart is taken for a measurement."""
_VARIED = 0.75
"""Only a column whose values agree less often than this is tried as the source of others."""


def count_observations(background: Background) -> float:
    """The distinct rows, or all rows where there are so few possible ones that they must repeat.

    Other repeats, and survey weights, are no new evidence: a fit would learn them by heart.
    """
    n_distinct = len(background.matrix)
    if background.size <= n_distinct:
        return background.size
    columns = []
    for values in background.matrix.T:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        tells_all_apart = len(distinct) == n_distinct > background.size / _MANY_REPEATS
        if tells_all_apart or len(distinct) > max(_FEW_VALUES, n_distinct / 2):
            return n_distinct
        columns.append(codes.astype(np.min_scalar_type(len(distinct))))
    coincidences = float(n_distinct)
    sources: list[Ints] = []
    for codes in sorted(columns, key=np.max, reverse=True):
        # A column that another determines, as a town does its region, allows no further rows.
        if any(_follows(codes, alike) for alike in sources):
            continue
        agreement = float(np.square(np.bincount(codes, background.weights)).sum())
        coincidences *= agreement
        if coincidences < _LEAST_COINCIDENCES:
            return n_distinct
        if agreement < _VARIED and codes.max() < n_distinct // 2:
            sources.append(np.unique(codes, return_index=True)[1][codes])
    return background.size


def _follows(codes: Ints, alike: Ints) -> bool:
    """Whether each row has the code of the row `alike`. The first few mostly settle it."""
    return all(np.array_equal(codes[:n], codes[alike[:n]]) for n in (256, None))


def count_copies(background: Background, n_observations: float, most: int) -> Ints:
    """(distinct rows,) How often to list each row, so that a part of the list is a fair sample.

    Rows that repeat by chance are listed again, up to about `most` in all.
    """
    if n_observations <= len(background.weights):
        return np.ones(len(background.weights), dtype=int)
    return np.rint(background.weights * min(most, n_observations)).astype(int).clip(1)
