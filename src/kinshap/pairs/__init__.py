"""Interactions of pairs of features, on the same problem and planner as `explain`."""

from __future__ import annotations

from typing import Any

from kinshap._runtime.arrays import Ints
from kinshap._runtime.workers import Workers, count_threads
from kinshap.engine.pair_choice import read_pairs, strongest_pairs
from kinshap.engine.pair_routes import with_main_effects
from kinshap.engine.planner import PlannedRows
from kinshap.engine.problem import Problem
from kinshap.explainer import Explainer, explain_once
from kinshap.explanation import Explanation
from kinshap.methods import Estimate
from kinshap.pairs.result import Interactions, record, term_labels
from kinshap.tables import Table

__all__ = ["Interactions", "PairExplainer", "interactions"]


class PairExplainer(Explainer):
    """Gives an `Interactions` in the form that it stores, which streams like any explanation."""

    def __init__(self, model: Any, background: Any, *, pairs: Any = None, **options: Any) -> None:
        if options.get("order") is not None:
            raise ValueError("Interactions have no order among the features. Leave order out.")
        self._asked = pairs
        super().__init__(model, background, **options)
        self.planner.route.advice = None
        with Workers(count_threads(self._n_jobs)):
            route, asked = self.planner.route, self._asked
            self.pairs: Ints = strongest_pairs(route, asked) if isinstance(asked, int) else asked

    def _check(self, problem: Problem) -> None:
        self._asked = read_pairs(self._asked, problem)

    @property
    def _n_terms(self) -> int:
        return 2 * len(self.problem.players) + len(self.pairs)

    def _solve(self, rows: PlannedRows) -> Estimate:
        if cap := rows.problem.stopping.max_evaluations:
            rows = rows.under(rows.problem.with_method(max_evaluations=max(2, int(cap) // 2)))
        return with_main_effects(rows.solve_pairs(self.pairs), self.pairs)

    def _labels(self, table: Table) -> dict[str, Any]:
        labels = super()._labels(table)
        return labels | term_labels(labels["feature_names"], labels["feature_columns"], self.pairs)

    def __call__(self, X: Any) -> Explanation:
        stored = super().__call__(X)
        return stored.with_info(interactions=record(self.pairs, len(self.problem.players)))


def interactions(
    model: Any, X: Any, background: Any = None, *, pairs: Any = None, **options: Any
) -> Interactions:
    """Shapley interaction values of pairs of features for the rows of `X`, with their errors.

    Under conditional dependence, the default, features that carry the same information interact
    even in an additive model. Pass `dependence="marginal"` to see what the model itself does.

    Parameters
    ----------
    model, X, background
        As in `explain`.
    pairs : list of (feature, feature) or int, optional
        The pairs to estimate, by name or position. A number asks for so many of the strongest, as
        found on some rows of the background. By default all pairs, of which the limit is 5,000.
    **options
        Those of `explain`. `tolerance` holds for the Shapley values and for each half of a pair.
        The Shapley values and the pairs each get half of `max_evaluations`.

    Returns
    -------
    Interactions
        Each line of a row's matrix adds up to that feature's Shapley value.

    Examples
    --------
    >>> import kinshap
    >>> model = lambda X: X[:, 0] * X[:, 1] + X[:, 0]
    >>> kinshap.interactions(model, [[2.0, 3.0]], [[0.0, 0.0]], dependence="marginal").values
    array([[[2., 3.],
            [3., 0.]]])
    """
    options["pairs"] = pairs
    return Interactions(explain_once(PairExplainer, model, X, background, options))
