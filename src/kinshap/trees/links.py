"""From the sum of the trees to a model's output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import ndtr

from kinshap._runtime.arrays import Floats


def _softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max(axis=0))
    # NumPy's own sum would add a lone row's classes in another order.
    return weights / reduce(np.add, weights)


_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda scores: scores,
    "logistic": lambda scores: 1 / (1 + np.exp(-scores)),
    "probit": ndtr,
    "cloglog": lambda scores: -np.expm1(-np.exp(scores)),
    "softmax": _softmax,
    "exp": np.exp,
    "softplus": lambda scores: np.logaddexp(0, scores),
    "signed_square": lambda scores: scores * np.abs(scores),
    "mean_and_variance": lambda scores: np.stack([scores[0], np.exp(2 * scores[1])]),
}


@dataclass(frozen=True)
class Link:
    name: str = "identity"
    scale: float = 1.0
    """Multiplies the scores first."""
    positive_only: bool = False
    """Keep the second of two classes."""

    def __call__(self, scores: Floats) -> Floats:
        """(outputs, rows) scores to (rows, outputs)."""
        with np.errstate(over="ignore"):
            outputs = _FUNCTIONS[self.name](scores if self.scale == 1 else self.scale * scores)
        return (outputs[1:] if self.positive_only else outputs).T


IDENTITY = Link()
