"""The general path: any model, any dependence, any method."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from kinshap._runtime.arrays import Bools, Floats
from kinshap._runtime.workers import Workers
from kinshap.dependence import Sampler
from kinshap.dependence.marginal import MarginalSampler
from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.games.marginal import MarginalGame
from kinshap.games.model import ModelGame
from kinshap.games.row_groups import group_rows
from kinshap.methods import Estimate, Method
from kinshap.models import Evaluator
from kinshap.models.compiled import Compilation


class SampledRoute(Route):
    def __init__(
        self,
        setting: Setting,
        sampler: Sampler,
        method: Method,
        compilation: Compilation | None = None,
    ) -> None:
        super().__init__(setting)
        self.sampler, self.method = sampler, method
        self.form = None if compilation is None else compilation.compiled
        self.obstacle = None if compilation is None else compilation.obstacle
        if self.form is not None:
            self.evaluator = self.form.name

    def reproduces(self, rows: Floats, predictions: Floats) -> Bools:
        if self.form is None:
            return super().reproduces(rows, predictions)
        return self.form.agrees(rows, predictions)

    @cached_property
    def _empty(self) -> Floats:
        if self.form is None or self.sampler.exact_draws is None:
            return self.base
        background = self.setting.background
        return background.mean(self.form.predict(background.matrix))

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        setting = self.setting
        model: Evaluator = self.form or setting.model
        # With the ends in the evaluator's own rounding, an unused feature gets exactly 0.
        full = predictions if self.form is None else self.form.predict(rows)
        estimate = self._blank(predictions)
        for some, active, sampler in group_rows(rows, self.sampler):
            game = (MarginalGame if type(sampler) is MarginalSampler else ModelGame)(
                model,
                sampler,
                setting.players.keep(active),
                rows[some],
                empty=self._empty,
                full=full[some],
                scale=setting.scale,
                workers=workers,
                memo=setting.memo,
            )
            game.jump = setting.jump
            estimate.place(some, np.flatnonzero(active), self.method.solve(game, setting.stopping))
        return estimate
