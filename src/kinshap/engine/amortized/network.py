"""A network of one hidden layer, in NumPy. It predicts with ordered sums, so rows don't interact.

Each output is a + b·guess, where the network gives a and b, and the guess is a cheap value of the
same feature from another game. Without guesses it is a alone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from kinshap._runtime.arrays import Floats
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import one_thread

_HIDDEN = 128
_BATCH_ROWS, _EPOCHS, _FEWEST_STEPS, _WARM_UP = 256, 14, 400, 50
_RATE, _MOMENTUM, _SQUARES = 0.01, 0.9, 0.99
_MEMORY_EPOCHS = 2.0
"""Weights decay within so many passes, since the targets are noisy."""
_HUBER = 4.0
"""A residual counts for at most so many of the targets' standard deviations."""


@dataclass(frozen=True, eq=False)
class Network:
    centre: Floats
    first: Floats
    """(inputs + 1, hidden units + heads) The heads also read the inputs directly."""
    second: Floats
    """(hidden units, heads)"""

    def predict(self, inputs: Floats, guesses: Floats) -> Floats:
        """(rows, outputs). `guesses` has that shape too, or no columns."""
        sums = product(inputs - self.centre, self.first[:-1]) + self.first[-1]
        heads = product(np.maximum(sums[:, :_HIDDEN], 0), self.second) + sums[:, _HIDDEN:]
        return _combine(heads, guesses)


def train(inputs: Floats, guesses: Floats, targets: Floats, rng: np.random.Generator) -> Network:
    """By AdamW on the squared error, with a rate that falls to 0. Targets are about 1 in size."""
    centre, (n_rows, n_inputs) = inputs.mean(axis=0, dtype=float).astype(np.float32), inputs.shape
    x = np.ones((_BATCH_ROWS, n_inputs + 1), np.float32)
    guesses, targets = guesses.astype(np.float32), targets.astype(np.float32)
    n_heads = targets.shape[1] + guesses.shape[1]
    first = np.zeros((n_inputs + 1, _HIDDEN + n_heads), np.float32)
    first[:-1, :_HIDDEN] = rng.normal(size=(n_inputs, _HIDDEN)) / np.sqrt(n_inputs)
    second = np.zeros((_HIDDEN, n_heads), np.float32)
    states = [(each, np.zeros_like(each), np.zeros_like(each)) for each in (first, second)]
    n_steps = max(_FEWEST_STEPS, _EPOCHS * n_rows // _BATCH_ROWS)
    decay = _EPOCHS / (_MEMORY_EPOCHS * n_steps)
    # BLAS rounds differently on each number of threads, and training magnifies that.
    with one_thread(ThreadpoolController()):
        for step in range(1, n_steps + 1):
            rows = rng.integers(n_rows, size=_BATCH_ROWS)
            np.subtract(inputs[rows], centre, out=x[:, :-1])
            gradients = _gradients(first, second, x, guesses[rows], targets[rows])
            pace = min(step / _WARM_UP, 1 - (step - 1) / n_steps)
            rate = _RATE * pace * (1 - _SQUARES**step) ** 0.5
            for (weights, mean, square), gradient in zip(states, gradients, strict=True):
                mean += (1 - _MOMENTUM) * (gradient - mean)
                square += (1 - _SQUARES) * (np.square(gradient) - square)
                weights *= 1 - pace * decay
                weights -= rate * mean / (np.sqrt(square) + 1e-6)
    return Network(centre, first.astype(float), second.astype(float))


def _gradients(
    first: Floats, second: Floats, x: Floats, guesses: Floats, targets: Floats
) -> tuple[Floats, Floats]:
    sums = x @ first
    hidden = np.maximum(sums[:, :_HIDDEN], 0)
    residuals = _combine(hidden @ second + sums[:, _HIDDEN:], guesses) - targets
    residuals = residuals.clip(-_HUBER, _HUBER)
    at_heads = np.hstack([residuals, residuals[:, : guesses.shape[1]] * guesses])
    at_hidden = (at_heads @ second.T) * (hidden > 0)
    return x.T @ np.hstack([at_hidden, at_heads]), hidden.T @ at_heads


def _combine(heads: Floats, guesses: Floats) -> Floats:
    width = guesses.shape[1]
    return heads[:, :width] + heads[:, width:] * guesses if width else heads
