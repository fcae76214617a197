"""Which background rows are held out, and under which coalitions they are scored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap.arrays import Bools, Floats, Ints
from kinshap.dependence import Background

LEAST_ROWS = 10
"""With fewer distinct rows, scores say nothing."""
BLOCK_ROWS = 32
BLOCK_COALITIONS = 8


@dataclass(frozen=True, eq=False)
class Block:
    """A few held-out rows, and coalitions of their own. The work on a coalition serves them all."""

    fold: int
    rows: Ints
    coalitions: Bools
    """(BLOCK_COALITIONS, players) Each is followed by its complement."""
    streams: Floats
    """(BLOCK_COALITIONS, 2) Two independent streams of draws a coalition."""


class HeldOut:
    """Folds of distinct rows, so that a row's duplicates are never on the other side.

    No fold is larger than one of `most_folds` equal parts, and there are only as many as it takes
    to reach `n_rows`. Each pass scores every held-out row once more, under new coalitions.
    """

    def __init__(
        self,
        background: Background,
        seed: int,
        *,
        n_rows: int,
        passes: int,
        least_folds: int = 1,
        most_folds: int = 5,
    ) -> None:
        self.background = background
        rng = np.random.default_rng([seed, *b"held out"])
        self._order = rng.permutation(len(background.matrix))
        n_rows = min(n_rows, len(self._order))
        n_folds = max(least_folds, -(-most_folds * n_rows // len(self._order)))
        self._folds = np.array_split(np.arange(n_rows), n_folds)
        varying = varying_players(background)
        self.blocks = [
            Block(fold, rows, _coalitions(varying, rng), rng.random((BLOCK_COALITIONS, 2)))
            for _ in range(passes)
            for fold, places in enumerate(self._folds)
            for rows in np.array_split(self._order[places], -(-len(places) // BLOCK_ROWS))
        ]

    def training(self, fold: int, most_rows: int | None = None) -> Background:
        """The background without a fold's rows."""
        rows = np.delete(self._order, self._folds[fold])[:most_rows]
        return self.background.take(np.sort(rows))


def check_enough(background: Background) -> None:
    """Refuse a background that has no rows to hold out, or no dependence to study."""
    if len(background.matrix) < LEAST_ROWS:
        raise ValueError(
            f"The background has too few distinct rows to hold any out ({len(background.matrix)}). "
            f"Pass at least {LEAST_ROWS}."
        )
    if varying_players(background).sum() < 2:
        raise ValueError(
            "Fewer than two features vary in the background, so there is no dependence between "
            "features to study. Any dependence gives the same values."
        )


def varying_players(background: Background) -> Bools:
    return np.bincount(background.players.of_column, ~background.constant) > 0


def _coalitions(varying: Bools, rng: np.random.Generator) -> Bools:
    """Every size from 1 to all but one is equally likely, as it is in a Shapley value."""
    n, n_pairs = int(varying.sum()), BLOCK_COALITIONS // 2
    spread = (np.arange(n_pairs) + rng.random(n_pairs)) / BLOCK_COALITIONS
    sizes = 1 + (spread * (n - 1)).astype(int)
    small = rng.permuted(np.arange(n) < sizes[:, None], axis=1)
    coalitions = np.zeros((BLOCK_COALITIONS, len(varying)), dtype=bool)
    coalitions[0::2, varying], coalitions[1::2, varying] = small, ~small
    return coalitions
