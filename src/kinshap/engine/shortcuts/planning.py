"""The one place that decides between the closed forms and sampling."""

from __future__ import annotations

from kinshap.dependence import Sampler
from kinshap.dependence.marginal import MarginalSampler
from kinshap.dependence.normal.gaussian import GaussianSampler
from kinshap.engine.shortcuts.additive import AdditiveRoute
from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.engine.shortcuts.linear_gaussian import LinearGaussianRoute
from kinshap.engine.shortcuts.sampled import SampledRoute
from kinshap.engine.shortcuts.trees import ExactTreeRoute
from kinshap.methods import Auto, Exact, Method
from kinshap.models.compiled import Compilation, TreeSum
from kinshap.trees.exact.marginal import MarginalTreeValues

_WORTH_OF_EXACT = 5.0
"""Exact values are taken as long as they cost at most this many times as much as sampled ones."""
_SAMPLING_SECONDS_PER_CELL = 2e-9


def plan_route(setting: Setting, sampler: Sampler, method: Method, forms: Compilation) -> Route:
    """The best route. The choice rests on shapes alone, never on timings or the rows to explain."""
    closed_form = _closed_form(setting, sampler, forms) if isinstance(method, Auto) else None
    return closed_form or SampledRoute(setting, sampler, method, forms)


def plan_tree_path(setting: Setting, method: Method, forms: Compilation) -> Route:
    if forms.tree_sum is None:
        raise ValueError(f'dependence="tree_path" {forms.tree_sum_obstacle}')
    if not isinstance(method, Auto | Exact):
        raise ValueError('dependence="tree_path" is always exact. Leave method out.')
    return ExactTreeRoute(setting, forms.tree_sum, by_path=True)


def _closed_form(setting: Setting, sampler: Sampler, forms: Compilation) -> Route | None:
    if isinstance(sampler, MarginalSampler):
        if forms.tree_sum is not None:
            return _exact_trees(setting, forms.tree_sum)
        return None if forms.column_terms is None else AdditiveRoute(setting, forms.column_terms)
    if isinstance(sampler, GaussianSampler) and sampler.is_unclipped and forms.linear_terms:
        return LinearGaussianRoute(setting, forms.linear_terms, sampler)
    return None


def _exact_trees(setting: Setting, trees: TreeSum) -> Route | None:
    route = ExactTreeRoute(setting, trees, by_path=False)
    assert isinstance(route.algorithm, MarginalTreeValues)
    n_columns = setting.background.matrix.shape[1]
    evaluations = max(128 * len(setting.players), setting.stopping.usual_evaluations)
    each = trees.compiled.seconds_per_row + n_columns * _SAMPLING_SECONDS_PER_CELL
    sampling = min(evaluations, setting.stopping.cap) * each
    return route if route.algorithm.seconds_per_row <= _WORTH_OF_EXACT * sampling else None
