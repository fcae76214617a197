"""What makes single draws of background rows less noisy: their rarity, and control variates."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.dependence.background import Background

N_CONTROLS = 3
_CLIP = 3.0
"""Controls are bounded, so that one rare row can't steer the regression on them."""
_BLOCK_CELLS = 2**16


class Profile:
    """The background's columns, a few at a time."""

    def __init__(self, background: Background) -> None:
        columns, self._weights = background.matrix.T, background.weights
        n_columns, n_rows = columns.shape
        self._is_category = np.array([c.kind == "category" for c in background.schema.columns])
        self._centres, self._spreads = np.zeros((n_columns, 1)), np.ones((n_columns, 1))
        self._has_gaps = np.zeros(n_columns, dtype=bool)
        self._common = np.zeros((n_columns, N_CONTROLS))
        self._means, self._scales = np.empty((2, N_CONTROLS, n_columns))
        self.rarity: Floats = np.zeros(n_rows)
        """(rows,) The sum of squared standard scores, and of labels' and gaps' inverse shares."""
        for part in slices(n_columns, _BLOCK_CELLS // n_rows):
            self._describe(columns[part], part)

    def controls(self, rows: Floats) -> Floats:
        """(columns, rows, N_CONTROLS) with mean 0 and at most unit variance on the background."""
        raw = self._raw(rows.T, self._scores(rows.T, slice(None)), slice(None))
        return ((raw - self._means[..., None]) / self._scales[..., None]).transpose(1, 2, 0)

    def _describe(self, values: Floats, part: slice) -> None:
        gaps = np.isnan(values)
        self._has_gaps[part] = has_gaps = gaps.any(axis=1)
        is_category = self._is_category[part]
        for k in np.flatnonzero(is_category | has_gaps):
            codes = np.where(gaps[k], 0, values[k] + 1) if is_category[k] else gaps[k]
            self._count_labels(codes.astype(int), part.start + k)
        observed = np.maximum(self._mean(~gaps), 1e-300)[:, None] if has_gaps.any() else 1.0
        self._centres[part] = centres = self._mean(_without_gaps(values.copy()))[:, None] / observed
        spreads = np.sqrt(self._mean(_without_gaps(values - centres) ** 2)[:, None] / observed)
        # An infinite spread gives labels and constants scores of 0.
        varies = (spreads > 1e-12 * np.abs(centres)) & ~is_category[:, None]
        self._spreads[part] = np.where(varies, spreads, np.inf)
        scores = self._scores(values, part)
        self.rarity += np.einsum("cr,cr->r", scores, scores)
        raw = self._raw(values, scores, part)
        self._means[:, part] = means = self._mean(raw)
        variances = self._mean(np.square(raw, out=raw)) - means**2
        self._scales[:, part] = np.sqrt(np.maximum(variances, 0.05))

    def _count_labels(self, codes: Ints, column: int) -> None:
        shares = np.bincount(codes, self._weights, N_CONTROLS)
        self.rarity += (1 / shares[codes] - 1) / max(1, int(np.count_nonzero(shares)) - 1)
        self._common[column] = np.argsort(-shares.round(12), kind="stable")[:N_CONTROLS] - 1

    def _mean(self, values: Floats) -> Floats:
        return np.einsum("...r,r->...", values, self._weights)

    def _scores(self, values: Floats, part: slice) -> Floats:
        return _without_gaps((values - self._centres[part]) / self._spreads[part])

    def _raw(self, values: Floats, scores: Floats, part: slice) -> Floats:
        """(N_CONTROLS, columns, rows) Bent scores, a gap's flag, or the commonest labels' flags."""
        raw = np.empty((N_CONTROLS, *values.shape))
        np.abs(scores.clip(-_CLIP, _CLIP, out=raw[0]), out=raw[1])
        scores.clip(-0.7, 0.7, out=raw[2])
        has_gaps, is_category = self._has_gaps[part], self._is_category[part]
        raw[2, has_gaps] = np.isnan(values[has_gaps])
        codes = np.fmax(values[is_category], -1)
        raw[:, is_category] = codes == self._common[part][is_category].T[..., None]
        return raw


def _without_gaps(values: Floats) -> Floats:
    values[np.isnan(values)] = 0
    return values
