"""What to cluster on in a game that has no data: how much its players interact."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import current_workers
from kinshap.game import Game, Request

MAX_PLAYERS = 400


def interaction_cost(n_players: int) -> int:
    return n_players * (n_players + 1)


def measure_interactions(game: Game) -> Floats:
    """(players, players) from 0 to 1: how far what a pair adds is from the sum of its two.

    A pair is tried alone, and with all the others present. The game is a deterministic one.
    """
    n_players = game.n_players
    first, second = np.triu_indices(n_players)
    pairs = np.zeros((len(first), n_players), dtype=bool)
    pairs[np.arange(len(first)), first] = pairs[np.arange(len(first)), second] = True
    strengths = np.zeros((len(first), game.full.shape[1]))
    sizes = np.zeros(game.full.shape[1])
    rows: Ints = np.zeros(1, dtype=int)
    for coalitions, end in ((pairs, game.empty), (~pairs, game.full)):
        with current_workers().counting(0):
            changes = game.payoffs(Request(coalitions), rows)[:, 0] - end
        alone = changes[first == second]
        strengths += np.abs(changes - alone[first] - alone[second])
        sizes = np.maximum(sizes, np.abs(changes).max(axis=0))
    strengths[first == second] = 0
    # Each output counts in its own units, and rounding counts for nothing.
    strength = (strengths / np.where(sizes > 0, sizes, 1)).sum(axis=1).round(10)
    association = np.zeros((n_players, n_players))
    association[first, second] = association[second, first] = strength / (strength.max() or 1)
    return association + np.eye(n_players)
