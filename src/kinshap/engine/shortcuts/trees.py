"""Exact values of an output that is the sum of trees."""

from __future__ import annotations

from kinshap._runtime.arrays import Bools, Floats
from kinshap._runtime.workers import Workers
from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.methods import Estimate
from kinshap.models.compiled import TreeSum
from kinshap.trees.exact.path import PathTreeValues


class ExactTreeRoute(Route):
    evaluator = "trees"

    def __init__(self, setting: Setting, trees: TreeSum, by_path: bool) -> None:
        super().__init__(setting)
        self.compiled, background = trees.compiled, setting.background
        self.algorithm = (
            trees.tree_path(setting.players)
            if by_path
            else trees.marginal(setting.players, background.matrix, background.weights)
        )

    @property
    def base(self) -> Floats:
        if isinstance(self.algorithm, PathTreeValues):
            return self.algorithm.base_values
        return self.setting.base

    def reproduces(self, rows: Floats, predictions: Floats) -> Bools:
        return self.compiled.agrees(rows, predictions)

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        return Estimate.exact(self.algorithm.values(rows, workers), method="tree")
