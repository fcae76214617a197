"""The route that predicts the values of usual rows, and samples the others."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import Workers, current_workers
from kinshap.engine.amortized.errors import ErrorModel
from kinshap.engine.amortized.examples import HELD_OUT_ROWS, sample_examples
from kinshap.engine.amortized.learner import Learned, Learner, inverse
from kinshap.engine.problem import Problem
from kinshap.engine.routes import SampledRoute
from kinshap.methods import Amortized, Estimate
from kinshap.results.learned import measure_fidelity

LEAST_OBSERVATIONS = 400
MOST_VALUES = 512


def obstacle_to_learning(problem: Problem) -> str | None:
    """Why its values are better sampled, if they are."""
    background = problem.background
    # Finding the subjects takes time, which the advice of a progress bar is not worth.
    n_units = background.n_observations if isinstance(problem.method, Amortized) else np.inf
    if min(n_units, len(background.weights)) < LEAST_OBSERVATIONS:
        return f"The background has fewer than {LEAST_OBSERVATIONS} distinct, independent rows."
    if len(np.unique(problem.players.of_column[~background.constant])) < 2:
        return "Fewer than two features vary."
    if not problem.scale.any():
        return "The model is constant on the background."
    if len(problem.players.of_column) * len(problem.base) > MOST_VALUES:
        return f"The columns times the outputs are more than {MOST_VALUES}."
    return None


class AmortizedRoute(SampledRoute):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.method, Amortized)
        self.evaluations_per_row, self.learns = 1.0, True
        rng = np.random.default_rng([int(problem.stopping.seed), *b"amortized"])
        count, outer = int(problem.method.n_examples), current_workers()
        with Workers(
            outer.n_threads,
            rows=count + HELD_OUT_ROWS,
            progress=outer.progress,
            label="Learning",
            shared=False,
        ):
            examples, held_out = sample_examples(problem, count, rng)
            self._learner = Learner(problem, examples, rng)
        learned = self._learner.predict(held_out.rows, held_out.predictions)
        usual, found = learned.usual, held_out.estimate
        learned = Learned(learned.values[usual], learned.misses[usual], usual[usual])
        fit_draws = None if found.fit_draws is None else found.fit_draws[usual]
        sampled = replace(
            found,
            values=found.values[usual],
            std_errors=found.std_errors[usual],
            fit_draws=fit_draws,
        )
        self._errors = ErrorModel(learned, sampled)
        self._fidelity = measure_fidelity(learned.values, sampled.values, sampled.std_errors)
        self._tolerance = problem.stopping.tolerance
        if self._tolerance is None:
            # A sampled row need only be as accurate as the usual learned one.
            errors = self._errors.estimate(learned).std_errors * inverse(problem.scale)
            usual_error = float(np.median(errors.max(axis=(1, 2))))
            self._tolerance = max(problem.stopping.bound, usual_error)
        self._sampling = SampledRoute(problem.with_method(tolerance=self._tolerance))

    def widened(self, problem: Problem) -> AmortizedRoute:
        """With what was learned, so that one row's new label changes no other row's values."""
        route = copy(self)
        SampledRoute.__init__(route, problem)
        route._sampling = SampledRoute(problem.with_method(tolerance=self._tolerance))
        return route

    def solve(self, rows: Floats, predictions: Floats) -> Estimate:
        learned = self._learner.predict(rows, predictions)
        estimate, usual = self._errors.estimate(learned), learned.usual
        if (tolerance := self.problem.stopping.tolerance) is not None:
            usual &= (estimate.std_errors <= tolerance * self.problem.scale).all(axis=(1, 2))
        current_workers().advance(int(usual.sum()))
        if len(others := np.flatnonzero(~usual)):
            for draws in (estimate.error_draws, estimate.fit_draws):
                if draws is not None:
                    draws[others] = 0
            sampled = self._sampling.solve(np.asfortranarray(rows[others]), predictions[others])
            estimate.place(others, np.arange(len(self.problem.players)), sampled)
        return estimate

    def describe(self, estimate: Estimate) -> dict[str, Any]:
        n_sampled = int(np.count_nonzero(estimate.n_evaluations))
        return {
            "method": Amortized.name,
            "tolerance": self.problem.stopping.tolerance,
            "fidelity": self._fidelity,
            "row_counts": {"learned": len(estimate.values) - n_sampled, "sampled": n_sampled},
        }
