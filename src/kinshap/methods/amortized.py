"""Values that are learned once and then predicted. The learning is in `engine.amortized`."""

from __future__ import annotations

from dataclasses import dataclass

from kinshap.methods.auto import Auto
from kinshap.methods.base import check_count

_ROWS = (1000, 200_000)


@dataclass(frozen=True)
class Amortized(Auto):
    """Learn the values from the background at set-up, and then predict them for each row.

    The values are marked as learned, and their errors count the learning. It works as `Auto` does
    for a row unlike the background, for a closed form, and for a game without a background.

    Parameters
    ----------
    n_examples : int, default 50,000
        How many rows get a crude estimate to learn from. The set-up's time grows with it.

    Examples
    --------
    >>> import numpy as np, kinshap
    >>> from kinshap.methods import Amortized
    >>> X = np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=1)
    >>> model = lambda rows: rows.max(axis=1)
    >>> result = kinshap.explain(model, X[:5], X, dependence="gaussian", method=Amortized(1000))
    >>> result.info["row_counts"]
    {'learned': 5, 'sampled': 0}
    """

    n_examples: int = 50_000
    name = "amortized"

    def __post_init__(self) -> None:
        check_count("n_examples", self.n_examples, least=_ROWS[0])
        if self.n_examples > _ROWS[1]:
            raise ValueError(f"n_examples is {self.n_examples:,}. Pass at most {_ROWS[1]:,}.")
