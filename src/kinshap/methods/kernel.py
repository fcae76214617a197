"""Regression on sampled coalitions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap.game import Game
from kinshap.methods.adaptive.design import Design
from kinshap.methods.adaptive.schedule import Schedule, run_until_converged
from kinshap.methods.base import Estimate, Method, Stopping, check_count
from kinshap.methods.regression import RegressionDesign, Stratum
from kinshap.methods.strata import all_strata, random_coalitions, sampled_strata

_PILOT_UNITS_PER_PLAYER = 16
_PILOT_EVALUATIONS = 4096
"""A smaller pilot misses the rare draws that carry the variance of a confident classifier."""
MAX_PLAYERS = 2000
MAX_DRAWS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Kernel(Method):
    """KernelSHAP. By default it is stratified by size and paired, and stops adaptively.

    Parameters
    ----------
    n_coalitions : int, optional
        Fixes the number of coalitions instead, sampled with replacement from the Shapley kernel.
    n_draws : int, optional
        The draws a coalition. By default it is small, since an evaluation tells more on a new
        coalition.
    paired : bool, default True
        Whether each coalition comes with its complement.

    Examples
    --------
    >>> import kinshap
    >>> from kinshap.methods import Kernel
    >>> result = kinshap.shapley_values(lambda S: S.sum(axis=1) ** 2, 20, Kernel(n_coalitions=100))
    >>> int(result.n_evaluations[0])
    100
    """

    n_coalitions: int | None = None
    n_draws: int | None = None
    paired: bool = True

    name = "kernel"
    samples_members = True

    def __post_init__(self) -> None:
        if self.n_coalitions is not None:
            check_count("n_coalitions", self.n_coalitions, least=2 if self.paired else 1)
        if self.n_draws is not None:
            check_count("n_draws", self.n_draws, least=1)
            if self.n_draws > MAX_DRAWS:
                raise ValueError(f"n_draws is {self.n_draws:,}. Pass at most {MAX_DRAWS:,}.")

    def estimate(self, game: Game, stopping: Stopping) -> Estimate:
        return run_until_converged(game, stopping, self.schedule(game, stopping))

    def schedule(self, game: Game, stopping: Stopping) -> Schedule:
        if game.n_players > MAX_PLAYERS:
            raise ValueError(
                f'method="kernel" takes at most {MAX_PLAYERS:,} players, and there are '
                f'{game.n_players:,}. Use method="permutation", or join columns with groups=.'
            )
        draws = 1 if game.is_deterministic else int(self.n_draws or game.hints.usual_draws)
        if self.n_coalitions is not None:
            return self._fixed(game, stopping, int(self.n_coalitions), draws)
        n_players = game.n_players
        if self.n_draws is None:
            draws = max(1, min(draws, stopping.cap // (16 * n_players)))
        _check_affordable(2 * draws, stopping)

        def build(budget: int, rng: np.random.Generator) -> Design:
            noise = None if game.is_deterministic else draws
            if self.paired and budget >= min(8 * n_players, 2 ** (n_players + 1)) * draws:
                strata = sampled_strata(n_players, budget, noise, rng, game.hints.most_draws)
            else:
                strata = [self._random_stratum(n_players, budget // draws, draws, rng)]
            return RegressionDesign.of(
                strata, rng, game.shares, exact_payoffs=game.is_deterministic
            )

        units = max(4 * n_players, min(_PILOT_UNITS_PER_PLAYER * n_players, 8192))
        pilot = max(_PILOT_EVALUATIONS, 2 * draws * units)
        return Schedule(self, pilot, build)

    def _fixed(self, game: Game, stopping: Stopping, n_coalitions: int, draws: int) -> Schedule:
        n_players = game.n_players
        if self.n_draws is None and not game.is_deterministic:
            # With the coalitions fixed, draws are all that can bring the error down.
            draws = max(1, min(1000, stopping.cap // n_coalitions))
        enumerates = self.paired and n_coalitions >= 2**n_players - 2
        cost = min(n_coalitions, 2**n_players - 2) * draws if enumerates else n_coalitions * draws
        _check_affordable(cost, stopping)

        def build(budget: int, rng: np.random.Generator) -> Design:
            if enumerates and game.is_deterministic:
                strata = all_strata(n_players)
            elif enumerates and draws > 1:
                replicates = 2 * max(1, min(8, draws // 8))
                strata = all_strata(n_players, draws // replicates, replicates)
            else:
                strata = [self._random_stratum(n_players, budget // draws, draws, rng)]
            return RegressionDesign.of(
                strata, rng, game.shares, exact_payoffs=game.is_deterministic
            )

        return Schedule(self, cost, build, single=True)

    def _random_stratum(
        self, n_players: int, n_coalitions: int, draws: int, rng: np.random.Generator
    ) -> Stratum:
        sides = 2 if self.paired else 1
        sizes = np.arange(1, n_players)
        kernel = 1 / (sizes * (n_players - sizes))
        drawn = rng.choice(sizes, n_coalitions // sides, p=kernel / kernel.sum())
        return Stratum(random_coalitions(n_players, drawn, rng), 1.0, (draws,) * sides)


def _check_affordable(cost: int, stopping: Stopping) -> None:
    if cost > stopping.cap:
        raise ValueError(
            f"This Kernel needs {cost:,} evaluations a row, and max_evaluations is "
            f"{stopping.cap:,}. Raise that, or lower n_coalitions or n_draws."
        )
