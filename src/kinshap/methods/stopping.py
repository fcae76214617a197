"""Adaptive stopping: each row gets the evaluations that its own errors call for.

Designs come in a ladder of doubling sizes, each made from the seed and its level alone. A row
starts with a small pilot, and then goes straight to the level that its errors predict. Its
results are averaged with weights that depend on the designs' sizes and not on their outcomes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from kinshap.arrays import Bools, Floats, Ints
from kinshap.game import Game
from kinshap.methods.base import N_ERROR_DRAWS, Estimate, Stopping
from kinshap.methods.design import Design

_DONE, _EXACT = -1, -2
_DESIGN_CELLS = 2**21
_SIZE_ADVANTAGE = 1.2
"""A design's weight is its size to this power: a larger one enumerates more of the coalitions."""
_NEAR_ENOUGH = 1.35
"""A design this much too small is taken, since a small one can top it up."""
_MISSED_EVENTS = 3.0
_PILOT_PROGRESS = 0.02


@dataclass(frozen=True)
class Ladder:
    """The designs of one method for one game."""

    key: Hashable
    pilot: int
    """The evaluations of the first design."""
    build: Callable[[int, np.random.Generator], Design]
    """Makes a design of at most so many evaluations."""
    single: bool = False
    """Whether the pilot is all that a row gets."""
    exact: tuple[float, Callable[[], Design]] | None = None
    """The cost and maker of the exact design, which a row takes if sampling would cost as much."""


def climb(game: Game, stopping: Stopping, ladder: Ladder) -> Estimate:
    """Run designs until every row is within the tolerance or out of evaluations."""
    tally = _Tally(game)
    chooser = _LevelChooser(game, stopping, ladder)
    levels = np.zeros(len(game.full), dtype=int)
    shown, due = np.zeros(len(levels)), np.full(len(levels), _PILOT_PROGRESS)
    while (levels != _DONE).any():
        for level in np.unique(levels[levels != _DONE]):
            rows = np.flatnonzero(levels == level)
            design = chooser.design(int(level))
            tally.add(rows, design, progress=(due - shown)[rows].sum())
        shown = due
        shortfall = tally.shortfall(stopping.tolerance)
        levels, due = chooser.next_levels(levels, tally.n_evaluations, shortfall)
        due = np.maximum(due, shown)
    game.workers.advance((1 - shown).sum())
    estimate = tally.estimate(converged=tally.shortfall(stopping.tolerance) <= 1)
    estimate.hit_cap = not ladder.single and not estimate.converged.all()
    return estimate


class _LevelChooser:
    """Level 0 is the pilot, 1 has its size again, and levels past the top repeat the largest."""

    def __init__(self, game: Game, stopping: Stopping, ladder: Ladder) -> None:
        self.game, self.stopping, self.ladder = game, stopping, ladder
        pilot = min(ladder.pilot, stopping.cap)
        largest = _DESIGN_CELLS * 2 * game.usual_draws // game.n_players
        doublings = int(np.log2(max(1, largest / pilot)))
        self._sizes = pilot * np.append(1, 2 ** np.arange(doublings + 1))
        self._uses = np.zeros((len(game.full), len(self._sizes)), dtype=int)
        self._uses[:, 0] = 1

    def design(self, level: int) -> Design:
        if level == _EXACT and self.ladder.exact is not None:
            return self.ladder.exact[1]()
        key = (self.ladder.key, self.game.n_players, self.stopping, level)

        def build() -> Design:
            rng = np.random.default_rng([int(self.stopping.seed), level])
            design = self.ladder.build(int(self._sizes[min(level, len(self._sizes) - 1)]), rng)
            design.request = replace(design.request, key=key)
            return design

        return self.game.memo.get(key, build)

    def next_levels(self, levels: Ints, spent: Ints, shortfall: Floats) -> tuple[Ints, Floats]:
        """Each row's next level, and the share of its work that will be done after it."""
        room = self.stopping.cap - spent
        wanted = np.fmin(room, spent * (shortfall - 1))
        top = len(self._sizes) - 1
        free = ((self._uses == 0) | (np.arange(top + 1) == top)) & (self._sizes <= room[:, None])
        enough = free & (self._sizes * _NEAR_ENOUGH >= wanted[:, None])
        size = np.where(enough.any(axis=1), enough.argmax(axis=1), top - free[:, ::-1].argmax(1))
        going = (levels != _DONE) & ~(shortfall <= 1) & (not self.ladder.single)
        rows = np.arange(len(levels))
        following = np.where(going & free.any(axis=1), size + self._uses[rows, size], _DONE)
        self._uses[rows, size] += 1
        due = 0.99 * (spent + self._sizes[size]) / (spent + np.maximum(wanted, self._sizes[size]))
        if self.ladder.exact is not None:
            following[going & (self.ladder.exact[0] <= np.minimum(room, 2 * wanted))] = _EXACT
        return following, np.where(following == _DONE, 0.0, due)


