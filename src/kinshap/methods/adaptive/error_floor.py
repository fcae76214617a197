"""The error that a sample can't show, because it missed something.

Draws that all agree don't prove a value exact. Every sampled value's variance is therefore the one
that its draws show, plus the square of this floor.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.linalg import product
from kinshap.game import Game

_FEW_WALKS = 2.5
"""A handful of walks mostly misses the draws that carry the variance. Set by measured coverage."""
_MISSED_EVENTS = 3.0
"""The rule of three: an event that n draws missed has a probability of up to 3 / n."""
_MISSED_STEPS, _STEADY_WALKS = 4.0, 32


class ErrorFloor(NamedTuple):
    """What may have been missed, by kind. Each broadcasts to (rows, terms, outputs).

    A walk is the 2n - 1 evaluations that pass each of n players once in each direction. Designs
    of other kinds count as that many walks.
    """

    scale: Floats
    """The size of an ordinary event, which is also what the tolerance is a share of."""
    ordinary_event: Floats
    rare_event: Floats
    """An outcome from the heavy tail that the game's hints tell of."""
    step_variance: Floats
    """A term that seldom matters may have missed a step or two of the other terms' usual size."""
    skipping_variance: Floats
    """A term that was left out looked quiet, which it also does if its walks missed an event."""

    @classmethod
    def of(cls, game: Game, values: Floats, variances: Floats, evaluations: Ints) -> ErrorFloor:
        """`evaluations` is (rows, terms): those in which each term took part.

        A game without a scale takes the size of its values. If those are all 0 too, nothing tells
        the size of an event, so it is taken for a flag's, which one walk in so many would have met.
        """
        own = np.maximum(np.abs(game.full - game.empty), np.abs(values).max(axis=1))
        is_blank = (game.scale == 0) & (own <= 1e-12 * np.abs(game.full))
        own = np.where(is_blank, np.maximum(1, np.abs(game.full)), own)
        scale = np.where(game.scale > 0, game.scale, own)[:, None]

        evidence, n_terms = evaluations[..., None], values.shape[1]
        walks = np.maximum(2, evidence / (2 * game.n_players - 1))
        shares = np.maximum(1 / evidence, _FEW_WALKS / np.sqrt(game.n_players * walks**3))
        usual = product(np.full((len(walks), 1, n_terms), 1 / n_terms), variances * walks)
        return cls(
            scale,
            scale * np.where(is_blank[:, None], 1 / (walks + 1), shares),
            _MISSED_EVENTS * game.hints.rare_event_size / evidence,
            _MISSED_STEPS * usual / (walks * (walks + _STEADY_WALKS)),
            scale**2 * (1 / walks**2 - 1 / walks.max(axis=1, keepdims=True) ** 2),
        )

    @property
    def total(self) -> Floats:
        events = self.ordinary_event + self.rare_event
        return np.sqrt(events**2 + self.step_variance + self.skipping_variance)
