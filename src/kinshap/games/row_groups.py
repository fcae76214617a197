"""Rows that can be played together: the same players, and the same columns to condition on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence import Sampler
from kinshap.dependence.background import same_values
from kinshap.dependence.wrappers import for_row


class RowGroup(NamedTuple):
    rows: Ints
    active: Bools
    """(players,) A player sits out if all its columns are constant, over these rows too."""
    sampler: Sampler


def group_rows(rows: Floats, sampler: Sampler) -> Iterator[RowGroup]:
    background = sampler.background
    players = background.players
    idle = np.flatnonzero(np.bincount(players.of_column, ~sampler.constant) == 0)
    differs = np.empty((len(rows), len(idle)), dtype=bool)
    for k, player in enumerate(idle):
        columns = players.columns(player)
        differs[:, k] = ~same_values(rows[:, columns], background.matrix[0, columns]).all(axis=1)
    traits = np.hstack([differs, sampler.unreadable(rows)])
    patterns, pattern_of_row = traits[:1], np.zeros(len(rows), dtype=int)
    if traits.any():
        patterns, pattern_of_row = np.unique(traits, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        active = np.ones(len(players), dtype=bool)
        active[idle] = pattern[: len(idle)]
        members = np.flatnonzero(pattern_of_row.ravel() == number)
        yield RowGroup(members, active, for_row(sampler, pattern[len(idle) :]))
