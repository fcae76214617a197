"""Explaining the same rows many times, in parallel, without repeating work that still holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pickle import PicklingError
from typing import Any, Literal, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import Workers, count_threads, one_thread
from kinshap.dependence import Committee
from kinshap.engine.planner import PlannedRows, Planner
from kinshap.engine.problem import Problem
from kinshap.methods import Auto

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


class _RefittedCommittee(Committee):
    """A resample needs no error bar of its own, so one pair of halves does for each kind."""

    least_pairs = 1


class Replay:
    """A planned problem, tied to some rows."""

    def __init__(self, planner: Planner, X: Any) -> None:
        self.rows = planner.prepare(planner.problem.schema.encode(X, "X"))
        self.problem = self.rows.problem

    @property
    def n_rows(self) -> int:
        return len(self.rows.matrix)

    @property
    def samples_a_mean(self) -> bool:
        """Whether the values are a mean over background rows, sampled in kinshap's own way."""
        sampler, method = self.problem.sampler, self.problem.method
        is_mean = sampler is not None and sampler.ignores_known
        return is_mean and isinstance(method, Auto) and not self.rows.has_closed_form

    @property
    def info(self) -> dict[str, Any]:
        problem = self.problem
        return problem.info | {
            "feature_names": list(problem.players.names),
            "output_names": list(problem.model.output_names),
            "method": problem.method.name,
            "n_rows": self.n_rows,
        }

    def effects(self, rows: slice) -> Iterator[Floats]:
        """For each feature, (background rows, outputs) what its value there does to the output.

        That is measured against the value of one explained row with a middling prediction.
        """
        model, players = self.problem.model, self.problem.players
        anchor = self.rows.matrix[
            np.argsort(self.rows.predictions[:, 0], kind="stable")[self.n_rows // 2]
        ]
        for player in range(len(players)):
            changed = self.problem.background.matrix[rows].copy("F")
            changed[:, players.columns(player)] = anchor[players.columns(player)]
            outputs = model.predict_table(changed, "the background with one change")
            yield self.problem.outputs[rows] - outputs

    def whole(self, seed: int, tolerance: float) -> Runs:
        """The explanation against the whole background."""
        return self._solve(self.rows, seed, tolerance)

    def resampled(self, counts: Ints | Floats, seed: int, tolerance: float) -> Runs:
        """The explanation against a background with each distinct row so many times."""
        whole, drawn = self.problem.background, np.flatnonzero(counts)
        size, copies = float(counts.sum()), self._copies(counts)
        drawn = drawn.repeat(copies[drawn])
        background = replace(
            whole.take(drawn), weights=counts[drawn] / copies[drawn] / size, size=size
        )
        problem = self.problem
        if isinstance(chosen := problem.dependence, Committee):
            problem = replace(
                problem, dependence=_RefittedCommittee(chosen.members, chosen.weights)
            )
        problem = problem.with_background(background, drawn, seed)
        return self._solve(self.rows.under(problem), seed, tolerance)

    def _copies(self, counts: Ints | Floats) -> Ints:
        """(distinct rows,) How often a resample lists each row that it drew.

        A fit takes a repeated row for one observation, so as not to learn it by heart. `Empirical`
        would then reach for more neighbours than among as many new rows, and vary less. So for it
        each draw is listed, apart from the repeats that the whole background has itself.
        """
        if self.problem.dependence is None or not self.problem.dependence.counts_neighbours:
            return np.ones(len(counts), dtype=int)
        own = np.maximum(self.problem.background.weights * self.problem.background.size, 1)
        return np.rint(counts / own).astype(int).clip(1)

    def _solve(self, rows: PlannedRows, seed: int, tolerance: float) -> Runs:
        runs = []
        for run_seed in (2 * seed, 2 * seed + 1):
            with Workers():
                estimate = rows.under(_at_usual_cost(rows.problem, run_seed, tolerance)).solve()
            runs.append(estimate.values)
            if not estimate.std_errors.any():
                break
        return Runs(runs, rows.route.base)


def _at_usual_cost(problem: Problem, seed: int, tolerance: float) -> Problem:
    """No row is worth chasing past the usual cost, since its error is measured and removed."""
    problem = problem.with_method(seed=seed, tolerance=tolerance)
    stopping = problem.stopping
    if stopping.max_evaluations is not None or not isinstance(problem.method, Auto):
        return problem
    usual = max(stopping.usual_evaluations, _LEAST_CAP, 128 * len(problem.players))
    return problem.with_method(max_evaluations=int(min(usual, stopping.cap)))


class _OnOneThread:
    """Workers then don't compete, and BLAS and OpenMP sum in one order wherever a run lands."""

    def __init__(self, task: Callable[[Any], Any]) -> None:
        self.task, self.pools = task, ThreadpoolController()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnOneThread, (self.task,)

    def __call__(self, item: Any) -> Any:
        with one_thread(self.pools):
            return self.task(item)


def run_all(
    task: Callable[[Any], Any],
    items: Iterable[Any],
    n_jobs: int | None,
    prefer: Literal["threads", "processes"] | None,
) -> Iterator[Any]:
    """Yield task(item) in order. `joblib.parallel_config` can choose another back end.

    With no preference, the work is too short to be worth starting workers that weren't asked for.
    Those of a Dask client are running already.
    """
    backend, configured = get_active_backend(prefer=prefer)
    default = configured or (-1 if prefer or hasattr(backend, "client") else 1)
    parallel = Parallel(
        default if n_jobs is None else count_threads(n_jobs),
        prefer=prefer,
        return_as="generator" if backend.supports_return_generator else "list",
        # Shared arrays would be read-only, and every kernel would be compiled again for them.
        max_nbytes=None,
    )
    limited = _OnOneThread(task)
    try:
        with one_thread(limited.pools):
            yield from parallel(delayed(limited)(item) for item in items)
    except PicklingError as error:
        raise TypeError(
            "The model can't be pickled, so it can't be sent to worker processes. Pass n_jobs=1."
        ) from error
