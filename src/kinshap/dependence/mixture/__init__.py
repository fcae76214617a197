"""A mixture over normal scores, categories and gaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap.dependence.background import Background
from kinshap.dependence.base import Dependence, NotApplicable, Sampler
from kinshap.dependence.mixture.components import Estimator
from kinshap.dependence.mixture.fitting import fit_components, fitting_rows, order_labels
from kinshap.dependence.mixture.sampler import MixtureSampler
from kinshap.dependence.mixture.variables import Variables

__all__ = ["Mixture"]

MAX_COLUMNS = 1000
MAX_COMPONENTS = 256


@dataclass(frozen=True, kw_only=True)
class Mixture(Dependence):
    """A mixture of normal copulas for any mix of numbers, categories and gaps.

    It draws only values that the background has. By default held-out rows choose the number of
    components. `n_components` asks for a number instead; a small background may support fewer.
    """

    n_components: int | None = None

    name = "mixture"

    def __post_init__(self) -> None:
        size = self.n_components
        whole = isinstance(size, int | np.integer) and not isinstance(size, bool)
        if size is not None and not (whole and 1 <= size <= MAX_COMPONENTS):
            raise ValueError(
                f"n_components is {size!r}. Pass a whole number from 1 to {MAX_COMPONENTS}, or "
                "None to choose it from the data."
            )

    def fit(self, background: Background, seed: int) -> Sampler:
        if (n_varying := np.count_nonzero(~background.constant)) > MAX_COLUMNS:
            raise NotApplicable(
                f'dependence="mixture" takes at most {MAX_COLUMNS:,} columns that vary, and the '
                f'background has {n_varying:,}. Use dependence="marginal".'
            )
        rng = np.random.default_rng(seed)
        variables = Variables(background)
        rows = fitting_rows(background, variables, rng)
        estimator = Estimator(variables)
        order_labels(estimator, variables, rows, rng)
        size = None if self.n_components is None else int(self.n_components)
        components = fit_components(estimator, rows, size, rng)
        return MixtureSampler(background, variables, estimator, components, rows)
