"""Every coalition."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinshap._runtime.memo import current_memo
from kinshap.game import Game
from kinshap.methods.adaptive.design import Design
from kinshap.methods.adaptive.schedule import Schedule, run_until_converged
from kinshap.methods.base import Estimate, Method, Stopping
from kinshap.methods.regression import RegressionDesign
from kinshap.methods.strata import all_strata, sampled_strata

MAX_PLAYERS = 20
_WHOLE_BACKGROUND_EVALUATIONS = 50_000_000
"""Unless `max_evaluations` is set, exact payoffs are taken up to this cost a row."""


@dataclass(frozen=True)
class Exact(Method):
    """Evaluate every coalition, which leaves no error from choosing them.

    Marginal payoffs are averaged over the whole background where the evaluations allow it. Other
    payoffs are sampled until the tolerance is met, and the standard errors count that.

    Examples
    --------
    >>> import kinshap
    >>> from kinshap.methods import Exact
    >>> result = kinshap.shapley_values(lambda S: S.sum(axis=1) ** 2, 3, Exact())
    >>> result.values[0].round(6).tolist()
    [3.0, 3.0, 3.0]
    """

    name = "exact"
    samples_members = True

    def estimate(self, game: Game, stopping: Stopping) -> Estimate:
        n_players = game.n_players
        n_coalitions = 2**n_players - 2
        if n_players <= MAX_PLAYERS and exact_cost(game) <= whole_background_budget(stopping):
            rows = np.arange(len(game.full))
            values = exact_design(game).run(game, rows, progress=len(rows))[0]
            return Estimate.exact(values, int(exact_cost(game)))

        draws = max(1, min(game.hints.usual_draws, stopping.cap // (2 * n_coalitions)))
        least = n_coalitions * (1 if game.is_deterministic else 2 * draws)
        if n_players > MAX_PLAYERS or least > stopping.cap:
            cost = f"{least:,}" if n_players < 64 else f"2^{n_players}"
            raise ValueError(
                f'method="exact" on {n_players} players takes 2^{n_players} coalitions: at least '
                f"{cost} evaluations a row. The limits are {MAX_PLAYERS} players and "
                f'max_evaluations={stopping.cap:,}. Use method="auto", which converges to the same '
                "values, or join columns with groups=."
            )

        def build(budget: int, rng: np.random.Generator) -> Design:
            strata = sampled_strata(
                n_players, budget, draws, rng, game.hints.most_draws, enumerate_all=True
            )
            return RegressionDesign.of(strata, rng, game.shares, exact_payoffs=False)

        return run_until_converged(game, stopping, Schedule(self, max(1024, 3 * least // 2), build))


def whole_background_budget(stopping: Stopping) -> int:
    return stopping.max_evaluations or _WHOLE_BACKGROUND_EVALUATIONS


def exact_cost(game: Game) -> float:
    """The evaluations a row of exact payoffs for every coalition."""
    if game.exact_draws is None or game.n_players > MAX_PLAYERS:
        return np.inf
    return (2**game.n_players - 2) * game.exact_draws


def exact_design(game: Game) -> Design:
    key = ("exact", game.n_players)

    def build() -> Design:
        strata = all_strata(game.n_players)
        design = RegressionDesign.of(
            strata, np.random.default_rng(0), game.shares, exact_payoffs=True
        )
        design.request = replace(design.request, key=key)
        return design

    return current_memo().get(key, build)
