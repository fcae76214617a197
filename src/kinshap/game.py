"""What a method may ask of a cooperative game."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.memo import Memo
from kinshap._runtime.workers import Workers, slices


class Coalitions(Protocol):
    """Boolean rows that are made a run at a time, because all at once would be too large."""

    def __len__(self) -> int: ...

    def __getitem__(self, run: slice, /) -> Bools: ...


@dataclass(frozen=True, eq=False)
class Request:
    """Coalitions whose payoffs are wanted, and how to sample each."""

    coalitions: Bools | Coalitions
    """(coalitions, players)"""
    draws: Ints | None = None
    """(coalitions,) How many draws to average, or None for the exact payoffs."""
    streams: Floats | None = None
    """(coalitions,) Uniform on [0, 1). Equal streams share draws; others are independent."""
    key: Hashable = None
    """Equal for equal requests, so that a game can keep its work on them. None keeps nothing."""


@dataclass(frozen=True, eq=False)
class Walks:
    """Orders in which to reveal the players. Each is walked both ways, on the same draws."""

    ranks: Ints
    """(orders, players) Each player's place."""
    draws: int
    streams: Floats
    """(orders,)"""
    watched: Ints | None = None
    """The players whose steps are wanted, if not all. The others then share one last step."""
    key: Hashable = None

    @property
    def n_steps(self) -> int:
        return self.ranks.shape[1] if self.watched is None else len(self.watched) + 1

    @property
    def n_evaluations(self) -> int:
        each = 2 * self.n_steps - 1 if self.watched is None else 4 * len(self.watched) + 1
        return len(self.ranks) * self.draws * each


@dataclass(frozen=True, eq=False)
class _Passed:
    """Each order's coalitions from the empty one up, then their complements from the largest."""

    ranks: Ints

    def __len__(self) -> int:
        return 2 * self.ranks.size - len(self.ranks)

    def __getitem__(self, run: slice, /) -> Bools:
        n = self.ranks.shape[1]
        order, step = np.divmod(np.arange(*run.indices(len(self)))[:, None], 2 * n - 1)
        return (self.ranks[order[:, 0]] < np.where(step < n, step, step - n + 1)) == (step < n)


class Game(ABC):
    """One game a row, all among the same players. Payoffs have a last axis of outputs."""

    n_players: int
    empty: Floats
    """(rows, outputs) The payoff of no player."""
    full: Floats
    """(rows, outputs) The payoff of all players."""
    scale: Floats
    """(outputs,) What `tolerance` is a share of. Zero where the game has no scale of its own."""
    jump: Floats | float = 0.0
    """(outputs,) The size of an outcome so rare that all the draws may miss it."""
    exact_draws: int | None = 1
    """The evaluations that one exact payoff costs, or None where it can only be sampled."""
    usual_draws: int = 1
    """The draws over which the work on one coalition is worth spreading."""
    draws_match_empty: bool = True
    """Whether the mean of the empty coalition's draws tends to `empty`."""
    skips_steps: bool = False
    """Whether `steps` takes walks with `watched` players."""
    identity: Hashable = None
    """Tells apart games that share a memo."""
    workers: Workers
    memo: Memo

    @property
    def is_deterministic(self) -> bool:
        return self.exact_draws == 1

    @abstractmethod
    def payoffs(self, request: Request, rows: Ints, progress: float = 0.0) -> Floats:
        """Unbiased payoffs, (coalitions, rows, outputs), each independent of the other rows.

        `progress` is the rows' worth of work to count on the bar meanwhile.
        """

    def steps(self, walks: Walks, rows: Ints, progress: float = 0.0) -> Floats:
        """(steps, orders, rows, outputs) What each player adds, as the mean of both ways."""
        n_orders, n = walks.ranks.shape
        coalitions = _Passed(walks.ranks)
        request = Request(coalitions, key=walks.key)
        if not self.is_deterministic:
            draws, streams = np.full(len(coalitions), walks.draws), walks.streams.repeat(2 * n - 1)
            request = Request(coalitions, draws, streams, walks.key)
        payoffs = self.payoffs(request, rows, progress).reshape(n_orders, 2 * n - 1, len(rows), -1)
        ends = np.broadcast_to(self.full[rows], payoffs[:, :1].shape)
        steps = np.diff(payoffs[:, :n], axis=1, append=ends)
        steps -= np.diff(payoffs[:, n:], axis=1, prepend=ends, append=payoffs[:, :1])
        steps /= 2
        return steps[np.arange(n_orders), walks.ranks.T]

    def tilt(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """Streams that favour rare single draws, and the weights that make up for it."""
        return uniforms, np.ones(len(uniforms))

    def controls(self, streams: Floats) -> Floats:
        """(players, streams, k) numbers of mean zero that describe each stream's single draw."""
        return np.empty((self.n_players, len(streams), 0))

    def association(self) -> Floats | None:
        """(players, players) How strongly their data go together, or None without data."""
        return None

    def within(self, cluster_of_player: Ints) -> Game:
        """The game for a method that has its own clusters. Few games depend on them."""
        return self


class FunctionGame(Game):
    """A user's function from a boolean (coalitions, players) array to payoffs."""

    def __init__(self, function: Callable[[Bools], object], n_players: int, workers: Workers):
        self._function = function
        self.n_players = n_players
        self.workers = workers
        self.memo = Memo()
        ends = self._call(np.repeat([[False], [True]], n_players, axis=1))
        self.empty, self.full = ends[:1], ends[1:]
        self.scale = np.zeros(ends.shape[1])

    def payoffs(self, request: Request, rows: Ints, progress: float = 0.0) -> Floats:
        parts = slices(len(request.coalitions), min(4096, 2**22 // self.n_players))
        results = []
        for part in parts:
            results.append(self._call(request.coalitions[part].copy()))
            self.workers.advance(progress / len(parts))
        return np.concatenate(results)[:, None]

    def _call(self, coalitions: Bools) -> Floats:
        payoffs = np.array(self._function(coalitions), dtype=float)
        if payoffs.ndim not in (1, 2) or len(payoffs) != len(coalitions):
            raise ValueError(
                f"The game returned shape {payoffs.shape} for {len(coalitions)} coalitions. It "
                "gets a boolean (coalitions, players) array and must return one payoff a coalition."
            )
        payoffs = payoffs.reshape(len(coalitions), -1)
        if not (finite := np.isfinite(payoffs).all(axis=1)).all():
            raise ValueError(
                "The game returned NaN or infinity for the coalition of players "
                f"{np.flatnonzero(coalitions[finite.argmin()]).tolist()}. Give every coalition, "
                "the empty one too, a finite payoff."
            )
        return payoffs
