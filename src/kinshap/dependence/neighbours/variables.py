"""A column, or a one-hot block, as small integers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from hashlib import sha256

import numpy as np
import pandas as pd
from scipy.special import ndtr

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.base import NotApplicable
from kinshap.dependence.scores import NormalScores

MAX_VARIABLES = 2000
N_BINS = 32
GAP_BIN = N_BINS - 1
STEPS = 40
"""Positions to one standard deviation of the normal scores."""
FAR = 100
"""No two positions count as further apart than this. Categories are this far apart, as are gaps."""

REACH = 4 * STEPS
_LEVELS = 256
N_TRAITS = 8
_INDICATOR = 1.5


class Variable(ABC):
    """A column that varies, or a one-hot block. Its values have codes, and each code has a bin."""

    columns: Ints
    positions: Ints
    """(codes,)"""
    bins: Ints
    """(codes,)"""
    traits: Floats
    """(bins, traits) Numbers that describe a bin: what is worth predicting of the variable."""
    groups: Ints
    """(bins,) A few runs of bins."""
    n_values: int
    fingerprint: bytes | None = None
    """Equal for numbers that rank the rows alike, and for categories that part them alike."""

    @abstractmethod
    def codes(self, matrix: Floats) -> Ints:
        """(rows,)"""

    @abstractmethod
    def unreadable(self, matrix: Floats) -> Bools:
        """(rows,) Where the value is like none in the background."""


class Number(Variable):
    def __init__(self, background: Background, column: int) -> None:
        self.columns = np.array([column])
        values = background.matrix[:, column]
        present = ~np.isnan(values)
        self._has_gaps = not present.all()
        margin = NormalScores(values[present], background.weights[present])
        self.fingerprint = sha256(present.tobytes() + margin.positions.tobytes()).digest()
        # Values between these knots are interpolated, and a long column needs few of them.
        steps = np.rint(margin.scores * STEPS)
        knots = np.ones(len(steps), dtype=bool)
        knots[1:-1] = steps[:-2] != steps[2:]
        self._values, self._steps = margin.values[knots], steps[knots].clip(-REACH, REACH)
        self.n_values = len(steps)
        line = np.arange(-REACH, REACH + 1)
        self.positions = np.append(line, REACH + FAR)
        taken = np.unique(self._steps)
        if len(taken) <= GAP_BIN:
            bins = ((taken[1:] + taken[:-1]) / 2).searchsorted(line)
        else:
            # Narrower in the tails than quantiles would be.
            bins = (ndtr(line / STEPS / 1.3) * GAP_BIN).astype(int)
        self.bins = np.append(bins, GAP_BIN)
        self.groups = np.append(np.arange(GAP_BIN) // -(-(bins.max() + 1) // 8), 8).clip(0, 8)
        in_bin = self.bins[np.rint(steps.clip(-REACH, REACH)).astype(int) + REACH]
        shares = np.bincount(in_bin, margin.shares, N_BINS)
        self.traits = np.zeros((N_BINS, N_TRAITS))
        self.traits[:, 0] = np.bincount(in_bin, margin.shares * margin.scores, N_BINS)
        self.traits[:, 0] /= np.where(shares > 0, shares, 1)
        self.traits[GAP_BIN, 1] = _INDICATOR

    def codes(self, matrix: Floats) -> Ints:
        values = matrix[:, self.columns[0]]
        steps = np.rint(np.interp(values, self._values, self._steps).round(6))
        return np.where(np.isnan(values), REACH + 1, steps).astype(np.int16) + REACH

    def unreadable(self, matrix: Floats) -> Bools:
        return np.isnan(matrix[:, self.columns[0]]) & (not self._has_gaps)


class Category(Variable):
    """Levels are coded from the commonest down. Among many, lone ones share the last code."""

    def __init__(self, background: Background, columns: Ints) -> None:
        self.columns = columns
        levels = self._levels(background.matrix)
        shares, rows = np.bincount(levels, background.weights), np.bincount(levels)
        self.n_values = int(np.count_nonzero(rows))
        is_common = (rows > 1) | ((rows == 1) & (self.n_values <= N_BINS))
        ranked = np.argsort(-shares.round(12), kind="stable")
        ranked = ranked[is_common[ranked]][: _LEVELS - 1]
        self._has_others = len(ranked) < self.n_values
        self._code_of_level = np.full(len(shares) + 1, _LEVELS - 1, np.int16)
        self._code_of_level[ranked] = np.arange(len(ranked))
        if len(columns) == 1 and not self._has_others:
            self.fingerprint = sha256(pd.factorize(levels)[0].tobytes()).digest()
        self.positions = np.arange(_LEVELS) * FAR
        self.bins = np.arange(_LEVELS).clip(0, N_BINS - 1)
        self.groups = np.arange(N_BINS).clip(0, 15)
        self.traits = _INDICATOR * np.eye(N_BINS, N_TRAITS)

    def _levels(self, matrix: Floats) -> Ints:
        """A gap, or a block with no 1, is level 0."""
        values = matrix[:, self.columns]
        if len(self.columns) == 1:
            return np.nan_to_num(values[:, 0] + 1).astype(int)
        return ((values == 1) * np.arange(1, len(self.columns) + 1)).max(axis=1)

    def codes(self, matrix: Floats) -> Ints:
        return self._code_of_level.take(self._levels(matrix), mode="clip")

    def unreadable(self, matrix: Floats) -> Bools:
        return (self.codes(matrix) == _LEVELS - 1) & (not self._has_others)


def find_variables(background: Background, name: str) -> list[Variable]:
    single = ~background.constant
    blocks = [block for block in background.one_hot_blocks if single[block].any()]
    for block in blocks:
        single[block] = False
    if (count := single.sum() + len(blocks)) > MAX_VARIABLES:
        raise NotApplicable(
            f'dependence="{name}" takes at most {MAX_VARIABLES:,} columns that vary, and the '
            f'background has {count:,}. Use dependence="marginal".'
        )
    variables: list[Variable] = [Category(background, block) for block in blocks]
    for column in np.flatnonzero(single):
        if background.schema.columns[column].kind == "category":
            variables.append(Category(background, np.array([column])))
        else:
            variables.append(Number(background, int(column)))
    return variables
