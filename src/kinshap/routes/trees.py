"""Tree ensembles: our own evaluator, and the exact algorithms."""

from __future__ import annotations

import numpy as np

from kinshap.arrays import Floats
from kinshap.methods import Estimate
from kinshap.models import Model
from kinshap.models.wrappers import unwrap
from kinshap.routes.base import Route, Setting
from kinshap.trees.marginal import MarginalTreeValues
from kinshap.trees.path import PathTreeValues
from kinshap.trees.tree_model import TreeModel, Unrepresentable, load_trees
from kinshap.workers import Workers, slices

_TASK_SECONDS = 0.05
_BATCH_ROWS = (1024, 32768)


class TreeEvaluator:
    """A checked copy of the model's trees, as a function of the whole encoded table."""

    def __init__(self, trees: TreeModel, model: Model) -> None:
        self.trees, self.model = trees, model
        self.thread_safe = trees.thread_safe
        self.batch_rows = int(np.clip(_TASK_SECONDS / trees.seconds_per_row, *_BATCH_ROWS))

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
        evaluator = cls(trees, model)

        def agrees(part: slice) -> bool:
            return evaluator.agrees(matrix[part], setting.outputs[part])

        each = workers.stream if evaluator.thread_safe else map
        if not all(each(agrees, slices(len(matrix), 4096))):
            raise Unrepresentable("The loaded trees differ from the model on the background.")
        return evaluator

    def predict(self, matrix: Floats) -> Floats:
        return self.trees.predict(self.model.select_inputs(matrix))

    def agrees(self, matrix: Floats, predictions: Floats) -> bool:
        return self.trees.agrees(self.model.select_inputs(matrix), predictions)


class ExactTreeRoute(Route):
    """Exact values of an output that is the sum of the trees."""

    def __init__(self, setting: Setting, trees: TreeEvaluator, by_path: bool) -> None:
        super().__init__(setting)
        self.trees = trees
        model, background, ensemble = setting.model, setting.background, trees.trees.ensemble
        assert ensemble is not None
        game = (ensemble, setting.players.of_column[model.inputs], len(setting.players))
        self.algorithm = (
            PathTreeValues(*game)
            if by_path
            else MarginalTreeValues(
                *game, model.select_inputs(background.matrix), background.weights
            )
        )

    @property
    def base(self) -> Floats:
        if isinstance(self.algorithm, PathTreeValues):
            return self.algorithm.base_values
        return self.setting.base

    def reproduces(self, rows: Floats, predictions: Floats) -> bool:
        return self.trees.agrees(rows, predictions)

    def solve(self, rows: Floats, predictions: Floats, workers: Workers) -> Estimate:
        inputs = np.asfortranarray(self.setting.model.select_inputs(rows))
        return Estimate.exact(self.algorithm.values(inputs, workers), method="tree")
