"""Columns that only name the rows. Rows with near IDs are a chance sample, and no neighbours."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.mixture import MAX_COLUMNS
from kinshap.dependence.mixture.fitting import Fitting, Sample
from kinshap.dependence.mixture.unrelated import unrelated_sets
from kinshap.dependence.mixture.variables import Variables
from kinshap.dependence.observations import count_observations
from kinshap.tables import Column

_FEWEST_ROWS = 30
_STEPS_A_ROW = 10
"""Measurements that are packed so closely repeat, and IDs don't."""
_FIRST_ROWS = 1024
_IN_STEP = 0.99
"""The rank correlation of a column that only follows an ID, as a date of entry does."""


def identifier_sets(background: Background, seed: int) -> list[Ints]:
    """The columns of each ID, with the few that follow it, where they tell nothing of the rest.

    Other columns stay, since they can matter in threes although no pair shows it.
    """
    n_rows, n_columns = background.matrix.shape
    if n_rows < _FEWEST_ROWS or n_columns > MAX_COLUMNS:
        return []
    found = np.flatnonzero(list(map(_names_rows, background.schema.columns, background.matrix.T)))
    if not len(found):
        return []
    rng, n_observations = np.random.default_rng(seed), count_observations(background)
    variables = Variables(background, n_observations)
    sample = Sample.of(background, n_observations, len(variables), rng)
    sets = unrelated_sets(Fitting(background, variables, sample, rng), around=found)
    sets = [each for each in sets if _all_follow(background.matrix[:, each], np.isin(each, found))]
    takes_all = sum(map(len, sets)) == np.count_nonzero(~background.constant)
    return sets[:-1] if takes_all else sets


def _all_follow(matrix: Floats, is_id: Bools) -> bool:
    links = np.abs(pd.DataFrame(matrix).corr("spearman").to_numpy()[is_id])
    return bool((is_id | (links > _IN_STEP).any(axis=0)).all())


def _names_rows(column: Column, values: Floats) -> bool:
    """Whether most rows have a label of their own, or it is a counter in any units."""
    if column.labels is not None:
        return 2 * len(pd.unique(values)) > len(values)
    for some in (values[:_FIRST_ROWS], values):
        steps = np.diff(np.sort(some))
        if not 0 < steps.sum() < _STEPS_A_ROW * len(values) * steps.min():
            return False
    return True
