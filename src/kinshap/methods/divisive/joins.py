"""From the values within each leaf to values for the whole game.

Arrays have a last axis of games, and payoffs are relative to the empty coalition's.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.linalg import product
from kinshap.tables.clustering import Division


class Payoffs(NamedTuple):
    asked: Floats
    """(coalitions, games) Those that the join asked for."""
    lacking: Floats
    """(coalitions, games) What those lack to the payoff of all players."""
    gain: Floats
    """(games,) That of all players."""
    rounding: Floats
    """(games,) The size up to which a number is zero but for rounding."""


class Join:
    """Leaves the values as they are: DivisiveShapApproxNew."""

    def coalitions(self, division: Division) -> list[Ints]:
        """The members of each coalition whose payoff it needs."""
        return []

    def apply(self, division: Division, values: Floats, payoffs: Payoffs) -> None:
        """Change the (players, games) values in place."""


class RescalingJoin(Join):
    """DivisiveShapApprox: each join multiplies its values by v(S) / (v(S₁) + v(S₂)).

    Where that denominator is zero, the remainder is shared equally.
    """

    def coalitions(self, division: Division) -> list[Ints]:
        return [np.concatenate(sides) for sides in division.splits[1:]]

    def apply(self, division: Division, values: Floats, payoffs: Payoffs) -> None:
        for sides, whole in zip(
            division.splits[::-1], [*payoffs.asked[::-1], payoffs.gain], strict=True
        ):
            players = np.concatenate(sides)
            parts = total(values[players])
            zero = np.abs(parts) <= payoffs.rounding
            values[players] *= np.divide(whole, parts, out=np.ones(len(whole)), where=~zero)
            values[players] += np.where(zero, (whole - parts) / len(players), 0.0)


class AdditiveJoin(Join):
    """Joins each leaf with all the other players, and gives it half of that join's remainder.

    A leaf then has the mean of what it adds first and what it adds last, which is its true total
    if players interact only in pairs. What is still left goes to the players that moved.
    """

    def coalitions(self, division: Division) -> list[Ints]:
        leaf_of_player = division.leaf_of_player
        return [np.flatnonzero(leaf_of_player != k) for k in range(len(division.leaves))]

    def apply(self, division: Division, values: Floats, payoffs: Payoffs) -> None:
        moves = np.empty_like(values)
        for leaf, added_last in zip(division.leaves, payoffs.lacking, strict=True):
            remainder = added_last - total(values[leaf])
            moves[leaf] = remainder / 2 * self.shares(values[leaf], payoffs.rounding)
        values += moves
        sizes = np.where((np.abs(moves) > payoffs.rounding).any(axis=0), moves, values)
        values += (payoffs.gain - total(values)) * self.shares(sizes, payoffs.rounding)

    def shares(self, sizes: Floats, rounding: Floats) -> Floats:
        """In proportion to the root of each size, or equal if all are zero.

        Roots measured better than equal shares, and they leave a zero at zero.
        """
        weights = np.where(np.abs(sizes) > rounding, np.sqrt(np.abs(sizes)), 0.0)
        weights += ~weights.any(axis=0)
        return weights / total(weights)


JOINS = {"additive": AdditiveJoin(), "rescale": RescalingJoin(), "none": Join()}


def total(values: Floats) -> Floats:
    """The sum over players, rounded alike however many games there are."""
    return product(np.ones((1, len(values))), values)[0]