class _Tally:
    """The weighted sums of each row's designs so far."""

    def __init__(self, game: Game) -> None:
        self.game = game
        n_rows, n_outputs = game.full.shape
        shape = (n_rows, game.n_players, n_outputs)
        self.values, self.variances = np.zeros(shape), np.zeros(shape)
        self.error_draws = np.zeros((*shape, N_ERROR_DRAWS))
        self.weight = np.zeros(n_rows)
        self.n_evaluations = np.zeros(n_rows, dtype=np.int64)
        self.is_exact = np.zeros(n_rows, dtype=bool)

    def add(self, rows: Ints, design: Design, progress: float) -> None:
        values, variances, error_draws = design.run(self.game, rows, progress)
        cost = design.n_evaluations(self.game)
        self.n_evaluations[rows] += cost
        self.weight[rows] += cost**_SIZE_ADVANTAGE
        self.is_exact[rows] = design.is_exact
        new = cost**_SIZE_ADVANTAGE / self.weight[rows, None, None]
        if design.is_exact:
            new[:] = 1.0
        old = 1 - new
        self.values[rows] = old * self.values[rows] + new * values
        self.variances[rows] = old**2 * self.variances[rows] + new**2 * variances
        self.error_draws[rows] *= old[..., None]
        self.error_draws[rows] += new[..., None] * error_draws

    def scale(self) -> Floats:
        """(rows, 1, outputs) The game's scale or, where it has none, the size of the values."""
        gain = np.abs(self.game.full - self.game.empty)
        own = np.maximum(gain, np.abs(self.values).max(axis=1))
        return np.where(self.game.scale > 0, self.game.scale, own)[:, None]

    def unseen(self) -> Floats:
        """Draws that all agree don't prove a value exact: a rarer event may have been missed."""
        return (self.scale() + _MISSED_EVENTS * self.game.jump) * (
            ~self.is_exact / self.n_evaluations
        )[:, None, None]

    def std_errors(self) -> Floats:
        return np.sqrt(self.variances + self.unseen() ** 2)

    def shortfall(self, tolerance: float) -> Floats:
        """(rows,) The largest variance as a multiple of the one allowed."""
        errors, allowed = self.std_errors(), tolerance * self.scale()
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(errors == 0, 0.0, errors / allowed).max(axis=(1, 2)) ** 2

    def estimate(self, converged: Bools) -> Estimate:
        draws = None
        if not self.is_exact.all():
            shape = (self.game.n_players, 1, N_ERROR_DRAWS)
            directions = np.random.default_rng(0).choice([-1, 1], shape) / N_ERROR_DRAWS**0.5
            draws = (self.error_draws + self.unseen()[..., None] * directions).astype(np.float32)
        return Estimate(self.values, self.std_errors(), draws, self.n_evaluations, converged)
