"""A table's columns as the variables of a mixture.

A variable is either continuous, a column's normal scores, or discrete: a category, a number with
few values, the pattern of a one-hot block, or a flag of a continuous column. Columns that determine
each other are readings of one variable.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.columns import ColumnProfile
from kinshap.dependence.scores import with_tails


class Reading(NamedTuple):
    """How a column, a one-hot block or a flag shows a variable."""

    column: ColumnProfile
    variable: int
    levels: Ints
    """The variable's level for each of the column's values."""


class Variables:
    """The variables of a background, continuous ones first."""

    def __init__(self, background: Background) -> None:
        alike: dict[tuple[bool, bytes], list[ColumnProfile]] = {}
        for column in background.profile:
            for each in (column, *column.flags):
                key = each.partition if each.discrete else each.ranking
                alike.setdefault((each.discrete, key), []).append(each)
        groups = sorted(alike.values(), key=lambda group: group[0].discrete)
        self.margins = [group[0].margin for group in groups if not group[0].discrete]
        """One for each continuous variable."""
        self.shares = [group[0].shares for group in groups if group[0].discrete]
        """For each discrete variable, the probabilities of its levels."""
        self.readings: list[Reading] = []
        self.leaders: list[Reading] = []
        """Each variable's first reading, whose values are in the order of its levels."""
        for k, group in enumerate(groups):
            for column in group:
                levels = np.empty(len(column.values), dtype=int)
                levels[column.codes] = group[0].codes
                self.readings.append(Reading(column.without_rows(), k, levels))
            self.leaders.append(self.readings[-len(group)])
        self.column_of_reading = np.array([r.column.columns[0] for r in self.readings], dtype=int)
        shown = [reading.variable for reading in self.readings]
        self._first_reading = np.flatnonzero(np.diff(shown, prepend=-1))
        self.n_continuous = len(self.margins)
        self._knots = {
            column.columns[0]: with_tails(column.numbers, self.margins[variable].scores)
            for column, variable, _ in self.readings
            if not column.discrete
        }
        self._serials = {
            column.columns[0]: (column.original or column).values[[0, -1]]
            for column in background.profile
            if _is_serial(column.original or column)
            and background.schema.columns[column.columns[0]].quantity is None
        }
        sizes = [1] * self.n_continuous + [len(shares) for shares in self.shares]
        self.first_slot = np.cumsum([1, *sizes])
        """A continuous variable has one slot, a discrete one has one a level. Missing is slot 0."""

    def __len__(self) -> int:
        return len(self.leaders)

    def sources(self, known: Bools) -> Ints:
        """(coalitions, variables) The first reading among the known columns, or -1."""
        n = len(self.readings)
        readings = np.where(known[:, self.column_of_reading], np.arange(n), n)
        first = np.minimum.reduceat(readings, self._first_reading, axis=1)
        return np.ascontiguousarray(np.where(first < n, first, -1))

    def read(self, rows: Floats, readings: list[Reading]) -> tuple[Floats, Ints, Ints]:
        """Scores, slots and levels, each (rows, readings). A discrete variable's score is 0."""
        scores = np.zeros((len(rows), len(readings)), dtype=np.float32)
        slots, levels = np.zeros((2, *scores.shape), dtype=np.int32)
        for k, (column, variable, level_of_code) in enumerate(readings):
            levels[:, k] = level_of_code[column.nearest(rows)]
            first = self.first_slot[variable]
            if column.discrete:
                slots[:, k] = first + levels[:, k]
                continue
            keys = column.read(rows)
            present = ~np.isnan(keys)
            scores[present, k] = np.interp(keys[present], *self._knots[column.columns[0]])
            slots[present, k] = first
        return scores, slots, levels

    def unreadable(self, rows: Floats) -> Bools:
        found = np.zeros(rows.shape, dtype=bool)
        for column, *_ in self.readings:
            found[:, column.columns] |= column.unseen(rows)[:, None]
        for k, (first, last) in self._serials.items():
            found[:, k] |= (rows[:, k] < first) | (rows[:, k] > last)
        return found


def _is_serial(column: ColumnProfile) -> bool:
    """Whether an ID counts in ones. A number past its end is then new, and not extreme."""
    if not (column.is_identifier and column.ordered):
        return False
    values = column.numbers
    return bool((values == np.floor(values)).all() and values[-1] - values[0] < 2 * len(values))
