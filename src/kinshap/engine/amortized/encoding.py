"""Rows as the network's inputs, and the rows that are too unlike the background for it."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import slices
from kinshap.dependence import Background
from kinshap.dependence.background import same_values
from kinshap.dependence.columns import ColumnProfile

UNUSUAL_SHARE = 0.0005
"""Each test for unusual rows fails this share of the background."""
BLOCK_ROWS = 1024

_KNOTS = np.linspace(-4, 4, 33)
_RAMPS = ndtri(np.linspace(0, 1, 17).clip(0.005, 0.995))
"""The scores between which each input of a number rises from 0 to 1."""
_MOST_LEVELS = 32
_COMMON_LEVEL = 0.02
_TAIL = 0.01
_PRIOR_ROWS = 10
_RIDGE = 1e-3


class RowEncoder:
    """Works on ranks and labels, so a column's units change nothing."""

    def __init__(self, background: Background, outputs: Floats, sample: Floats) -> None:
        """`outputs` are standardised predictions, and `sample` has rows of the background."""
        self._constant = np.flatnonzero(background.constant)
        self._first = background.matrix[0, self._constant]
        self._columns: list[_Number | _Levels] = []
        for column in background.profile:
            if column.ordered:
                self._columns.append(_Number(column))
            levels = column.flags if column.ordered and not column.discrete else [column]
            self._columns += [_Levels(each, background, outputs) for each in levels]
        ends = np.cumsum([column.width for column in self._columns])
        self.n_inputs = int(ends[-1])
        self._parts = [slice(e - c.width, e) for c, e in zip(self._columns, ends, strict=True)]
        self._broad: Ints = np.concatenate(
            [part.start + c.broad for c, part in zip(self._columns, self._parts, strict=True)]
        )
        parts = slices(len(sample), BLOCK_ROWS)
        self._measure_spread(np.vstack([self._read(sample[p])[0][:, self._broad] for p in parts]))

    def encode(self, rows: Floats) -> tuple[Floats, Bools]:
        """(rows, inputs), and whether each row is like the background's."""
        inputs, usual = self._read(rows)
        usual &= self._distances(inputs[:, self._broad]) <= self._furthest
        return inputs, usual

    def _read(self, rows: Floats) -> tuple[Floats, Bools]:
        inputs = np.empty((self.n_inputs, len(rows)))
        usual = np.asarray(same_values(rows[:, self._constant], self._first).all(axis=1))
        for column, part in zip(self._columns, self._parts, strict=True):
            usual &= column.write(rows, inputs[part])
        return inputs.T, usual

    def _measure_spread(self, scores: Floats) -> None:
        """For the Mahalanobis distance, which is large for an unusual combination of values."""
        self._centre = scores.mean(axis=0)
        centred = scores - self._centre
        covariance = product(centred.T, centred) / len(scores)
        covariance += np.diag(_RIDGE * np.maximum(np.diag(covariance), _COMMON_LEVEL))
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        self._furthest = np.quantile(self._distances(scores), 1 - UNUSUAL_SHARE, method="higher")

    def _distances(self, scores: Floats) -> Floats:
        whitened = product(scores - self._centre, self._whitening)
        return product(np.square(whitened), np.ones((scores.shape[1], 1)))[:, 0]


class _Number:
    """A number's normal score, and a ramp for each sixteenth of its distribution."""

    broad = np.zeros(1, dtype=int)
    """Which of its inputs count in a row's distance."""

    def __init__(self, column: ColumnProfile) -> None:
        self._column, numbers, margin = column.without_rows(), column.numbers, column.margin
        knots = np.unique(margin.scores.searchsorted(_KNOTS).clip(max=len(numbers) - 1))
        self._numbers, self._scores = numbers[knots], margin.scores[knots]
        self.width = 1 if column.discrete else len(_RAMPS)
        # Fresh rows set new records all the time, so the range ends half a tail further out.
        ends, inner = numbers[[0, -1]], numbers[margin.cumulative.searchsorted([_TAIL, 1 - _TAIL])]
        self._range = ends + (ends / 2 - inner / 2)

    def write(self, rows: Floats, out: Floats) -> Bools:
        values = self._column.read(rows)
        missing = np.isnan(values)
        out[0] = np.where(missing, 0.0, np.interp(values, self._numbers, self._scores))
        if self.width > 1:
            np.clip((out[0] - _RAMPS[:-1, None]) / np.diff(_RAMPS)[:, None], 0, 1, out=out[1:])
        within = (values >= self._range[0]) & (values <= self._range[1])
        return within | (missing & self._column.has_missing)


class _Levels:
    """An indicator for each common level. Where there are more, also the level's mean output."""

    def __init__(self, column: ColumnProfile, background: Background, outputs: Floats) -> None:
        self._column, shares = column.without_rows(), column.shares
        ranked = np.argsort(-shares.round(12), kind="stable")
        # The commonest level is the one for which no indicator is set.
        shown = ranked[1 : 1 + _MOST_LEVELS]
        self._table = (shown[:, None] == np.arange(len(shares))).astype(float)
        if len(shown) + 1 < len(shares):
            sums = [np.bincount(column.codes, background.weights * own) for own in outputs.T]
            means = np.array(sums) / (shares + _PRIOR_ROWS / background.n_observations)
            self._table = np.vstack([self._table, means])
        self.width = len(self._table)
        is_scored = column.kind == "number" and not column.has_missing
        self.broad = np.flatnonzero((shares[shown] >= _COMMON_LEVEL) & (not is_scored))
        rare = UNUSUAL_SHARE / len(background.profile)
        self._is_usual = np.ones(len(shares), dtype=bool)
        self._is_usual[ranked[::-1]] = np.cumsum(shares[ranked[::-1]]) > rare

    def write(self, rows: Floats, out: Floats) -> Bools:
        column = self._column
        values, codes = column.read(rows), column.nearest(rows)
        out[:] = self._table[:, codes]
        known = np.append(column.numbers, np.nan)[codes]
        return self._is_usual[codes] & ((values == known) | (np.isnan(values) & np.isnan(known)))
