"""Rows that can be played together: the same players, and the same columns to condition on."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence import Sampler
from kinshap.dependence.background import same_values
from kinshap.dependence.wrappers import for_row


def by_active_players(sampler: Sampler, rows: Floats) -> Iterator[tuple[Ints, Bools]]:
    """Some rows, and who plays in them. A player sits out if its columns are constant there too."""
    background = sampler.background
    players, first = background.players, background.matrix[0]
    idle = np.flatnonzero(np.bincount(players.of_column, ~sampler.constant) == 0)
    differs = np.empty((len(rows), len(idle)), dtype=bool)
    for k, player in enumerate(idle):
        columns = players.columns(player)
        differs[:, k] = ~same_values(rows[:, columns], first[columns]).all(axis=1)
    for some, pattern in _by_pattern(differs):
        active = np.ones(len(players), dtype=bool)
        active[idle] = pattern
        yield some, active


def by_readable_columns(sampler: Sampler, unreadable: Bools) -> Iterator[tuple[Ints, Sampler]]:
    """Some rows, and the sampler that conditions on just those of their values that it can read."""
    for some, pattern in _by_pattern(unreadable):
        yield some, for_row(sampler, pattern)


def _by_pattern(flags: Bools) -> Iterator[tuple[Ints, Bools]]:
    patterns, pattern_of_row = flags[:1], np.zeros(len(flags), dtype=int)
    if flags.any():
        patterns, pattern_of_row = np.unique(flags, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        yield np.flatnonzero(pattern_of_row.ravel() == number), pattern
