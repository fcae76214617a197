"""Choosing the dependence for `dependence="auto"`."""

from __future__ import annotations

from typing import Any

from kinshap.dependence import Copula, Dependence, Sampler
from kinshap.models import Evaluator
from kinshap.routes import Setting
from kinshap.workers import Workers


def choose_dependence(
    setting: Setting, model: Evaluator, workers: Workers
) -> tuple[Dependence, Sampler, dict[str, Any]]:
    """The dependence, fitted to the whole background, and the record of the choice."""
    return Copula(), Copula().fit(setting.background, setting.stopping.seed), {"choice": "copula"}
