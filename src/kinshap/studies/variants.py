"""Explainers that differ in their method, and share one fit."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

from kinshap.arrays import Floats
from kinshap.dependence import DEPENDENCES, Dependence
from kinshap.explainer import Explainer
from kinshap.memo import Memo
from kinshap.methods import METHODS, Method, Stopping
from kinshap.options import resolve, settings_of
from kinshap.routes import Route, Setting
from kinshap.routes.trees import TreeEvaluator
from kinshap.workers import Workers, count_threads

VARIED = ("method", "dependence", "tolerance", "max_evaluations")


class VariedExplainer(Explainer):
    """A dependence is fitted from a seed, so only variants of one fit play the same game."""

    @property
    def stopping(self) -> Stopping:
        return self._setting.stopping

    @property
    def spread(self) -> Floats:
        """(outputs,) What the tolerance is a share of."""
        return self._setting.scale

    @property
    def dependence(self) -> str:
        return str(self._info["dependence"])

    def vary(
        self, method: str | Method = "auto", dependence: Any = None, **stopping: Any
    ) -> VariedExplainer:
        """A copy with other options of `Stopping`, which has done no work on coalitions yet."""
        other = copy(self)
        other._method = resolve("method", method, Method, METHODS)  # type: ignore[type-abstract]
        other._info = {**self._info, "method_asked": other._method.name}
        other._info["method_options"] = settings_of(other._method)
        if dependence is not None:
            chosen = resolve("A method's dependence", dependence, Dependence, DEPENDENCES)  # type: ignore[type-abstract]
            other._info.pop("selection", None)
            with Workers(count_threads(self._n_jobs)) as workers:
                other._sampler = other._fit_dependence(chosen, self._trees[0], workers)
        changed = replace(self.stopping, **stopping)
        other._setting = replace(self._setting, stopping=changed, memo=Memo())
        other._planned = other._plan(other._setting, *self._trees)
        other._last_wider = None
        return other

    def _plan(
        self, setting: Setting, trees: TreeEvaluator | None, obstacle: str | None
    ) -> tuple[Route, dict[str, Any]]:
        if setting is self._setting:
            self._trees = (trees, obstacle)
        return super()._plan(setting, trees, obstacle)
