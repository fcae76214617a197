"""A fixed set of coalitions with the rule that turns their payoffs into values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from kinshap.arrays import Floats, Ints
from kinshap.game import Game, Request
from kinshap.methods.base import N_ERROR_DRAWS
from kinshap.workers import slices

_PAYOFF_CELLS = 2**23
_COMBINE_CELLS = 2**19


class Combined(NamedTuple):
    """One design's result. The last axis is over games: each row and output is one."""

    values: Floats
    """(players, games)"""
    variances: Floats
    error_draws: Floats
    """(N_ERROR_DRAWS, players, games)"""


class Design(ABC):
    """It is made once from a seed, and serves every row."""

    request: Request

    @property
    def is_exact(self) -> bool:
        return False

    @abstractmethod
    def combine(self, payoffs: Floats, empty: Floats, full: Floats) -> Combined:
        """Values from (coalitions, games) payoffs and the (games,) payoffs of none and all."""

    def n_evaluations(self, game: Game) -> int:
        if self.request.draws is None:
            return len(self.request.coalitions) * (game.exact_draws or 1)
        return int(self.request.draws.sum())

    def run(self, game: Game, rows: Ints, progress: float) -> tuple[Floats, Floats, Floats]:
        """Values and variances, (rows, players, outputs), and error draws with one more axis."""
        n_coalitions, n_outputs = len(self.request.coalitions), game.full.shape[1]
        results = []
        for part in slices(len(rows), _PAYOFF_CELLS // (n_coalitions * n_outputs)):
            some = rows[part]
            results += self._run_some(game, some, progress * len(some) / len(rows))
        shape = (game.n_players, len(rows), n_outputs)
        values, variances, draws = (np.concatenate(r, axis=-1) for r in zip(*results, strict=True))
        return (
            values.reshape(shape).transpose(1, 0, 2),
            variances.reshape(shape).transpose(1, 0, 2),
            draws.reshape(N_ERROR_DRAWS, *shape).transpose(2, 1, 3, 0),
        )

    def _run_some(self, game: Game, rows: Ints, progress: float) -> list[Combined]:
        payoffs = game.payoffs(self.request, rows, progress)
        payoffs = payoffs.reshape(len(payoffs), -1)
        empty, full = game.empty[rows].ravel(), game.full[rows].ravel()
        width = max(32, min(_COMBINE_CELLS // len(payoffs), -(-len(full) // 2)))
        return game.workers.map(
            lambda part: self.combine(payoffs[:, part], empty[part], full[part]),
            slices(len(full), width),
        )
