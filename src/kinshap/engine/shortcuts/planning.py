"""The one place that decides between the closed forms and sampling."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kinshap.dependence import Sampler
from kinshap.dependence.marginal import MarginalSampler
from kinshap.dependence.normal.gaussian import GaussianSampler
from kinshap.engine.shortcuts.additive import AdditiveRoute, LinearRoute
from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.engine.shortcuts.linear_gaussian import LinearGaussianRoute
from kinshap.engine.shortcuts.sampled import SampledRoute
from kinshap.engine.shortcuts.trees import ExactTreeRoute, TreeEvaluator
from kinshap.methods import Auto, Exact, Method
from kinshap.models.structure import is_additive, is_affine
from kinshap.trees.exact.marginal import MarginalTreeValues

_WORTH_OF_EXACT = 5.0
"""Exact values are taken as long as they cost at most this many times as much as sampled ones."""
_SAMPLING_SECONDS_PER_CELL = 2e-9
_MOST_ADDITIVE_CELLS = 2**25
_CHECKED_ROWS = 512


def plan_route(
    setting: Setting, sampler: Sampler, method: Method, trees: TreeEvaluator | None
) -> Route:
    """The best route. The choice rests on shapes alone, never on timings or the rows to explain."""
    closed_form = _closed_form(setting, sampler, trees) if isinstance(method, Auto) else None
    return closed_form or SampledRoute(setting, sampler, method, trees or setting.additive)


def plan_tree_path(
    setting: Setting, method: Method, trees: TreeEvaluator | None, obstacle: str | None
) -> Route:
    if trees is None or trees.trees.ensemble is None:
        raise ValueError(
            'dependence="tree_path" needs trees that kinshap can read, on the table\'s own '
            f'columns. {obstacle or "This model has none."} Use dependence="marginal" or "auto".'
        )
    if not trees.trees.additive:
        raise ValueError(
            'dependence="tree_path" explains the sum of the trees, and this output is a link of '
            'that sum. Pass output="raw", or use dependence="marginal" or "auto" for this output.'
        )
    if not isinstance(method, Auto | Exact):
        raise ValueError('dependence="tree_path" is always exact. Leave method out.')
    return ExactTreeRoute(setting, trees, by_path=True)


def _closed_form(setting: Setting, sampler: Sampler, trees: TreeEvaluator | None) -> Route | None:
    is_marginal = isinstance(sampler, MarginalSampler)
    if trees is not None:
        return _exact_trees(setting, trees) if is_marginal and trees.trees.additive else None
    background, predictor = setting.background, setting.model.predictor
    route: Route
    if is_affine(predictor) and _is_complete_and_numeric(setting):
        if is_marginal:
            route = LinearRoute(setting)
        elif isinstance(sampler, GaussianSampler) and sampler.is_unclipped:
            route = LinearGaussianRoute(setting, sampler)
        else:
            return None
    elif is_marginal and is_additive(predictor) and _has_few_values(setting):
        route = AdditiveRoute(setting)
    else:
        return None
    checked = slice(None, None, -(-len(background.matrix) // _CHECKED_ROWS))
    return route if route.reproduces(background.matrix[checked], setting.outputs[checked]) else None


def _exact_trees(setting: Setting, trees: TreeEvaluator) -> Route | None:
    route = ExactTreeRoute(setting, trees, by_path=False)
    assert isinstance(route.algorithm, MarginalTreeValues)
    n_columns = setting.background.matrix.shape[1]
    evaluations = max(128 * len(setting.players), setting.stopping.usual_evaluations)
    each = trees.trees.seconds_per_row + n_columns * _SAMPLING_SECONDS_PER_CELL
    sampling = min(evaluations, setting.stopping.cap) * each
    return route if route.algorithm.seconds_per_row <= _WORTH_OF_EXACT * sampling else None


def _is_complete_and_numeric(setting: Setting) -> bool:
    columns, matrix = setting.model.input_schema.columns, setting.background.matrix
    return all(column.labels is None for column in columns) and not np.isnan(matrix).any()


def _has_few_values(setting: Setting) -> bool:
    """Reading off the terms takes one row of the table for each distinct value."""
    matrix = setting.background.matrix
    probes = sum(len(pd.unique(values)) for values in matrix.T)
    return max(matrix.size, probes * matrix.shape[1] // 8) <= _MOST_ADDITIVE_CELLS
