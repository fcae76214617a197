"""Tree ensembles: our own evaluator, and the exact algorithms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import Workers, slices
from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.methods import Estimate
from kinshap.models.wrappers import unwrap
from kinshap.trees.exact.marginal import MarginalTreeValues
from kinshap.trees.exact.path import PathTreeValues
from kinshap.trees.tree_model import TreeModel, Unrepresentable, load_trees
from kinshap.trees.verification import Case

_TASK_SECONDS = 0.05
_BATCH_ROWS = (1024, 32768)


class TreeEvaluator:
    """A checked copy of the model's trees, as a function of the whole encoded table."""

    def __init__(self, trees: TreeModel, setting: Setting) -> None:
        self.trees, self.model = trees, setting.model
        self.thread_safe = trees.thread_safe
        self.batch_rows = int(np.clip(_TASK_SECONDS / trees.seconds_per_row, *_BATCH_ROWS))
        self._background: Case = setting.background.matrix, setting.outputs
        self._is_fast_right: bool | None = None

    @classmethod
    def load(cls, setting: Setting, workers: Workers) -> TreeEvaluator | None:
        """None for a model that has no trees. Raises `Unrepresentable` if ours would differ."""
        model, matrix = setting.model, setting.background.matrix
        trees = load_trees(
            unwrap(model.predictor.model),
            model.input_schema,
            model.predictor.raw,
            model.predict_inputs,
            model.select_inputs(matrix),
        )
        if trees is None:
            return None
        evaluator, evaluate = cls(trees, setting), trees.cheapest_for(len(matrix), once=True)
        each = workers.stream if evaluator.thread_safe else map
        if not evaluator._gives_background(evaluate, each):
            raise Unrepresentable("The loaded trees differ from the model on the background.")
        if evaluate == trees.predict:
            evaluator._is_fast_right = True
        return evaluator

    def predict(self, matrix: Floats) -> Floats:
        trees = self.trees
        if self._is_fast_right is None:
            # The trees were checked without the fast evaluator, so it takes the same check now.
            self._is_fast_right = self._gives_background(trees.predict) and all(
                trees.agrees(trees.predict(rows), expected) for rows, expected in trees.probes
            )
        evaluate = trees.predict if self._is_fast_right else trees.read
        return evaluate(self.model.select_inputs(matrix))

    def agrees(self, matrix: Floats, predictions: Floats) -> bool:
        return self.trees.agrees(self.predict(matrix), predictions)

    def _gives_background(self, evaluate: Callable[[Floats], Floats], each: Any = map) -> bool:
        matrix, outputs = self._background

        def agrees(part: slice) -> bool:
            ours = evaluate(self.model.select_inputs(matrix[part]))
            return self.trees.agrees(ours, outputs[part])

        return all(each(agrees, slices(len(matrix), 4096)))


class ExactTreeRoute(Route):
    """Exact values of an output that is the sum of the trees."""

    def __init__(self, setting: Setting, trees: TreeEvaluator, by_path: bool) -> None:
        super().__init__(setting)
        self.trees = trees
        model, background, loaded = setting.model, setting.background, trees.trees
        assert loaded.ensemble is not None
        players = setting.players.of_column[model.inputs][loaded.sources]
        game = (loaded.ensemble, players, len(setting.players))
        self.algorithm = (
            PathTreeValues(*game)
            if by_path
            else MarginalTreeValues(
                *game, model.select_inputs(background.matrix), background.weights, loaded.features
            )
        )

    @property
    def base(self) -> Floats:
        if isinstance(self.algorithm, PathTreeValues):
            return self.algorithm.base_values
        return self.setting.base

    def reproduces(self, rows: Floats, predictions: Floats) -> bool:
        trees, inputs = self.trees.trees, self.setting.model.select_inputs(rows)
        return trees.agrees(trees.cheapest_for(len(rows))(inputs), predictions)

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        inputs = np.asfortranarray(
            self.trees.trees.features(self.setting.model.select_inputs(rows))
        )
        return Estimate.exact(self.algorithm.values(inputs, workers), method="tree")
