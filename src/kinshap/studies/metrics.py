"""How close some Shapley values are to others. Both are (rows, features[, outputs])."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Floats

_DIGITS = 9
"""Values that agree to this many digits of their row's largest are tied."""


def mean_absolute_error(values: Floats, reference: Floats) -> float:
    return float(np.abs(values - reference).mean())


def skill_score(error: float, baseline: float) -> float:
    """1 is perfect, 0 is the baseline's error, and below 0 is worse. NaN if that error is 0."""
    return 1 - error / baseline if baseline > 0 else np.nan


def kendall_tau(values: Floats, reference: Floats) -> float:
    """The mean over rows of tau-b between the signed values.

    Rows whose reference values are all tied are left out, and values that are all tied score 0.
    """
    from scipy.stats import kendalltau

    taus = [
        kendalltau(own, true, method="asymptotic" if len(own) > 2 else "auto").statistic
        if np.ptp(own)
        else 0.0
        for own, true in zip(_rankable(values), _rankable(reference), strict=True)
        if np.ptp(true)
    ]
    return float(np.mean(taus)) if taus else np.nan


def top_k_agreement(values: Floats, reference: Floats, k: int) -> float:
    """The share of each row's k largest absolute values that are the reference's too, or tied."""
    own, true = np.abs(_rankable(values)), np.abs(_rankable(reference))
    k = min(k, own.shape[1])
    chosen = np.take_along_axis(true, np.argsort(-own, axis=1, kind="stable")[:, :k], axis=1)
    least = np.sort(true, axis=1)[:, -k, None]
    places_for_ties = k - (true > least).sum(axis=1)
    hits = (chosen > least).sum(axis=1) + np.minimum((chosen == least).sum(axis=1), places_for_ties)
    return float(hits.mean() / k)


def _rankable(values: Floats) -> Floats:
    """(rows × outputs, features), without the rounding that would break ties."""
    lines = np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])
    largest = np.abs(lines).max(axis=1, keepdims=True)
    return (lines / np.where(largest > 0, largest, 1)).round(_DIGITS)
