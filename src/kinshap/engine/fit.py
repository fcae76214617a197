"""What an explainer has fitted, and the route that it plans from that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kinshap._runtime.arrays import Floats
from kinshap._runtime.options import settings_of
from kinshap._runtime.workers import Workers, count_threads
from kinshap.dependence import Dependence, Sampler
from kinshap.dependence.base import FIT_SEED
from kinshap.engine.inputs import Inputs
from kinshap.engine.predicting import predict_rows
from kinshap.engine.selection import choose_dependence
from kinshap.engine.shortcuts import Route, Setting, plan_route
from kinshap.engine.shortcuts.planning import plan_tree_path
from kinshap.engine.shortcuts.split import SplitRoute
from kinshap.methods import Method, Stopping
from kinshap.models import Model
from kinshap.models.compiled import Compilation, compile_model
from kinshap.tables import Table

PART_CELLS = 2**19
_DISAGREEMENT = "kinshap's own form of the model differs from it on some explained rows."


class Filling(NamedTuple):
    """How unknown features are filled in. "tree_path" has no dependence and no sampler."""

    dependence: Dependence | None
    sampler: Sampler | None
    info: dict[str, Any]


@dataclass(eq=False)
class Fit:
    """`dataclasses.replace` gives a variant that shares the rest, and plans its own route."""

    setting: Setting
    method: Method
    filling: Filling
    compilation: Compilation
    inputs_info: dict[str, Any]
    route: Route = field(init=False)
    _last_wider: Fit | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if self.filling.sampler is None:
            self.route = plan_tree_path(self.setting, self.method, self.compilation)
        else:
            self.route = plan_route(
                self.setting, self.filling.sampler, self.method, self.compilation
            )

    @property
    def info(self) -> dict[str, Any]:
        method = {"method_asked": self.method.name, "method_options": settings_of(self.method)}
        return self.inputs_info | method | self.filling.info

    def route_for(self, table: Table, workers: Workers) -> tuple[Floats, Route, dict[str, Any]]:
        """The model's own predictions, a route that reproduces them, and how that evaluates it."""
        is_wider = table.schema is not self.setting.background.schema
        model = self.setting.model.for_schema(table.schema) if is_wider else self.setting.model
        predictions = predict_rows(self.setting, model, table)
        fit = self._wider(model, workers) if is_wider else self
        route, obstacle = fit.route, fit.route.obstacle
        if not route.reproduces(table.matrix, predictions).all():
            if self.filling.sampler is None:
                raise ValueError(f'{_DISAGREEMENT} Use dependence="marginal" or "auto".')
            route, obstacle = SplitRoute(route, self.filling.sampler, self.method), _DISAGREEMENT
        info = {"evaluator": fit.route.evaluator}
        return predictions, route, info if obstacle is None else info | {"general_path": obstacle}

    def for_model(self, model: Model) -> Fit:
        """This fit, or the wider one that `route_for` just planned for that model."""
        return self if model is self.setting.model else self._last_wider or self

    def _wider(self, model: Model, workers: Workers) -> Fit:
        """The fit for rows that the background's types don't hold. The last one is kept."""
        kept = self._last_wider
        if kept is None or kept.setting.model.input_schema.types != model.input_schema.types:
            setting = replace(self.setting, model=model)
            compilation = compile_setting(setting, workers)
            self._last_wider = kept = replace(self, setting=setting, compilation=compilation)
        return kept


def fit_inputs(
    inputs: Inputs,
    dependence: str | Dependence,
    method: Method,
    stopping: Stopping,
    n_jobs: int | None,
) -> Fit:
    outputs = inputs.model.predict_table(inputs.background.matrix, "the background")
    setting = Setting(inputs.model, inputs.background, outputs, stopping)
    info = {
        "output": inputs.output,
        "scale": inputs.model.predictor.scale_for(outputs),
        "model": inputs.model_name,
        "background_size": inputs.n_rows,
        "weighted": inputs.weighted,
        "extra_features": inputs.extra_features,
        "ignored_columns": inputs.ignored_columns,
    }
    with Workers(count_threads(n_jobs)) as workers:
        compilation = compile_setting(setting, workers)
        filling = fit_dependence(dependence, setting, compilation, workers)
    return Fit(setting, method, filling, compilation, info)


def compile_setting(setting: Setting, workers: Workers) -> Compilation:
    matrix = setting.background.matrix
    return compile_model(setting.model, matrix, setting.outputs, setting.scale, workers)


def fit_dependence(
    dependence: str | Dependence, setting: Setting, compilation: Compilation, workers: Workers
) -> Filling:
    """`dependence` is an object, "auto" or "tree_path"."""
    if dependence == "tree_path":
        return Filling(None, None, {"dependence": "tree_path", "question": "tree_path"})
    info: dict[str, Any] = {}
    if isinstance(dependence, Dependence):
        sampler = dependence.fit(setting.background, FIT_SEED)
    else:
        dependence, sampler, info["selection"] = choose_dependence(
            setting, compilation.evaluator, workers
        )
    info |= {
        "dependence": dependence.name,
        "question": dependence.question,
        "dependence_options": settings_of(dependence),
        **sampler.info,
    }
    return Filling(dependence, sampler.with_hints(setting.hints), info)
