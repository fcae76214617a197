"""From a method's estimate to the user's result."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.warning_types import ConvergenceWarning
from kinshap.explanation import Explanation
from kinshap.methods import Estimate, Stopping
from kinshap.methods.fit_error import draws_of_length
from kinshap.version import __version__


def warn_unconverged(count: int, n_rows: int, cap: int, tolerance: float | None) -> None:
    goal = (
        "sampling added little to their errors" if tolerance is None else f"tolerance={tolerance:g}"
    )
    warnings.warn(
        f"{count:,} of {n_rows:,} rows reached max_evaluations={cap:,} before "
        f"{goal}. Their errors are larger, and `converged` marks them. Raise either "
        "max_evaluations or tolerance to finish.",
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
    info = {"tolerance": stopping.bound, **info, "max_evaluations": stopping.cap}
    if estimate.hit_cap:
        count = int((~estimate.converged).sum())
        warn_unconverged(count, len(predictions), stopping.cap, info["tolerance"])

    def shaped(array: Floats, axis: int) -> Floats:
        return array.squeeze(axis) if predictions.shape[1] == 1 else array

    errors, draws = estimate.std_errors, estimate.error_draws
    if (fit := estimate.fit_draws) is not None:
        draws = np.concatenate([draws_of_length(draws, errors), fit], axis=-1)
        errors = np.sqrt(errors**2 + np.square(fit, dtype=float).sum(axis=-1))
    return Explanation(
        values=shaped(estimate.values, 2),
        std_errors=shaped(errors, 2),
        sampling_errors=None if fit is None else shaped(estimate.std_errors, 2),
        error_draws=None if draws is None else shaped(draws, 2),
        base_values=shaped(np.broadcast_to(base, predictions.shape), 1),
        predictions=shaped(predictions, 1),
        converged=estimate.converged,
        n_evaluations=estimate.n_evaluations,
        info={**info, "seed": int(stopping.seed), "version": __version__},
        **labels,
    )
