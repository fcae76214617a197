"""Asymmetric values (Frye, Rowat and Feige, 2020): earlier tiers of players always join first.

They are the ordinary Shapley values of another game. In it, each tier's part of a coalition earns
what it adds to all the earlier tiers, and the tiers' earnings are summed. So every method works.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import current_workers, slices
from kinshap.game import Game, Request, Walks
from kinshap.methods import Auto, Estimate, Exact, Method, Permutation, Stopping
from kinshap.methods.exact import MAX_PLAYERS, whole_background_budget

_PAYOFF_CELLS = 2**23


def in_order(game: Game, tiers: Ints | None) -> Game:
    """The game whose values respect each player's tier. One tier is no order."""
    return game if tiers is None or len(set(tiers.tolist())) < 2 else OrderedGame(game, tiers)


def solve(game: Game, method: Method, stopping: Stopping) -> Estimate:
    """`method.solve`, but an ordered game is enumerated tier by tier, or else walked."""
    if not (isinstance(game, OrderedGame) and isinstance(method, Auto | Exact)):
        return method.solve(game, stopping)
    cost = count_coalitions(game) * (game.exact_draws or np.inf)
    if cost <= exact_limit(method, stopping):
        values = all_orders(game, np.arange(len(game.full)))[:, 0].swapaxes(0, 1)
        return Estimate.exact(values, int(cost), Exact.name)
    method = Permutation() if isinstance(method, Auto) else method
    return replace(method.solve(game, stopping), method=method.name)


def exact_limit(method: Method, stopping: Stopping) -> float:
    """The most evaluations a row that `Auto` or `Exact` spends on exact payoffs."""
    if isinstance(method, Exact):
        return whole_background_budget(stopping)
    return min(stopping.cap, stopping.usual_evaluations)


def count_coalitions(game: Game) -> float:
    """The payoffs that `all_orders` takes. Infinite where a tier is too large to enumerate."""
    sizes = np.bincount(game.tiers) if isinstance(game, OrderedGame) else np.array([game.n_players])
    return np.inf if sizes.max() > MAX_PLAYERS else max(0.0, (2.0**sizes - 1).sum() - 1)


def all_orders(game: Game, rows: Ints, walks: Walks | None = None) -> Floats:
    """(players, streams, rows, outputs) The mean over all orders, on the draws of each walk.

    Without walks, there is one result from exact payoffs.
    """
    tiers, n_streams = np.zeros(game.n_players, dtype=int), 1 if walks is None else len(walks.ranks)
    if isinstance(game, OrderedGame):
        tiers, game = game.tiers, game.game
    values = np.empty((game.n_players, n_streams, len(rows), game.full.shape[1]))
    reached, last = _starts(game, walks, rows, n_streams), tiers.max(initial=-1)
    for tier in range(last + 1):
        players = np.flatnonzero(tiers == tier)
        numbers = np.arange(1, 2 ** len(players) - (tier == last))
        coalitions = np.tile(tiers < tier, (len(numbers), 1))
        coalitions[:, players] = (numbers[:, None] >> np.arange(len(players))) & 1
        request = Request(coalitions)
        if walks is not None:
            draws = np.full(len(numbers) * n_streams, walks.draws)
            streams = np.tile(walks.streams, len(numbers))
            members = None if walks.members is None else np.tile(walks.members, len(numbers))
            key = None if walks.key is None else (walks.key, tier)
            request = Request(coalitions.repeat(n_streams, axis=0), draws, streams, key, members)
        weights = _shapley_weights(len(players))
        for part in slices(len(rows), _PAYOFF_CELLS // (weights.shape[1] * values[0, :, 0].size)):
            gains = np.zeros((weights.shape[1], *reached[:, part].shape))
            gains[-1] = game.full[rows[part]]
            if len(numbers):
                with current_workers().counting(1 / (last + 1)):
                    gains[numbers] = game.payoffs(request, rows[part]).reshape(-1, *gains.shape[1:])
            gains[1:] -= reached[:, part]
            found = product(weights, gains.reshape(len(gains), -1))
            values[players, :, part] = found.reshape(-1, *gains.shape[1:])
            reached[:, part] += gains[-1]
    return values


def _starts(game: Game, walks: Walks | None, rows: Ints, n_walks: int) -> Floats:
    """(walks, rows, outputs) The payoff of no player, which is each member's own."""
    if walks is None or walks.members is None:
        return np.tile(game.empty[rows], (n_walks, 1, 1))
    return np.stack([member.empty[rows] for member in game.members])[walks.members]


def _shapley_weights(n: int) -> Floats:
    """(players, coalitions) Shapley's formula, with coalitions numbered by their bits."""
    from scipy.special import beta

    has = (np.arange(2**n) >> np.arange(n)[:, None]) & 1
    others = has.sum(axis=0) - has
    return (2 * has - 1) * beta(np.arange(1, n + 1), np.arange(n, 0, -1))[others]


class OrderedGame(Game):
    def __init__(self, game: Game, tiers: Ints) -> None:
        self.game, self.tiers = game, np.unique(tiers, return_inverse=True)[1]
        self.n_players, self.scale, self.exact_draws = game.n_players, game.scale, game.exact_draws
        self.empty, self.full, self.shares = game.empty, game.full, game.shares
        self.members = [OrderedGame(member, tiers) for member in game.members]
        self.hints = replace(game.hints, skips_steps=False)

    def steps(self, walks: Walks, rows: Ints) -> Floats:
        """Each permutation is sorted by tier. Its reverse turns each tier round in its place."""
        directions = [1, -1] if walks.both_ways else [1]
        places = [self.tiers * self.n_players + sign * walks.ranks for sign in directions]
        ranks = np.concatenate(places).argsort(axis=1).argsort(axis=1)
        streams = np.tile(walks.streams, len(directions))
        if walks.draws > 1:
            # The directions meet at each tier's end, where the same draws would tell nothing new.
            streams = (streams + np.arange(len(ranks)) // len(walks.ranks) / 2) % 1
        members = None if walks.members is None else np.tile(walks.members, len(directions))
        one_way = Walks(
            ranks, walks.draws, streams, key=walks.key, both_ways=False, members=members
        )
        steps = self.game.steps(one_way, rows)
        if not self.hints.draws_match_empty:
            # A walk starts from its draws' own mean, and only the first tier follows no player.
            starts = _starts(self, one_way, rows, len(ranks))
            first = self.tiers == 0
            steps[first] += (self.full[rows] - starts - sum(steps)) / first.sum()
        return reduce(add, np.split(steps, len(directions), axis=1)) / len(directions)

    def payoffs(self, request: Request, rows: Ints) -> Floats:
        """Each tier's part with all earlier tiers, less the earlier tiers alone."""
        coalitions, n_tiers = request.coalitions[:], self.tiers.max() + 1
        before = self.tiers < np.arange(n_tiers)[:, None]
        terms = [(1, before[t] | (coalitions & (self.tiers == t))) for t in range(n_tiers)]
        terms += [(-1, np.broadcast_to(earlier, coalitions.shape)) for earlier in before[1:]]
        draws = None if request.draws is None else -(-request.draws // len(terms))
        payoffs = np.zeros((len(coalitions), len(rows), self.full.shape[1]))
        for k, (sign, own) in enumerate(terms):
            key = None if request.key is None else (request.key, k)
            term = replace(request, coalitions=own, draws=draws, key=key)
            with current_workers().counting(1 / len(terms)):
                payoffs += sign * self.game.payoffs(term, rows)
        return payoffs
