"""From a method's estimate to the user's result."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.explanation import Explanation
from kinshap.methods import Estimate, Stopping
from kinshap.version import __version__


class ConvergenceWarning(UserWarning):
    """Some rows used up `max_evaluations` before their errors were within the tolerance."""


def warn_unconverged(count: int, n_rows: int, cap: int, tolerance: float) -> None:
    warnings.warn(
        f"{count:,} of {n_rows:,} rows reached max_evaluations={cap:,} before "
        f"tolerance={tolerance:g}. Their errors are larger, and `converged` marks them. Raise "
        "either option to finish.",
        ConvergenceWarning,
        stacklevel=3,
    )


def build_explanation(
    estimate: Estimate,
    base: Floats,
    predictions: Floats,
    stopping: Stopping,
    info: dict[str, Any],
    **labels: Any,
) -> Explanation:
    """The result, without an axis for a single output. Warns once if any row hit the cap."""
    if estimate.hit_cap:
        count = int((~estimate.converged).sum())
        warn_unconverged(count, len(predictions), stopping.cap, stopping.tolerance)

    def shaped(array: Floats, axis: int) -> Floats:
        return array.squeeze(axis) if predictions.shape[1] == 1 else array

    draws = estimate.error_draws
    options = {"tolerance": stopping.tolerance, "max_evaluations": stopping.cap}
    return Explanation(
        values=shaped(estimate.values, 2),
        std_errors=shaped(estimate.std_errors, 2),
        error_draws=None if draws is None else shaped(draws, 2),
        base_values=shaped(np.broadcast_to(base, predictions.shape), 1),
        predictions=shaped(predictions, 1),
        converged=estimate.converged,
        n_evaluations=estimate.n_evaluations,
        info={**info, **options, "seed": int(stopping.seed), "version": __version__},
        **labels,
    )
