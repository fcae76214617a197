"""What every route starts from, and has to provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kinshap._runtime.arrays import Bools, Floats
from kinshap._runtime.memo import Memo
from kinshap._runtime.workers import Workers
from kinshap.dependence import Background, SamplingHints
from kinshap.games.hints import sampling_hints
from kinshap.methods import Estimate, Stopping
from kinshap.models import Model
from kinshap.tables import Players


@dataclass(frozen=True, eq=False)
class Setting:
    """A model on its background."""

    model: Model
    background: Background
    outputs: Floats
    """(distinct background rows, outputs) The model's own predictions."""
    stopping: Stopping
    memo: Memo = field(default_factory=Memo)

    @property
    def players(self) -> Players:
        return self.background.players

    @cached_property
    def hints(self) -> SamplingHints:
        return sampling_hints(self.background.matrix, self.outputs)

    @cached_property
    def base(self) -> Floats:
        return self.background.mean(self.outputs)

    @cached_property
    def scale(self) -> Floats:
        """The standard deviation of each output, or 0 where it is only rounding."""
        spread = np.sqrt(self.background.mean((self.outputs - self.base) ** 2))
        return np.where(spread > 1e-12 * np.abs(self.base), spread, 0.0)

    @cached_property
    def jump(self) -> Floats:
        """How far the output's tails reach beyond those of a normal: about 1 for a rare flag."""
        scores = (self.outputs - self.base) / np.where(self.scale > 0, self.scale, np.inf)
        return self.scale * np.maximum(0, np.sqrt(self.background.mean(scores**4)) - 2.5)


class Route(ABC):
    """One way to the values of a setting. It is picklable, and several threads use it at once."""

    evaluator = "model"
    """What `info` calls the form in which it evaluates the model."""
    obstacle: str | None = None
    """Why that is the model itself, although kinshap compiles models of its kind."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    @property
    def base(self) -> Floats:
        """(outputs,) The payoff of the empty coalition."""
        return self.setting.base

    def reproduces(self, rows: Floats, predictions: Floats) -> Bools:
        """(rows,) Whether its own form of the model gives the model's predictions."""
        return np.ones(len(rows), dtype=bool)

    @abstractmethod
    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        """Values that add up to `predictions - base`, to the model's own rounding."""

    def _blank(self, predictions: Floats) -> Estimate:
        n_rows, n_outputs = predictions.shape
        return Estimate.exact(np.zeros((n_rows, len(self.setting.players), n_outputs)))
