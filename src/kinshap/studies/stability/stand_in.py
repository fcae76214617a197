"""How small a resample can be and still stand in for a large one.

Its mean and covariance are right at any size. But where a few rows carry a feature's effect, most
small resamples miss them all, and the spread over the repeats would often read as 0.
"""

from __future__ import annotations

import numpy as np

from kinshap.studies.stability.replay import Replay
from kinshap.studies.stability.resampling import Resampler

_LEAST_ROWS = 100
_PROBED_ROWS = 2**16
_LEAST_SHARE = 0.2
"""Below this share of the largest spread, the error of the computation hides a spread anyway."""


def count_stand_in_rows(replay: Replay, resampler: Resampler) -> int:
    """As many rows as the kurtosis of the effects: a rare flag is then in most resamples."""
    rows = slice(None, None, -(-len(resampler.weights) // _PROBED_ROWS))
    weights = np.array([resampler.probabilities(each)[rows] for each in resampler.balances])
    weights /= weights.sum(axis=1, keepdims=True)
    moments = []
    for effect in replay.effects(rows):
        effect = effect / np.where(replay.problem.scale > 0, replay.problem.scale, np.inf)
        centred = effect - np.einsum("br,rk->bk", weights, effect)[:, None]
        moments.append([np.einsum("br,brk->bk", weights, centred**power) for power in (2, 4)])
    second, fourth = np.swapaxes(moments, 0, 1)
    matters = second > _LEAST_SHARE**2 * second.max(axis=0)
    kurtosis = (fourth[matters] / second[matters] ** 2).max(initial=_LEAST_ROWS)
    return int(float(f"{kurtosis:.2g}"))
