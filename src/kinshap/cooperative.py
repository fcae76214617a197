"""Shapley values of any cooperative game."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.options import resolve, settings_of
from kinshap._runtime.workers import Workers, current_workers, slices
from kinshap.engine.reporting import build_explanation
from kinshap.explanation import Explanation
from kinshap.game import Game, Request
from kinshap.methods import METHODS, Method, Stopping
from kinshap.methods.base import check_count
from kinshap.tables.containers import MAX_COLUMNS


def shapley_values(
    game: Callable[[Bools], object],
    n_players: int,
    method: str | Method = "auto",
    *,
    names: Sequence[str] | None = None,
    tolerance: float | None = None,
    max_evaluations: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Explanation:
    """Share a game's payoff among its players.

    Parameters
    ----------
    game : function
        Maps a boolean (coalitions, players) array to payoffs, (coalitions,) or (coalitions,
        outputs). It has to give a coalition the same payoff every time.
    n_players : int
    method : "auto", "exact", "kernel", "permutation", "divisive", or a `kinshap.methods` object
    names : list of str, optional
        One for each player.
    tolerance : float
        The largest standard error, as a share of the largest value or of the total gain,
        whichever is larger. By default 0.005.
    max_evaluations, seed, progress
        As in `explain`.

    Returns
    -------
    Explanation
        It has one row, so `values[0]` has each player's value.

    Examples
    --------
    >>> import kinshap
    >>> power = kinshap.shapley_values(lambda members: members @ [49, 49, 2] > 50, 3)
    >>> power.values[0].round(3).tolist()
    [0.333, 0.333, 0.333]
    """
    check_count("n_players", n_players, least=1)
    if n_players > MAX_COLUMNS:
        raise ValueError(f"n_players is {n_players:,}. The limit is {MAX_COLUMNS:,}: group some.")
    names = [f"player {k}" for k in range(int(n_players))] if names is None else list(names)
    if len(set(names)) != n_players or len(names) != n_players:
        raise ValueError(f"names must hold {n_players} different names, one a player.")
    chosen = resolve("method", method, Method, METHODS)  # type: ignore[type-abstract]
    stopping = Stopping(tolerance=tolerance, max_evaluations=max_evaluations, seed=seed)
    with Workers(rows=1, progress=progress):
        played = FunctionGame(game, int(n_players))
        estimate = chosen.solve(played, stopping)
    n_outputs = played.full.shape[1]
    info = {
        "dependence": None,
        "question": "game",
        "method": estimate.method or chosen.name,
        "method_asked": chosen.name,
        "method_options": settings_of(chosen),
        "output": "prediction",
        "scale": "payoff",
        "background_size": 0,
    }
    return build_explanation(
        estimate,
        played.empty[0],
        played.full,
        stopping,
        info,
        feature_names=names,
        output_names=["payoff"] if n_outputs == 1 else [f"y{k}" for k in range(n_outputs)],
        data=pd.DataFrame(),
    )


class FunctionGame(Game):
    """A user's function from a boolean (coalitions, players) array to payoffs."""

    def __init__(self, function: Callable[[Bools], object], n_players: int) -> None:
        self._function, self.n_players = function, n_players
        ends = self._call(np.repeat([[False], [True]], n_players, axis=1))
        self.empty, self.full = ends[:1], ends[1:]
        self.scale = np.zeros(ends.shape[1])

    def payoffs(self, request: Request, rows: Ints) -> Floats:
        parts = slices(len(request.coalitions), min(4096, 2**22 // self.n_players))
        results = []
        for part in parts:
            results.append(self._call(request.coalitions[part].copy()))
            current_workers().advance(1 / len(parts))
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
