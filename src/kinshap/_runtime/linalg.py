"""A matrix product whose rounding does not depend on the shapes.

BLAS picks its order of summation by size and threads, so through it a row's values would change
in their last digits with the rows beside it.
"""

from __future__ import annotations

import numpy as np

from kinshap._numba import kernel
from kinshap._runtime.arrays import Floats


def product(left: Floats, right: Floats) -> Floats:
    """`left @ right` for two matrices, or for two equally long stacks of matrices."""
    out = np.zeros((*left.shape[:-1], right.shape[-1]))
    if out.size and left.size:
        _accumulate(_stack(left), _stack(right), _stack(out))
    return out


def _stack(array: Floats) -> Floats:
    # Numba compiles once more for each layout, and for read-only arrays.
    if not (array.dtype == float and array.flags.carray):
        array = np.array(array, float, order="C")
    return array.reshape(-1, *array.shape[-2:])


@kernel(cache=True)
def _accumulate(left: Floats, right: Floats, out: Floats) -> None:
    n_stacked, height, depth = left.shape
    width = right.shape[2]
    whole = depth - depth % 4
    for s in range(n_stacked):
        for top in range(0, height, 32):
            bottom = min(top + 32, height)
            for k in range(0, whole, 4):
                w, x, y, z = right[s, k], right[s, k + 1], right[s, k + 2], right[s, k + 3]
                for i in range(top, bottom):
                    factors, sums = left[s, i], out[s, i]
                    a, b, c, d = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
                    for j in range(width):
                        sums[j] += (a * w[j] + b * x[j]) + (c * y[j] + d * z[j])
            for k in range(whole, depth):
                w = right[s, k]
                for i in range(top, bottom):
                    a, sums = left[s, i, k], out[s, i]
                    for j in range(width):
                        sums[j] += a * w[j]
