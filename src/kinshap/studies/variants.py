"""Explainers that differ in their method, and share one fit."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

from kinshap._runtime.arrays import Floats
from kinshap._runtime.memo import Memo
from kinshap._runtime.options import resolve
from kinshap._runtime.workers import Workers
from kinshap.dependence import DEPENDENCES, Dependence
from kinshap.engine.fit import fit_dependence
from kinshap.explainer import Explainer
from kinshap.methods import METHODS, Method, Stopping

VARIED = ("method", "dependence", "tolerance", "max_evaluations")


class VariedExplainer(Explainer):
    """A dependence is fitted from a seed, so only variants of one fit play the same game."""

    @property
    def stopping(self) -> Stopping:
        return self.fitted.setting.stopping

    @property
    def spread(self) -> Floats:
        """(outputs,) What the tolerance is a share of."""
        return self.fitted.setting.scale

    @property
    def dependence(self) -> str:
        return str(self.fitted.info["dependence"])

    def vary(
        self, method: str | Method = "auto", dependence: Any = None, **stopping: Any
    ) -> VariedExplainer:
        """A copy with other options of `Stopping`, which has done no work on coalitions yet."""
        fitted, filling = self.fitted, self.fitted.filling
        method = resolve("method", method, Method, METHODS)  # type: ignore[type-abstract]
        if dependence is not None:
            chosen = resolve("A method's dependence", dependence, Dependence, DEPENDENCES)  # type: ignore[type-abstract]
            with Workers() as workers:
                filling = fit_dependence(chosen, fitted.setting, fitted.compilation, workers)
        setting = replace(fitted.setting, stopping=replace(self.stopping, **stopping), memo=Memo())
        other = copy(self)
        other.fitted = replace(fitted, setting=setting, method=method, filling=filling)
        return other
