"""A table's columns as the variables of a mixture.

A variable is either continuous, a column's normal scores, or discrete: a category, a number with
few values, the pattern of a one-hot block, or whether a continuous column has a gap. Columns that
determine each other are readings of one variable.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from kinshap.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.scores import NormalScores

FEW_NUMBERS = 16
_MOST_LABELS = 1024
_ROWS_PER_LEVEL = 8


@dataclass(frozen=True, eq=False)
class Reading:
    """How a column, or a one-hot block, shows a variable."""

    kind: Literal["scores", "numbers", "labels", "pattern", "gap"]
    columns: Ints
    values: Floats
    """The distinct keys of the background in rising order, a gap last."""
    levels: Ints
    """The variable's level for each of the values."""
    ordered: bool
    """Whether a value that the background lacks is like its neighbours."""
    variable: int = -1

    def keys(self, rows: Floats) -> Floats:
        return _keys(self.kind, rows[:, self.columns])

    def positions(self, rows: Floats) -> Ints:
        """Where in `values` each row is, or the nearest place."""
        keys, numbers = self.keys(rows), self.values[~np.isnan(self.values)]
        nearest = np.rint(np.interp(np.nan_to_num(keys), numbers, np.arange(len(numbers))))
        return np.where(np.isnan(keys), len(self.values) - 1, nearest).astype(np.int32)

    def unreadable(self, rows: Floats) -> Bools:
        keys = self.keys(rows)
        gaps = np.isnan(keys)
        unseen = False if self.ordered else self.values[self.positions(rows)] != keys
        return np.where(gaps, not np.isnan(self.values[-1]), unseen)


class Variables:
    """The variables of a background, continuous ones first."""

    def __init__(self, background: Background) -> None:
        self.readings: list[Reading] = []
        self.margins: list[NormalScores] = []
        """One for each continuous variable."""
        self.shares: list[Floats] = []
        """For each discrete variable, the probabilities of its levels."""
        found = sorted(_readings(background), key=lambda reading: reading.kind != "scores")
        leaders: dict[tuple[bool, int], tuple[Reading, Ints]] = {}
        for reading in found:
            positions = reading.positions(background.matrix)
            continuous = reading.kind == "scores"
            partition = positions if continuous else pd.factorize(positions)[0]
            first_rows = np.empty(len(reading.values), dtype=int)
            first_rows[positions] = np.arange(len(positions))
            key = (continuous, hash(partition.tobytes()))
            if key in leaders:
                leader = leaders[key][0]
                levels = leader.positions(background.matrix[first_rows])
                self.readings.append(replace(reading, levels=levels, variable=leader.variable))
                continue
            self.readings.append(replace(reading, variable=len(leaders)))
            leaders[key] = self.readings[-1], first_rows
            if continuous:
                values = background.matrix[:, reading.columns[0]]
                present = ~np.isnan(values)
                ranks = positions[present].astype(float)
                self.margins.append(NormalScores(ranks, background.weights[present]))
            else:
                self.shares.append(np.bincount(positions, background.weights))
        self.leaders = [leader for leader, _ in leaders.values()]
        self.n_continuous = len(self.margins)
        sizes = [1] * self.n_continuous + [len(shares) for shares in self.shares]
        self.first_slot = np.cumsum([1, *sizes])
        """A continuous variable has one slot, a discrete one has one a level, and a gap slot 0."""

    def __len__(self) -> int:
        return len(self.leaders)

    def by_priority(self, columns: Ints | None) -> Ints:
        """The variables in the order in which these columns show them."""
        if columns is None:
            return np.arange(len(self))
        place = np.argsort(columns)
        readings = sorted(self.readings, key=lambda reading: place[reading.columns].min())
        return np.array(list(dict.fromkeys(reading.variable for reading in readings)), dtype=int)

    def read(self, rows: Floats, readings: list[Reading]) -> tuple[Floats, Ints, Ints]:
        """Scores, slots and levels, each (rows, readings). A discrete variable's score is 0."""
        scores = np.zeros((len(rows), len(readings)), dtype=np.float32)
        slots, levels = np.zeros((2, *scores.shape), dtype=np.int32)
        for k, reading in enumerate(readings):
            levels[:, k] = reading.levels[reading.positions(rows)]
            first = self.first_slot[reading.variable]
            if reading.kind != "scores":
                slots[:, k] = first + levels[:, k]
                continue
            keys, known = reading.keys(rows), self.margins[reading.variable].scores
            present = ~np.isnan(keys)
            scores[present, k] = np.interp(keys[present], reading.values[: len(known)], known)
            slots[present, k] = first
        return scores, slots, levels

    def unreadable(self, rows: Floats) -> Bools:
        found = np.zeros(rows.shape, dtype=bool)
        for reading in self.readings:
            found[:, reading.columns] |= reading.unreadable(rows)[:, None]
        return found


def _keys(kind: str, values: Floats) -> Floats:
    """(rows, the reading's columns) as one number a row."""
    if kind == "gap":
        return np.isnan(values[:, 0]).astype(float)
    if kind == "pattern":
        valid = ((values == 0) | (values == 1)).all(axis=1) & (values.sum(axis=1) <= 1)
        return np.where(valid, (values * np.arange(1, values.shape[1] + 1)).sum(axis=1), -1.0)
    return values[:, 0]


def _readings(background: Background) -> list[Reading]:
    matrix, found = background.matrix, []

    def reading(kind: Literal["scores", "pattern", "gap"], columns: Ints) -> Reading:
        values = np.unique(_keys(kind, matrix[:, columns]))
        return Reading(kind, columns, values, np.arange(len(values)), kind != "pattern")

    single = ~background.constant
    for block in background.one_hot_blocks:
        if single[block].any():
            found.append(reading("pattern", block))
        single[block] = False
    supported = max(3, len(matrix) // _ROWS_PER_LEVEL)
    for column in np.flatnonzero(single):
        own = reading("scores", np.array([column]))
        labelled = background.schema.columns[column].labels is not None
        most = min(_MOST_LABELS, max(FEW_NUMBERS, supported))
        if len(own.values) <= (most if labelled else min(FEW_NUMBERS, supported)):
            own = replace(own, kind="labels" if labelled else "numbers")
        elif np.isnan(own.values[-1]):
            found.append(reading("gap", own.columns))
        # Labels too many to count, such as dates, are modelled by their sorted order.
        found.append(replace(own, ordered=not labelled))
    return found
