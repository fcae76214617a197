"""What a method has to provide, and what it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.workers import current_workers
from kinshap.game import Game

N_ERROR_DRAWS = 8
DEFAULT_TOLERANCE = 0.005
DEFAULT_MAX_EVALUATIONS = 5_000_000


@dataclass(frozen=True, kw_only=True)
class Stopping:
    """When a row is done, and the seed of the sampling."""

    tolerance: float = DEFAULT_TOLERANCE
    max_evaluations: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, int | float | np.number) and self.tolerance >= 0):
            raise ValueError(
                f"tolerance is {self.tolerance!r}. Pass a positive share of the output's standard "
                f"deviation, such as {DEFAULT_TOLERANCE}."
            )
        if self.max_evaluations is not None:
            check_count("max_evaluations", self.max_evaluations, least=2)
        check_count("seed", self.seed, least=0)

    @property
    def cap(self) -> int:
        return int(self.max_evaluations or DEFAULT_MAX_EVALUATIONS)

    @property
    def usual_evaluations(self) -> float:
        """About the most that sampling takes for a row, whatever the number of players."""
        return 1.7 / self.tolerance**2 if self.tolerance > 1e-100 else np.inf


@dataclass(eq=False)
class Estimate:
    """Shapley values of a game's rows."""

    values: Floats
    """(rows, terms, outputs) The terms are the players, unless the method says otherwise."""
    std_errors: Floats
    error_draws: Floats | None
    """(rows, terms, outputs, N_ERROR_DRAWS) Stand-ins for the errors, correlated as they are."""
    n_evaluations: Ints
    converged: Bools
    method: str | None = None
    """The method that did the work, where the one that was asked for passed it on."""
    hit_cap: bool = False
    """Whether some row stopped short of the tolerance for want of evaluations."""

    @classmethod
    def exact(cls, values: Floats, n_evaluations: int = 0, method: str | None = None) -> Estimate:
        n_rows = len(values)
        counts, converged = np.full(n_rows, n_evaluations), np.ones(n_rows, dtype=bool)
        return cls(values, np.zeros(values.shape), None, counts, converged, method)

    def place(self, rows: Ints, terms: Ints, part: Estimate) -> None:
        """Write the estimate of some rows and terms, in their order, into this one."""
        is_whole = len(terms) == self.values.shape[1]
        cells = rows if is_whole else np.ix_(rows, terms)
        self.values[cells], self.std_errors[cells] = part.values, part.std_errors
        self.n_evaluations[rows], self.converged[rows] = part.n_evaluations, part.converged
        self.method = self.method or part.method
        self.hit_cap |= part.hit_cap
        if part.error_draws is not None:
            if self.error_draws is None:
                self.error_draws = np.zeros((*self.values.shape, N_ERROR_DRAWS), np.float32)
            self.error_draws[cells] = part.error_draws


class Method(ABC):
    """A way to choose coalitions and combine their payoffs. It knows only the game."""

    name: ClassVar[str]

    @property
    def adds_up(self) -> bool:
        return True

    def solve(self, game: Game, stopping: Stopping) -> Estimate:
        if game.n_players > 1:
            return self.estimate(game, stopping)
        current_workers().advance(len(game.full))
        return Estimate.exact((game.full - game.empty)[:, None][:, : game.n_players])

    @abstractmethod
    def estimate(self, game: Game, stopping: Stopping) -> Estimate:
        """Values for every row of a game of two or more players.

        They add up to `game.full - game.empty`. The standard errors count all sampling, and are
        NaN if the method is biased. A row's result does not depend on the other rows.
        """


def check_count(name: str, value: object, least: int) -> None:
    whole = isinstance(value, int | np.integer) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < least:  # type: ignore[operator]
        raise ValueError(f"{name} is {value!r}. Pass a whole number of at least {least}.")
