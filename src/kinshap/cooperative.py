"""Shapley values of any cooperative game."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pandas as pd

from kinshap._runtime.arrays import Bools
from kinshap._runtime.options import resolve, settings_of
from kinshap._runtime.workers import Workers
from kinshap.engine.reporting import build_explanation
from kinshap.explanation import Explanation
from kinshap.game import FunctionGame
from kinshap.methods import METHODS, Method, Stopping
from kinshap.methods.base import DEFAULT_TOLERANCE, check_count
from kinshap.tables.containers import MAX_COLUMNS


def shapley_values(
    game: Callable[[Bools], object],
    n_players: int,
    method: str | Method = "auto",
    *,
    names: Sequence[str] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    max_evaluations: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Explanation:
    """Share a game's payoff among its players.

    `game` maps a boolean (coalitions, players) array to payoffs, (coalitions,) or (coalitions,
    outputs), and always gives a coalition the same payoff. The result has one row, so
    `values[0]` has each player's value. `tolerance` is a share of the largest value or of the
    total gain, whichever is larger.
    """
    check_count("n_players", n_players, least=1)
    if n_players > MAX_COLUMNS:
        raise ValueError(f"n_players is {n_players:,}. The limit is {MAX_COLUMNS:,}: group some.")
    names = [f"player {k}" for k in range(int(n_players))] if names is None else list(names)
    if len(set(names)) != n_players or len(names) != n_players:
        raise ValueError(f"names must hold {n_players} different names, one a player.")
    chosen = resolve("method", method, Method, METHODS)  # type: ignore[type-abstract]
    stopping = Stopping(tolerance=tolerance, max_evaluations=max_evaluations, seed=seed)
    with Workers(rows=1, progress=progress) as workers:
        played = FunctionGame(game, int(n_players), workers)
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
