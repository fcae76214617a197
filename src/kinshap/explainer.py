"""Explaining a model's predictions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kinshap.arrays import Floats
from kinshap.dependence import DEPENDENCES, Dependence, Sampler
from kinshap.dependence.base import FIT_SEED
from kinshap.dependence.priority import prioritise
from kinshap.explanation import Explanation
from kinshap.inputs import read_inputs
from kinshap.methods import METHODS, Estimate, Method, Stopping
from kinshap.methods.base import DEFAULT_TOLERANCE
from kinshap.models import Model
from kinshap.options import resolve, settings_of
from kinshap.predicting import predict_rows
from kinshap.reporting import absorb_rounding, build_explanation
from kinshap.routes import Route, Setting, plan_route
from kinshap.routes.planning import plan_tree_path
from kinshap.routes.split import SplitRoute
from kinshap.routes.trees import TreeEvaluator
from kinshap.selection import choose_dependence
from kinshap.tables import Table
from kinshap.tables.containers import MAX_CELLS
from kinshap.trees.tree_model import Unrepresentable
from kinshap.workers import Workers, count_threads, slices

_PART_CELLS = 2**19
_DISAGREEMENT = "kinshap's own form of the model differs from it on some explained rows."


class Explainer:
    """Fit once to a model and a background; call it on rows. Picklable and thread-safe.

    Parameters
    ----------
    model : a fitted scikit-learn estimator or Pipeline, an XGBoost, LightGBM or CatBoost model
        or booster, or a function of a table.
    background : table (rows, columns)
        The population that rows are compared with. All of it is used.
    dependence : str or kinshap.dependence.Dependence
        How unknown features are filled in.
    method : str or kinshap.methods.Method
        How coalitions are chosen and combined.
    output : "prediction" or "raw"
        The prediction or probability, or the margin before the link.
    groups : {name: [columns]}
        Columns that act as one player.
    extra_features : [columns]
        Columns that the model doesn't read but that take part as players.
    weights : array (background rows,)
        Weight 2 means the row twice.
    tolerance : float
        A row is done when its largest standard error is at most this share of the standard
        deviation of the model's output on the background.
    max_evaluations : int
        The cap on model evaluations a row; 5,000,000 by default.
    seed : int
        Fixes all sampling.
    n_jobs : int
        kinshap's own threads; all usable cores by default.
    progress : bool
        By default, a bar on long work in a terminal or notebook.
    """

    def __init__(
        self,
        model: Any,
        background: Any,
        *,
        dependence: str | Dependence = "auto",
        method: str | Method = "auto",
        output: str = "prediction",
        groups: Mapping[str, Iterable[Any]] | None = None,
        extra_features: Iterable[Any] | None = None,
        weights: Any = None,
        tolerance: float = DEFAULT_TOLERANCE,
        max_evaluations: int | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        stopping = Stopping(tolerance=tolerance, max_evaluations=max_evaluations, seed=seed)
        self._method = resolve("method", method, Method, METHODS)  # type: ignore[type-abstract]
        special = ("auto", "tree_path")
        if dependence not in special:
            dependence = resolve("dependence", dependence, Dependence, DEPENDENCES, *special)  # type: ignore[type-abstract]
        self._n_jobs, self._progress = n_jobs, progress
        n_threads = count_threads(n_jobs)
        inputs = read_inputs(
            model,
            background,
            output=output,
            groups=groups,
            extra_features=extra_features,
            weights=weights,
        )
        outputs = inputs.model.predict_table(inputs.background.matrix, "the background")
        distribution = prioritise(inputs.background, outputs)
        self._setting = setting = Setting(inputs.model, distribution, outputs, stopping)
        self._info: dict[str, Any] = {
            "output": output,
            "scale": inputs.model.predictor.scale_for(outputs),
            "model": type(model).__name__,
            "background_size": inputs.n_rows,
            "weighted": weights is not None,
            "method_asked": self._method.name,
            "method_options": settings_of(self._method),
            "extra_features": inputs.extra_features,
            "ignored_columns": inputs.ignored_columns,
        }
        with Workers(n_threads) as workers:
            trees, obstacle = _load_trees(setting, workers)
            self._sampler = self._fit_dependence(dependence, trees, workers)
        self._planned = self._plan(setting, trees, obstacle)
        self._last_wider: tuple[Any, tuple[Route, dict[str, Any]]] | None = None

    def _fit_dependence(
        self, dependence: str | Dependence, trees: TreeEvaluator | None, workers: Workers
    ) -> Sampler | None:
        setting = self._setting
        if dependence == "tree_path":
            if self._info["weighted"]:
                raise ValueError(
                    'dependence="tree_path" weighs branches by the training data, and can\'t use '
                    'weights. Leave them out, or use dependence="marginal".'
                )
            self._info |= {"dependence": "tree_path", "question": "tree_path"}
            return None
        if isinstance(dependence, Dependence):
            sampler = dependence.fit(setting.background, FIT_SEED)
        else:
            dependence, sampler, self._info["selection"] = choose_dependence(
                setting, trees or setting.model, workers
            )
        self._info |= {
            "dependence": dependence.name,
            "question": dependence.question,
            "dependence_options": settings_of(dependence),
            **sampler.info,
        }
        return sampler

    def _plan(
        self, setting: Setting, trees: TreeEvaluator | None, obstacle: str | None
    ) -> tuple[Route, dict[str, Any]]:
        """The route, and what `info` says of how the model is evaluated."""
        if self._sampler is None:
            route = plan_tree_path(setting, self._method, trees, obstacle)
        else:
            route = plan_route(setting, self._sampler, self._method, trees)
        info = {"evaluator": "model" if trees is None else "trees"}
        return route, info if obstacle is None else {**info, "general_path": obstacle}

    def __call__(self, X: Any) -> Explanation:
        """Explain the rows of a table that has the background's columns."""
        setting = self._setting
        table = setting.background.schema.encode(X, "X")
        shape = (len(table.matrix), len(setting.players), setting.outputs.shape[1])
        if np.prod(shape, dtype=float) > MAX_CELLS:
            raise ValueError(
                "{:,} rows × {:,} features × {:,} outputs".format(*shape)
                + f" is above the limit of {MAX_CELLS:,} values a call. Explain fewer rows at once."
            )
        n_threads = count_threads(self._n_jobs)
        with Workers(n_threads, rows=shape[0], progress=self._progress) as workers:
            predictions, route, evaluation = self._route_for(table, workers)
            estimate = Estimate.exact(np.zeros(shape))
            for part in slices(shape[0], max(256, _PART_CELLS // (shape[1] * shape[2]))):
                solved = route.solve(table.matrix[part], predictions[part], workers)
                if self._method.adds_up:
                    absorb_rounding(solved, predictions[part] - route.base)
                estimate.place(np.arange(part.start, part.stop), np.arange(shape[1]), solved)
        method = estimate.method or self._method.name
        info = {**self._info, **evaluation, "method": "exact" if method == "auto" else method}
        return build_explanation(
            estimate, route.base, predictions, setting.stopping, info, **self._labels(table)
        )

    def _route_for(self, table: Table, workers: Workers) -> tuple[Floats, Route, dict[str, Any]]:
        """The model's own predictions for the rows, and a route that reproduces them."""
        setting, schema = self._setting, table.schema
        is_wider = schema is not setting.background.schema
        model = setting.model.for_schema(schema) if is_wider else setting.model
        predictions = predict_rows(setting, model, table)
        route, evaluation = self._plan_wider(model, workers) if is_wider else self._planned
        parts = slices(len(predictions), _PART_CELLS // table.matrix.shape[1])
        if all(route.reproduces(table.matrix[part], predictions[part]) for part in parts):
            return predictions, route, evaluation
        if self._sampler is None:
            raise ValueError(f'{_DISAGREEMENT} Use dependence="marginal" or "auto".')
        route = SplitRoute(route, self._sampler, self._method)
        return predictions, route, {**evaluation, "general_path": _DISAGREEMENT}

    def _plan_wider(self, model: Model, workers: Workers) -> tuple[Route, dict[str, Any]]:
        """The plan for rows that the background's types don't hold. The last one is kept."""
        key, kept = model.input_schema.types, self._last_wider
        if kept is None or kept[0] != key:
            setting = replace(self._setting, model=model)
            self._last_wider = kept = (key, self._plan(setting, *_load_trees(setting, workers)))
        return kept[1]

    def _labels(self, table: Table) -> dict[str, Any]:
        players, names = self._setting.players, table.schema.names
        members: dict[str, list[str]] = {player: [] for player in players.names}
        for name, player in zip(names, players.of_column, strict=True):
            members[players.names[player]].append(name)
        data = table.frame
        if list(map(str, data.columns)) != names:
            data = data.set_axis(names, axis=1)
        return {
            "feature_names": players.names,
            "output_names": self._setting.model.output_names,
            "data": data,
            "feature_columns": {name: own for name, own in members.items() if own != [name]},
        }

    def __repr__(self) -> str:
        info = self._info
        return (
            f"Explainer({info['model']}, {len(self._setting.players)} features, "
            f"{info['background_size']:,} background rows, dependence={info['dependence']!r})"
        )


def explain(model: Any, X: Any, background: Any = None, **options: Any) -> Explanation:
    """Shapley values of the model's predictions for the rows of `X`.

    `background` defaults to `X`. The options are those of `Explainer`.
    """
    explainer = Explainer(model, X if background is None else background, **options)
    return explainer(X)


def _load_trees(setting: Setting, workers: Workers) -> tuple[TreeEvaluator | None, str | None]:
    """Our own form of the model's trees, or else why a tree model has none."""
    try:
        return TreeEvaluator.load(setting, workers), None
    except Unrepresentable as obstacle:
        return None, str(obstacle)
