"""The errors of learned values, from those on held-out rows.

An error's size follows the value, the row's other values and how far they missed their total. Its
direction is that of the errors in the nearest held-out rows. So what is off in a whole group of
rows stays off in their mean.
"""

from __future__ import annotations

from math import ceil

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import slices
from kinshap.engine.amortized.learner import Learned, inverse, sum_players
from kinshap.methods import Estimate
from kinshap.methods.fit_error import N_ERROR_DRAWS
from kinshap.results.uncertainty import Z95

_BLOCK_ROWS = 128
_LEAST_FLAT = 0.1
"""The least share of the error that every row has, however small its values."""


class ErrorModel:
    def __init__(self, learned: Learned, sampled: Estimate) -> None:
        """Both are of the held-out rows. The sampled values' own noise counts as error."""
        sizes = np.abs(learned.values).mean(axis=0)
        self._value_units = inverse(sizes)
        self._row_units = inverse(sizes.sum(axis=0))
        self._miss_units = inverse(learned.misses.mean(axis=0))
        self._anchors = self._place(learned.values).T
        self._lengths = np.square(self._anchors).sum(axis=0) / 2
        signs = self._signs(learned)

        residuals = learned.values - sampled.values
        self._learning = _Size(np.maximum(np.abs(residuals), sampled.std_errors), signs, True)
        residuals = residuals * inverse(self._learning.predict(signs))
        neighbours = np.argsort(-self._nearness(learned.values), axis=1, kind="stable")
        self._draws = _of_unit_length(np.moveaxis(residuals[neighbours[:, :N_ERROR_DRAWS]], 1, -1))
        self._fit = None
        if (draws := sampled.fit_draws) is not None:
            fit_errors = np.sqrt(np.square(draws, dtype=float).sum(axis=-1))
            self._fit = _Size(fit_errors, signs, False), _of_unit_length(draws)

    def estimate(self, learned: Learned) -> Estimate:
        blocks = (learned.values[part] for part in slices(len(learned.values), _BLOCK_ROWS))
        nearest = np.concatenate([self._nearness(block).argmax(axis=1) for block in blocks])
        signs = self._signs(learned)
        estimate = Estimate.exact(learned.values)
        estimate.std_errors = self._learning.predict(signs)
        estimate.error_draws = _scaled(self._draws[nearest], estimate.std_errors)
        if self._fit is not None:
            estimate.fit_draws = _scaled(self._fit[1][nearest], self._fit[0].predict(signs))
        return estimate

    def _signs(self, learned: Learned) -> list[Floats]:
        """What goes with a large error, each with mean 1 on the held-out rows."""
        sizes = np.abs(learned.values)
        by_row = sum_players(sizes) * self._row_units, learned.misses * self._miss_units
        return [np.ones(1), sizes * self._value_units, *(each[:, None] for each in by_row)]

    def _place(self, values: Floats) -> Floats:
        return (values * self._row_units).reshape(len(values), -1)

    def _nearness(self, values: Floats) -> Floats:
        """(rows, held-out rows) Higher where their values are closer."""
        nearness = product(self._place(values), self._anchors)
        nearness -= self._lengths
        return nearness


class _Size:
    """A factor for each feature and output, times one mix of the signs of a large error."""

    def __init__(self, errors: Floats, signs: list[Floats], are_residuals: bool) -> None:
        """`errors` are absolute residuals, or else standard errors."""
        from scipy.optimize import nnls

        relative = errors * inverse(errors.mean(axis=0))
        design = np.stack([np.broadcast_to(sign, errors.shape).ravel() for sign in signs], axis=1)
        weights = np.ones(len(design))
        for _ in range(3):
            # Large errors also vary more, so they get less weight.
            self._mix = nnls(design * weights[:, None], relative.ravel() * weights)[0]
            self._mix[0] = max(self._mix[0], _LEAST_FLAT)
            weights = 1 / product(design, self._mix[:, None])[:, 0]
        ratios = errors * weights.reshape(errors.shape)
        if are_residuals:
            # The rank of split conformal prediction.
            rank = min(len(ratios), ceil(0.95 * (len(ratios) + 1)))
            self._factors = np.sort(ratios, axis=0)[rank - 1] / Z95
        else:
            self._factors = np.sqrt(np.mean(ratios**2, axis=0))

    def predict(self, signs: list[Floats]) -> Floats:
        return self._factors * sum(w * sign for w, sign in zip(self._mix, signs, strict=True))


def _of_unit_length(draws: Floats) -> Floats:
    lengths = np.sqrt(np.square(draws, dtype=float).sum(axis=-1, keepdims=True))
    alike = np.full(draws.shape, N_ERROR_DRAWS**-0.5)
    return np.divide(draws, lengths, out=alike, where=lengths > 0).astype(np.float32)


def _scaled(directions: Floats, errors: Floats) -> Floats:
    directions *= errors.astype(np.float32)[..., None]
    return directions
