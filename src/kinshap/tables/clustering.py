"""Splitting players in two, again and again, until every part is small."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.tables.association import LINKS, linkage

CLUSTERINGS = (*LINKS, "2-means")
_LARGEST_USUAL_LEAF = 10
_MOST_ROUNDS = 100


@dataclass(frozen=True, eq=False)
class Division:
    leaves: list[Ints]
    """The players of each final part, in rising order."""
    splits: list[tuple[Ints, Ints]]
    """The two sides of each split. A split comes before those of its sides."""

    @property
    def leaf_of_player(self) -> Ints:
        numbers = np.repeat(np.arange(len(self.leaves)), [len(leaf) for leaf in self.leaves])
        return numbers[np.argsort(np.concatenate(self.leaves))]


def usual_leaf_size(n_players: int) -> int:
    """Corder and Decker's √n, up to where a leaf's 2^size coalitions become costly."""
    return min(isqrt(n_players), _LARGEST_USUAL_LEAF)


def divide(association: Floats, max_leaf_size: int, clustering: str = "average") -> Division:
    """Split along the hierarchy of one of `LINKS`, or by 2-means, until the leaves fit."""
    first_side: Callable[[Ints], Bools] = partial(_two_means, association)
    if clustering in LINKS:
        first_side = _along_hierarchy(linkage(association, clustering))
    waiting: list[Ints] = [np.arange(len(association))]
    leaves, splits = [], []
    while waiting:
        players = waiting.pop()
        if len(players) <= max_leaf_size:
            leaves.append(players)
        else:
            side = first_side(players)
            splits.append((players[side], players[~side]))
            waiting += splits[-1]
    return Division(sorted(leaves, key=min), splits)


def _along_hierarchy(joins: Floats) -> Callable[[Ints], Bools]:
    members = [np.array([player]) for player in range(len(joins) + 1)]
    # A cluster is told from all others by its size and its lowest player.
    first_side = {}
    for left, right in joins[:, :2].astype(int):
        members.append(np.concatenate([members[left], members[right]]))
        first_side[len(members[-1]), members[-1].min()] = members[left]
    return lambda players: np.isin(players, first_side[len(players), players[0]])


def _two_means(association: Floats, players: Ints) -> Bools:
    """A player's place is its association with each other one. The start is not random."""
    places = association[np.ix_(players, players)]

    def distances(centre: Floats) -> Floats:
        return np.square(places - centre).sum(axis=1).round(10)

    first = places[distances(places.mean(axis=0)).argmax()]
    side = distances(first) <= distances(places[distances(first).argmax()])
    if side.all():
        return np.arange(len(players)) < len(players) // 2
    for _ in range(_MOST_ROUNDS):
        moved = distances(places[side].mean(axis=0)) <= distances(places[~side].mean(axis=0))
        if np.array_equal(moved, side) or moved.all():
            break
        side = moved
    return side
