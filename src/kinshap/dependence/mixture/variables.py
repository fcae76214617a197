"""A table's columns as the variables of a mixture.

A variable is either continuous, a column's normal scores, or discrete: a category, a number with
few values, the pattern of a one-hot block, or whether a continuous column has a gap, or a spike: a
point mass such as a code for "unknown". Columns that determine each other are readings of one
variable.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Literal

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.scores import NormalScores, with_tails

Kind = Literal["scores", "levels", "pattern", "gap", "spike"]

_FEW_NUMBERS = 16
_MOST_LABELS = 1024
_ROWS_PER_LEVEL = 8
_LEAST_SERIAL = 30
LEAST_MASS = 0.05
_LEAST_SPIKE = 0.01
_SPIKE_RATIO = 3
"""A point mass is a case of its own if it is so many times as common as any other value."""


@dataclass(frozen=True, eq=False)
class Reading:
    """How a column, or a one-hot block, shows a variable."""

    kind: Kind
    columns: Ints
    values: Floats
    """The distinct keys of the background in rising order, a gap last."""
    levels: Ints
    """The variable's level for each of the values."""
    ordered: bool
    """Whether a value that the background lacks is like its neighbours."""
    variable: int = -1
    spike: float = np.nan
    serial: bool = False
    """Whether it numbers the rows. A number past its end is then new, and not extreme."""

    @property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.values[-1]))

    @property
    def numbers(self) -> Floats:
        return self.values[: len(self.values) - self.has_gaps]

    def keys(self, rows: Floats) -> Floats:
        return _keys(self.kind, rows[:, self.columns], self.spike)

    def positions(self, rows: Floats) -> Ints:
        """Where in `values` each row is, or the nearest place."""
        keys, numbers = self.keys(rows), self.numbers
        above = numbers.searchsorted(keys).clip(max=len(numbers) - 1)
        below = (above - 1).clip(0)
        nearest = np.where(keys - numbers[below] < numbers[above] - keys, below, above)
        return np.where(np.isnan(keys), len(self.values) - 1, nearest).astype(np.int32)

    def unreadable(self, rows: Floats) -> Bools:
        keys = self.keys(rows)
        gaps = np.isnan(keys)
        unseen = False if self.ordered else self.values[self.positions(rows)] != keys
        if self.serial:
            unseen = unseen | (keys < self.values[0]) | (keys > self.values[-1])
        return np.where(gaps, not self.has_gaps, unseen)


class Variables:
    """The variables of a background, continuous ones first."""

    def __init__(self, background: Background, n_observations: float) -> None:
        self.readings: list[Reading] = []
        self.margins: list[NormalScores] = []
        """One for each continuous variable."""
        self.shares: list[Floats] = []
        """For each discrete variable, the probabilities of its levels."""
        alike: dict[tuple[bool, bytes], list[Reading]] = {}
        for reading, positions in _readings(background, n_observations):
            continuous = reading.kind == "scores"
            partition = positions if continuous else pd.factorize(positions)[0]
            group = alike.setdefault((continuous, sha256(partition.tobytes()).digest()), [])
            shares = np.bincount(positions, background.weights).astype(float)
            if group:
                examples = np.empty(len(reading.values), dtype=int)
                examples[positions] = np.arange(len(positions))
                reading = replace(reading, levels=group[0].positions(background.matrix[examples]))
            elif continuous:
                shares = shares[~np.isnan(reading.values)]
                self.margins.append(NormalScores(np.arange(len(shares), dtype=float), shares))
            else:
                self.shares.append(shares)
            group.append(reading)
        self.leaders: list[Reading] = []
        """Each variable's first reading, whose values are in the order of its levels."""
        for k, group in enumerate(sorted(alike.values(), key=lambda g: g[0].kind != "scores")):
            self.readings += [replace(reading, variable=k) for reading in group]
            self.leaders.append(self.readings[-len(group)])
        self.column_of_reading = np.array([each.columns[0] for each in self.readings], dtype=int)
        shown = [reading.variable for reading in self.readings]
        self._first_reading = np.flatnonzero(np.diff(shown, prepend=-1))
        self.n_continuous = len(self.margins)
        self._knots = {
            reading.columns[0]: with_tails(reading.numbers, self.margins[reading.variable].scores)
            for reading in self.readings
            if reading.kind == "scores"
        }
        sizes = [1] * self.n_continuous + [len(shares) for shares in self.shares]
        self.first_slot = np.cumsum([1, *sizes])
        """A continuous variable has one slot, a discrete one has one a level, and a gap slot 0."""

    def __len__(self) -> int:
        return len(self.leaders)

    def by_priority(self, columns: Ints) -> Ints:
        """The variables in the order in which these columns show them."""
        place = np.argsort(columns)
        readings = sorted(self.readings, key=lambda reading: place[reading.columns].min())
        return np.array(list(dict.fromkeys(reading.variable for reading in readings)), dtype=int)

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
        for k, reading in enumerate(readings):
            levels[:, k] = reading.levels[reading.positions(rows)]
            first = self.first_slot[reading.variable]
            if reading.kind != "scores":
                slots[:, k] = first + levels[:, k]
                continue
            keys = reading.keys(rows)
            present = ~np.isnan(keys)
            scores[present, k] = np.interp(keys[present], *self._knots[reading.columns[0]])
            slots[present, k] = first
        return scores, slots, levels

    def unreadable(self, rows: Floats) -> Bools:
        found = np.zeros(rows.shape, dtype=bool)
        for reading in self.readings:
            found[:, reading.columns] |= reading.unreadable(rows)[:, None]
        return found


