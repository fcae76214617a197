"""Arrays as the kernels read them: float32, with one lane a component.

A mixture's matrices are too small for Numba to vectorise loops over them, but all components do
the same arithmetic. Lanes never mix, so their rounding depends on nothing beside them.
"""

from __future__ import annotations

import numpy as np

from kinshap._numba import LANES, aligned
from kinshap._runtime.arrays import Floats


def to_lanes(array: Floats, filler: float | None = None) -> Floats:
    """(components, ...) as (groups, ..., lanes). Spare lanes hold `filler` or the last one."""
    spare = np.repeat(array[-1:], -len(array) % LANES, axis=0)
    padded = np.concatenate([array, spare if filler is None else np.full_like(spare, filler)])
    grouped = padded.reshape(len(padded) // LANES, LANES, *array.shape[1:])
    lanes = aligned((len(grouped), *array.shape[1:], LANES), np.float32)
    lanes[:] = np.moveaxis(grouped, 1, -1)
    return lanes


def from_lanes(array: Floats, n_components: int) -> Floats:
    return np.concatenate(np.moveaxis(array, -1, 1))[:n_components]
