"""Columns that say the same thing, such as a duplicate or one quantity in two units."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.neighbours.codes import Coding


class Twins:
    """A donor matches a known column only roughly, so that column's twins are set from it."""

    def __init__(self, matrix: Floats, columns: Ints) -> None:
        self.columns = columns
        self._lookups = [np.unique(matrix[:, column], return_index=True) for column in columns]

    def match(self, rows: Floats) -> Ints:
        """(columns, rows) A background row with the nearest value in each of the columns."""
        matches = np.empty((len(self.columns), len(rows)), dtype=int)
        for k, (values, holders) in enumerate(self._lookups):
            own, numbers = rows[:, self.columns[k]], values[~np.isnan(values)]
            nearest = (numbers[1:] / 2 + numbers[:-1] / 2).searchsorted(own)
            matches[k] = holders[np.where(np.isnan(own), -1, nearest)]
        return matches

    def complete(self, matrix: Floats, matches: Ints, known: Bools, out: Floats) -> None:
        """`known` is (draws, all columns), and `out` is (all columns, draws, rows)."""
        known = known[:, self.columns]
        source, any_known = known.argmax(axis=1), known.any(axis=1)
        for k, column in enumerate(self.columns):
            draws = np.flatnonzero(any_known & ~known[:, k])
            out[column, draws] = matrix[matches, column][source[draws]]


def find_twins(matrix: Floats, coding: Coding) -> list[Twins]:
    families = defaultdict(list)
    for variable in coding.variables:
        if variable.fingerprint is not None:
            families[variable.fingerprint].append(variable.columns[0])
    return [Twins(matrix, np.array(columns)) for columns in families.values() if len(columns) > 1]
