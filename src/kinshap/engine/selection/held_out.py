"""Which background rows are held out, and under which coalitions they are scored."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence import Background

LEAST_ROWS = 10
"""With fewer observations, scores say nothing."""
BLOCK_ROWS = 32
BLOCK_COALITIONS = 8
_MOST_COPIES = 2**15


@dataclass(frozen=True, eq=False)
class Block:
    """A few held-out rows, and coalitions of their own. The work on a coalition serves them all."""

    fold: int
    observations: Ints
    rows: Ints
    """The background's distinct row for each observation."""
    coalitions: Bools
    """(BLOCK_COALITIONS, players) Each is followed by its complement."""
    streams: Floats
    """(BLOCK_COALITIONS, 2) Two independent streams of draws a coalition."""


class HeldOut:
    """Folds of observations. A row's duplicates and its subject's rows stay on its side.

    The exception is a table with so few possible rows that they repeat by chance. Its new rows
    are repeats too, and holding a row out with all its copies would punish a true fit.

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
        copies = _copies(background)
        self._rows, self.units = background.shuffled(copies, rng)
        self.weights = (background.weights / copies)[self._rows]
        """(observations,) They stand unit after unit, in random order."""
        total = len(self._rows)
        n_rows = min(n_rows, total)
        n_folds = max(least_folds, -(-most_folds * n_rows // total))
        # A fold ends where a unit does.
        ends = np.cumsum([len(fold) for fold in np.array_split(np.arange(n_rows), n_folds)])
        ends = np.unique(self.units.searchsorted(self.units[ends - 1], side="right"))
        if len(ends) == 1 and ends[0] == total and least_folds > 1:
            ends = np.array([self.units.searchsorted(self.units[-1]), total])
        self._folds = [np.arange(*span) for span in pairwise([0, *ends])]
        self.n_rows = int(ends[-1])
        varying = varying_players(background)
        self.blocks = [
            Block(
                fold,
                some,
                self._rows[some],
                _coalitions(varying, rng),
                rng.random((BLOCK_COALITIONS, 2)),
            )
            for _ in range(passes)
            for fold, places in enumerate(self._folds)
            for some in np.array_split(places, -(-len(places) // BLOCK_ROWS))
        ]

    def training(self, fold: int) -> Background:
        """The background without a fold's rows."""
        kept = np.delete(np.arange(len(self._rows)), self._folds[fold])
        weights = np.bincount(self._rows[kept], self.weights[kept], len(self.background.weights))
        return self.background.reweight(weights.astype(float))

    def scored(self) -> Background:
        """The rows of every block, in order."""
        observations = np.concatenate([block.observations for block in self.blocks])
        weights = self.weights[observations]
        rows = self.background.take(self._rows[observations])
        return replace(
            rows, weights=weights / weights.sum(), size=self.background.size * weights.sum()
        )


def count_to_hold_out(background: Background) -> int:
    """The independent observations that `HeldOut` deals into folds."""
    return int(min(_copies(background).sum(), np.ceil(background.n_observations)))


def _copies(background: Background) -> Ints:
    return background.copies(_MOST_COPIES)


def check_enough(background: Background) -> None:
    """Refuse a background that has no rows to hold out, or no dependence to study."""
    if count_to_hold_out(background) < LEAST_ROWS:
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
