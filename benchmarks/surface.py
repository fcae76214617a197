"""Every axis of the product, beside the fastest Python peer at equal error.

Usage: python benchmarks/surface.py TABULAR_FOLDER [AXIS ...] [--only TEXT ...] [--no-peers]

A cell is "model; dependence; rows × features on background rows; container". Set-up is counted,
and imports and compilation are not.

- Seconds: `kinshap.explain`, at the default tolerance unless the cell names another.
- Overhead: the share of a run on one thread that is not spent evaluating the model, in its own
  form or kinshap's. The exact tree algorithms count as evaluating it.
- The peer is the one with the lowest ratio: its time over kinshap's at the loosest tolerance at
  which kinshap's error is no larger. Errors are those of the first rows, against kinshap's values
  from another seed at a tolerance of 0.005; black_box.py has a truth that is independent of it.
  ≈ marks a time that is extrapolated from fewer rows.

It exits with 1 if a peer is faster, or if ten times the input takes over twelve times as long.
"""

import argparse
import logging
import os
import sys
import time
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
from measuring import print_header, print_row, relative_error, timed, warm_timed
from surface_cells import AXES, SCALED, Job
from surface_peers import JUDGED_ROWS, run_peers

from kinshap.engine.routes import ExactTreeRoute
from kinshap.models import Model
from kinshap.models.compiled.additive import AdditiveEvaluator
from kinshap.models.compiled.layers import TermSum
from kinshap.models.compiled.trees import TreeEvaluator

EVALUATING = [
    (Model, "_call"),
    (AdditiveEvaluator, "predict"),
    (AdditiveEvaluator, "finish"),
    (TermSum, "along"),
    (TreeEvaluator, "predict"),
    (ExactTreeRoute, "solve"),
]
TOLERANCES = 0.32 * 0.5 ** np.arange(7)
ROUNDING = 1e-4
MOST_GROWTH = 12


@contextmanager
def evaluations():
    """Yields a list that gets the start and end of each evaluation."""
    spans = []

    def watched(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spans.append((start, time.perf_counter()))
            return result

        return call

    with ExitStack() as stack:
        for owner, name in EVALUATING:
            stack.enter_context(patch.object(owner, name, watched(getattr(owner, name))))
        yield spans


def overhead(job):
    with evaluations() as spans:
        seconds = timed(partial(job.explain, n_jobs=1))[1]
    evaluating = reached = 0.0
    for start, end in sorted(spans):
        evaluating += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return 1 - evaluating / seconds


class Race:
    """kinshap beside the peers of one job."""

    def __init__(self, job, seconds):
        self.job, self.few = job, job.first(JUDGED_ROWS)
        self.seconds = {job.cell.tolerance: seconds}
        self.error = cache(self._error)

    def _error(self, tolerance):
        runs = [self.few.explain(tolerance=tolerance, seed=seed) for seed in range(2)]
        return np.mean([relative_error(run.values, self.truth.values) for run in runs])

    def own_seconds(self, error):
        tolerance = self.job.cell.tolerance
        if self.truth.std_errors.any() or (error > ROUNDING and self.truth.n_evaluations.any()):
            tolerance = next((t for t in TOLERANCES if self.error(t) <= error), TOLERANCES[-1])
        if tolerance not in self.seconds:
            self.seconds[tolerance] = warm_timed(partial(self.job.explain, tolerance=tolerance))[1]
        return self.seconds[tolerance]

    def closest(self):
        """The lowest ratio, and the cells that describe it."""
        n_rows, found, runs = self.job.cell.rows, [], run_peers(self.job)
        if runs:
            self.truth = self.few.explain(tolerance=TOLERANCES[-1], seed=99)
        for run in filter(None, runs):
            error = relative_error(run.values[:JUDGED_ROWS], self.truth.values)
            ours, theirs = self.own_seconds(error), run.seconds(n_rows)
            mark = "≈ " * (run.n_timed < n_rows)
            cells = ["exact" if error <= ROUNDING else f"{error:.2f}", mark + figure(theirs)]
            found.append(
                (theirs / ours, [run.peer, *cells, figure(ours), f"{figure(theirs / ours)}×"])
            )
        return min(found, default=(np.inf, ["every peer fails" if runs else "no peer"] + [""] * 4))


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.2g}" if number < 1 else f"{number:.3g}"


def warm_up(job):
    job.first(100).explain(tolerance=0.3)


def time_axis(axis, jobs, with_peers):
    """Prints a table, and yields the cells in which a peer is faster."""
    titles = ["Closest peer", "Its error", "Its seconds", "kinshap's at that error", "Ratio"]
    print_header(axis.capitalize(), "Seconds", "Overhead", *titles * with_peers)
    for job in jobs:
        warm_up(job)
        seconds = warm_timed(job.explain)[1]
        ratio, cells = Race(job, seconds).closest() if with_peers else (np.inf, [])
        print_row(job.cell, figure(seconds), f"{overhead(job):.0%}", *cells)
        if ratio < 1:
            yield f"{cells[0]} is faster: {job.cell}"


def time_growth(cells, make_job):
    """Prints a table, and yields the cells that grow too fast."""
    print_header("Growth", "Seconds", "Ten times the rows", "Ten times the background")
    for cell in cells:
        warm_up(job := make_job(cell))
        seconds, growth = warm_timed(job.explain)[1], []
        for size in ("rows", "background"):
            larger = make_job(replace(cell, **{size: 10 * getattr(cell, size)}))
            growth.append(warm_timed(larger.explain)[1] / seconds)
            if growth[-1] > MOST_GROWTH:
                yield f"Ten times the {size} take {growth[-1]:.1f} times as long: {cell}"
        print_row(cell, figure(seconds), *(f"{ratio:.1f}×" for ratio in growth))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="the folder that holds TABLE.parquet")
    parser.add_argument("axes", nargs="*", help=f"any of {', '.join(AXES)} and growth")
    parser.add_argument("--only", nargs="+", default=[""], help="cells with any of these texts")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    every, misses = AXES | {"growth": SCALED}, []
    with TemporaryDirectory() as scratch:
        make_job = partial(Job, folder=options.folder, scratch=Path(scratch))
        for axis in options.axes or every:
            cells = [c for c in every[axis] if any(text in str(c) for text in options.only)]
            if cells and axis == "growth":
                misses += time_growth(cells, make_job)
            elif cells:
                misses += time_axis(axis, map(make_job, cells), not options.no_peers)
    print("", *(f"- {miss}" for miss in misses), sep="\n")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
