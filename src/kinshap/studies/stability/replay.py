"""Explaining the same rows again, with all work done once that the background doesn't change."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import Workers
from kinshap.dependence import Background, SamplingHints
from kinshap.dependence.marginal import MarginalSampler
from kinshap.engine.fit import Fit
from kinshap.engine.reporting import absorb_rounding
from kinshap.engine.shortcuts import Route, Setting, plan_route
from kinshap.engine.shortcuts.sampled import SampledRoute
from kinshap.engine.shortcuts.split import SplitRoute
from kinshap.engine.shortcuts.trees import ExactTreeRoute
from kinshap.methods import Auto, Stopping
from kinshap.trees.exact.marginal import MarginalTreeValues

_LEAST_CAP = 4096


class Runs(NamedTuple):
    values: list[Floats]
    """(rows, features, outputs) from two independent runs, or from one that is exact."""
    base: Floats

    def towards(self, centre: Runs, share: float) -> Runs:
        """With only a share of their distance from the centre."""
        middle = np.mean(centre.values, axis=0)
        values = [middle + share * (run - middle) for run in self.values]
        return Runs(values, centre.base + share * (self.base - centre.base))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Run(Setting):
    """The tolerance stays a share of the whole's scale: a few rows may have next to none."""

    whole_scale: Floats

    @cached_property
    def scale(self) -> Floats:
        return self.whole_scale


class Replay:
    """An explainer's fit, tied to some rows."""

    def __init__(self, fitted: Fit, X: Any) -> None:
        self._setting, self._method, self._info = fitted.setting, fitted.method, fitted.info
        self.filling = fitted.filling
        table = self.background.schema.encode(X, "X")
        with Workers() as workers:
            self._predictions, route, _ = fitted.route_for(table, workers)
        if isinstance(route, SplitRoute):
            # Resamples are planned for all rows at once, so all take the general path.
            route = SampledRoute(route.setting, route.sampler, route.method)
        self._rows, self._route = table.matrix, route
        self._compilation = fitted.for_model(route.setting.model).compilation

    @property
    def background(self) -> Background:
        return self._setting.background

    @property
    def outputs(self) -> Floats:
        """(distinct background rows, outputs)"""
        return self._setting.outputs

    @property
    def scale(self) -> Floats:
        return self._setting.scale

    @property
    def n_rows(self) -> int:
        return len(self._rows)

    @property
    def has_closed_form(self) -> bool:
        return not isinstance(self._route, SampledRoute)

    @property
    def samples_a_mean(self) -> bool:
        """Whether the values are a mean over background rows, sampled in kinshap's own way."""
        is_marginal = isinstance(self.filling.sampler, MarginalSampler)
        return is_marginal and isinstance(self._method, Auto) and not self.has_closed_form

    @property
    def calls_model(self) -> bool:
        """Whether runs call the user's own code, which may not be safe on threads."""
        return self._route.evaluator != "trees" or not self._compilation.evaluator.thread_safe

    @property
    def info(self) -> dict[str, Any]:
        names = {
            "feature_names": list(self.background.players.names),
            "output_names": list(self._setting.model.output_names),
        }
        return {**self._info, **names, "method": self._method.name, "n_rows": self.n_rows}

    def keep_rows(self, rows: Ints) -> None:
        self._rows = np.asfortranarray(self._rows[rows])
        self._predictions = self._predictions[rows]

    def effects(self, rows: slice) -> Iterator[Floats]:
        """For each feature, (background rows, outputs) what its value there does to the output.

        That is measured against the value of one explained row with a middling prediction.
        """
        model, players = self._route.setting.model, self.background.players
        anchor = self._rows[np.argsort(self._predictions[:, 0], kind="stable")[self.n_rows // 2]]
        for player in range(len(players)):
            changed, columns = self.background.matrix[rows].copy("F"), players.columns(player)
            changed[:, columns] = anchor[columns]
            yield self.outputs[rows] - model.predict_table(
                changed, "the background with one change"
            )

    def whole(self, seed: int, tolerance: float) -> Runs:
        """The explanation against the whole background."""
        return self._solve(self._route, self._run(self.background, self.outputs), seed, tolerance)

    def resampled(self, counts: Ints | Floats, seed: int, tolerance: float) -> Runs:
        """The explanation against a background with each distinct row so many times."""
        whole, drawn = self.background, np.flatnonzero(counts)
        size, copies = float(counts.sum()), self._copies(counts)
        drawn = drawn.repeat(copies[drawn])
        weights = counts[drawn] / copies[drawn] / size
        background = replace(whole.take(drawn), weights=weights, size=size)
        setting = self._run(background, self.outputs[drawn])
        route = self._replan(setting, self._setting.hints.take(drawn), seed)
        return self._solve(route, setting, seed, tolerance)

    def _copies(self, counts: Ints | Floats) -> Ints:
        """(distinct rows,) How often a resample lists each row that it drew.

        A fit takes a repeated row for one observation, so as not to learn it by heart. `Empirical`
        would then reach for more neighbours than among as many new rows, and vary less. So for it
        each draw is listed, apart from the repeats that the whole background has itself.
        """
        if self.filling.dependence is None or not self.filling.dependence.counts_neighbours:
            return np.ones(len(counts), dtype=int)
        own = np.maximum(self.background.weights * self.background.size, 1)
        return np.rint(counts / own).astype(int).clip(1)

    def _run(self, background: Background, outputs: Floats) -> Setting:
        whole = self._route.setting
        return _Run(whole.model, background, outputs, whole.stopping, whole_scale=self.scale)

    def _replan(self, setting: Setting, hints: SamplingHints, seed: int) -> Route:
        background = setting.background
        if isinstance(self._route, ExactTreeRoute):
            route = copy(self._route)
            assert isinstance(route.algorithm, MarginalTreeValues)
            route.algorithm = route.algorithm.against(background.matrix, background.weights)
            route.setting = setting
            return route
        assert self.filling.dependence is not None
        sampler = self.filling.dependence.fit(background, seed).with_hints(hints)
        planned = plan_route(setting, sampler, self._method, self._compilation)
        # The trees were checked on these rows already.
        if (
            self._route.evaluator == "trees"
            or planned.reproduces(self._rows, self._predictions).all()
        ):
            return planned
        return SampledRoute(setting, sampler, self._method)

    def _solve(self, route: Route, setting: Setting, seed: int, tolerance: float) -> Runs:
        route, runs = copy(route), []
        with Workers() as workers:
            for run_seed in (2 * seed, 2 * seed + 1):
                route.setting = replace(setting, stopping=self._stopping(run_seed, tolerance))
                estimate = route.solve(self._rows, self._predictions, workers)
                if self._method.adds_up:
                    absorb_rounding(estimate, self._predictions - route.base)
                runs.append(estimate.values)
                if not estimate.std_errors.any():
                    break
        return Runs(runs, route.base)

    def _stopping(self, seed: int, tolerance: float) -> Stopping:
        """No row is worth chasing past the usual cost, since its error is measured and removed."""
        stopping = replace(self._setting.stopping, seed=seed, tolerance=tolerance)
        if stopping.max_evaluations is not None or not isinstance(self._method, Auto):
            return stopping
        usual = max(stopping.usual_evaluations, _LEAST_CAP, 128 * len(self.background.players))
        return replace(stopping, max_evaluations=int(min(usual, stopping.cap)))
