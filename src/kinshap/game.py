"""What a method may ask of a cooperative game."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kinshap.arrays import Bools, Floats, Ints
from kinshap.memo import Memo
from kinshap.workers import Workers, slices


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
