"""Errors of sums of values, and the ranks that errors leave certain.

Rows share their random draws, so their errors don't add in squares. A value's error has the size
of its standard error and the direction of its error draws.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.workers import slices

Z95 = 1.959963984540054
BLOCK_CELLS = 1 << 16
"""Rows are worked through in blocks of this many cells, to bound temporary arrays."""
Direction = Literal["both", "raises", "lowers"]

_ROUNDING = 1e-9
"""Values closer than this share of their row's largest are tied: exact results round too."""


def sum_draws(signed_errors: Floats, draws: Floats | None, axis: int) -> Floats:
    """Error draws of a weighted sum along `axis`, given weight × standard error for each term.

    They are NaN where a term has an error but no draws, since its correlations are unknown.
    """
    if draws is None:
        return np.full_like(signed_errors.sum(axis), np.nan)[..., None]
    draws = draws.astype(float)
    lengths = np.sqrt(np.einsum("...r,...r->...", draws, draws))
    unknown = np.where(signed_errors == 0, 0.0, np.nan)
    scales = np.divide(signed_errors, lengths, out=unknown, where=lengths > 0)
    return np.einsum("k...,k...r->...r", np.moveaxis(scales, axis, 0), np.moveaxis(draws, axis, 0))


def error_of_sum(summed_draws: Floats, worst_case: Floats) -> Floats:
    """The standard error of a sum, such that ±1.96 of it covers 95%.

    So few draws call for Student's t. The error can't pass `worst_case`, the sum of the terms'
    errors, which also stands in where correlations are unknown.
    """
    from scipy.special import stdtrit

    widening = stdtrit(summed_draws.shape[-1], 0.975) / Z95
    return np.fmin(widening * np.linalg.norm(summed_draws, axis=-1), worst_case)


def sum_features(errors: Floats, draws: Floats | None) -> tuple[Floats, Floats | None]:
    """The standard error and the error draws of each row's sum over features."""
    worst_case = errors.sum(axis=1)
    if draws is None:
        return worst_case, None
    summed = np.empty(worst_case.shape + draws.shape[-1:])
    for block in slices(len(errors), BLOCK_CELLS // max(1, errors[:1].size)):
        summed[block] = sum_draws(errors[block], draws[block], axis=1)
    return error_of_sum(summed, worst_case), np.nan_to_num(summed).astype(np.float32)


@dataclass(frozen=True, eq=False)
class AbsoluteSums:
    """Sums over rows, which give the mean of |value| and its error. Those of parts add up.

    A value far from 0 passes its error on with its sign, and such errors can cancel between rows.
    Near 0, noise can only raise |value|, and that never averages out. Each row's variance is split
    between the two by its expected sign s, as s² and 1 − s². For pure noise the second part comes
    to π/4 of a standard error, against a true bias of √(2/π), and one row keeps its own error.
    """

    n_rows: int
    size: Floats
    worst_case: Floats
    bias: Floats
    draws: Floats

    @classmethod
    def of(cls, values: Floats, errors: Floats, draws: Floats | None) -> AbsoluteSums:
        size, worst_case, bias = np.zeros((3, *values.shape[1:]))
        summed = np.zeros((*size.shape, 1 if draws is None else draws.shape[-1]))
        for block in slices(len(values), BLOCK_CELLS // size.size):
            value, error = values[block], errors[block]
            size += np.abs(value).sum(axis=0)
            if not error.any():
                continue
            sign = _expected_sign(value, error)
            summed += sum_draws(sign * error, None if draws is None else draws[block], axis=0)
            worst_case += (np.abs(sign) * error).sum(axis=0)
            bias += (np.sqrt(1 - sign**2) * error).sum(axis=0)
        return cls(len(values), size, worst_case, bias, summed)

    def __add__(self, other: AbsoluteSums) -> AbsoluteSums:
        return AbsoluteSums(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    def means(self) -> tuple[Floats, Floats]:
        """The mean of |value|, and its root-mean-square error."""
        spread = error_of_sum(self.draws, self.worst_case) if self.worst_case.any() else 0.0
        return self.size / self.n_rows, np.hypot(spread, self.bias) / self.n_rows


def _expected_sign(values: Floats, errors: Floats) -> Floats:
    from scipy.special import erf

    return erf(np.divide(values, np.sqrt(2) * errors, out=np.zeros_like(values), where=errors > 0))


def rank_features(
    values: Floats, errors: Floats, draws: Floats | None, k: int, direction: Direction
) -> tuple[Ints, Bools, Bools]:
    """For (rows, features) values: the feature at each rank, whether it is listed, and certain."""
    rows, features = values.shape
    order = np.empty((rows, k), dtype=np.intp)
    listed, certain = np.ones((2, rows, k), dtype=bool)
    for block in slices(rows, BLOCK_CELLS // features):
        value, error = values[block], errors[block]
        signs: Floats = np.full(value.shape, -1.0 if direction == "lowers" else 1.0)
        if direction == "both":
            signs = np.copysign(signs, value)
        scores = signs * value
        order[block] = top = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        rounding = _ROUNDING * np.abs(value).max(axis=1, keepdims=True)
        pairs = _Pairs(scores, signs * error, None if draws is None else draws[block], rounding)
        for rank in range(k):
            certain[block, rank] = pairs.stands_apart(top[:, rank], direction == "both")
        certain[block] &= ~np.isnan(error).any(axis=1, keepdims=True)
        if direction != "both":
            top_scores = np.take_along_axis(scores, top, axis=1)
            listed[block] = top_scores > rounding
            certain[block] &= top_scores > Z95 * np.take_along_axis(error, top, axis=1)
    return order, listed, certain


class _Pairs:
    """Tests of one feature's score against every other's, in a block of rows."""

    def __init__(
        self, scores: Floats, signed_errors: Floats, draws: Floats | None, rounding: Floats
    ) -> None:
        self.scores, self.signed_errors, self.draws = scores, signed_errors, draws
        self.rounding = rounding
        self.errors = np.abs(signed_errors)

    def stands_apart(self, feature: Ints, either_sign: bool) -> Bools:
        every = np.arange(len(feature))
        score, error = self.scores[every, feature, None], self.errors[every, feature, None]
        close = np.abs(score - self.scores) <= Z95 * (error + self.errors) + self.rounding
        close[every, feature] = False
        if self.draws is None:
            return ~close.any(axis=1)
        # Only pairs that the worst correlation could swap need their draws.
        row, other = np.nonzero(close)
        pair = np.stack([feature[row], other])
        scores, errors = self.scores[row, pair], self.signed_errors[row, pair]
        draws, worst_case = self.draws[row, pair], np.abs(errors).sum(axis=0)
        apart = np.ones(len(feature), dtype=bool)
        # In size, the weaker value can also overtake by changing its sign.
        for sign in (-1, 1) if either_sign else (-1,):
            weights = np.array([[1], [sign]])
            margin = Z95 * error_of_sum(sum_draws(weights * errors, draws, axis=0), worst_case)
            difference = np.abs((weights * scores).sum(axis=0))
            apart[row[difference <= margin + self.rounding[row, 0]]] = False
        return apart
