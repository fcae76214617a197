"""Vector instructions against NumPy, in both precisions."""

import numpy as np
import pytest
from numba.core.errors import TypingError

from kinshap._numba import LANES, kernel, larger, load, log, smaller, sqrt, store, store_transposed


@kernel
def calculate(given, out):
    a, b = load(given, 0), load(given, (1, 0))
    for row, result in enumerate(
        (a + b, a - b, a * b, a / b, larger(a, b), smaller(a, b), sqrt(a), log(a))
    ):
        store(out, row, result)


@kernel
def transpose(block, out):
    store_transposed(out, 1, 2, block, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_equals_numpys(dtype):
    a, b = given = np.random.default_rng(0).uniform(0.1, 9, (2, LANES)).astype(dtype)
    calculate(given, out := np.zeros((8, LANES), dtype))
    exact = [a + b, a - b, a * b, a / b, np.maximum(a, b), np.minimum(a, b), np.sqrt(a)]
    np.testing.assert_array_equal(out[:-1], exact)
    np.testing.assert_array_max_ulp(out[-1], np.log(a), 4)


def test_a_transposed_block_leaves_the_vectors_between_alone():
    block = np.arange(LANES**2, dtype=np.float32).reshape(LANES, LANES)
    transpose(block, out := np.full((2 * LANES, LANES), -1, np.float32))
    np.testing.assert_array_equal(out[1::2], block.T)
    assert (out[::2] == -1).all()


def test_a_vector_is_not_stored_in_an_array_of_the_other_precision():
    with pytest.raises((TypingError, NotImplementedError), match="KinshapVector"):
        calculate(np.ones((2, LANES)), np.zeros((8, LANES), np.float32))