def _keys(kind: Kind, values: Floats, spike: float) -> Floats:
    """(rows, the reading's columns) as one number a row."""
    if kind == "gap":
        return np.isnan(values[:, 0]).astype(float)
    if kind == "spike":
        return (values[:, 0] == spike).astype(float)
    if kind == "pattern":
        valid = ((values == 0) | (values == 1)).all(axis=1) & (values.sum(axis=1) <= 1)
        return np.where(valid, (values * np.arange(1, values.shape[1] + 1)).sum(axis=1), -1.0)
    return values[:, 0]


def _is_serial(values: Floats, n_rows: int) -> bool:
    """Each row has a whole number of its own, and most numbers in their range are taken."""
    whole = bool((values == np.floor(values)).all())
    return whole and _LEAST_SERIAL <= len(values) == n_rows and values[-1] - values[0] < 2 * n_rows


def _readings(background: Background, n_observations: float) -> Iterator[tuple[Reading, Ints]]:
    """Each reading, with the positions of the background's rows in its values."""

    def read(kind: Kind, columns: Ints, spike: float = np.nan) -> tuple[Reading, Ints]:
        keys = _keys(kind, background.matrix[:, columns], spike)
        values, positions = np.unique(keys, return_inverse=True)
        levels = np.arange(len(values))
        return Reading(kind, columns, values, levels, kind != "pattern", spike=spike), positions

    single = ~background.constant
    for block in background.one_hot_blocks:
        if single[block].any():
            yield read("pattern", block)
        single[block] = False
    supported = max(3, n_observations // _ROWS_PER_LEVEL)
    most_labels = min(_MOST_LABELS, max(_FEW_NUMBERS, supported))
    for column in np.flatnonzero(single):
        reading, positions = read("scores", np.array([column]))
        reading = replace(reading, serial=_is_serial(reading.values, len(positions)))
        labelled = background.schema.columns[column].labels is not None
        # Labels too many to count, such as dates, keep the scores of their sorted order.
        counted = len(reading.values) <= (most_labels if labelled else min(_FEW_NUMBERS, supported))
        kind: Kind = "levels" if counted else "scores"
        yield replace(reading, kind=kind, ordered=not labelled), positions
        if not counted and reading.has_gaps:
            yield read("gap", reading.columns)
        shares = np.bincount(positions, background.weights)[~np.isnan(reading.values)]
        if not counted and _has_spike(shares.astype(float), n_observations):
            yield read("spike", reading.columns, reading.values[shares.argmax()])


def _has_spike(shares: Floats, n_observations: float) -> bool:
    """Scores alone set a point mass apart only if it is large and at an end."""
    top = int(shares.argmax())
    next_most = np.delete(shares, top).max(initial=0)
    if shares[top] < max(_LEAST_SPIKE, _ROWS_PER_LEVEL / n_observations, _SPIKE_RATIO * next_most):
        return False
    beside = min(shares[:top].sum(), shares[top + 1 :].sum())
    return bool(shares[top] < LEAST_MASS or beside >= LEAST_MASS)
