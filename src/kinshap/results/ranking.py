"""Each row's strongest features, and which of those ranks the errors leave certain."""

from __future__ import annotations

from typing import Literal

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.results.uncertainty import BLOCK_CELLS, Z95, error_of_sum, sum_draws

Direction = Literal["both", "raises", "lowers"]

_ROUNDING = 1e-9
"""Values closer than this share of their row's largest are tied: exact results round too."""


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
            gap = np.abs((weights * scores).sum(axis=0))
            apart[row[gap <= margin + self.rounding[row, 0]]] = False
        return apart
