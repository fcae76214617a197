"""Rows on which a shortcut differs from the model take the general path, and no others do."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import Workers
from kinshap.dependence import Sampler
from kinshap.engine.shortcuts.base import Route
from kinshap.engine.shortcuts.sampled import SampledRoute
from kinshap.methods import Estimate, Method


class SplitRoute(Route):
    def __init__(self, shortcut: Route, sampler: Sampler, method: Method) -> None:
        super().__init__(shortcut.setting)
        self.shortcut, self.sampler, self.method = shortcut, sampler, method

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        reproduced = self.shortcut.reproduces(rows, predictions)
        general = SampledRoute(self.setting, self.sampler, self.method)
        estimate, players = self._blank(predictions), np.arange(len(self.setting.players))
        for route, chosen in ((general, ~reproduced), (self.shortcut, reproduced)):
            if chosen.any():
                part = route.solve(np.asfortranarray(rows[chosen]), predictions[chosen], workers)
                estimate.place(np.flatnonzero(chosen), players, part)
        return estimate
