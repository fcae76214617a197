"""Pictures of how a dependence fits its background."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap.plots import fit_correlation, fit_quantiles, fit_samples
from kinshap.plots.selection import strongest
from kinshap.tables.schema import find_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.studies.dependence_fit import DependenceFit


class FitPlots:
    """`fit.plot`. Each method draws on `ax`, or on a new figure, and returns the axes.

    Features are names or positions.
    """

    def __init__(self, fit: DependenceFit) -> None:
        self._fit = fit

    def correlation(self, *, ax: Axes | None = None) -> Axes:
        """The clustered correlation matrix: real rows below the diagonal, sampled rows above."""
        return fit_correlation.draw(self._fit, ax)

    def qq(
        self,
        features: Iterable[Any] | None = None,
        *,
        max_features: int = 12,
        ax: Axes | None = None,
    ) -> Axes:
        """Sampled against real quantiles, a panel a feature. By default, those that fit worst."""
        fits = self._fit.columns
        if features is None:
            worst = strongest(np.array([fit.distance for fit in fits]), max_features)
            shown = [fits[k] for k in worst[:max_features]]
        else:
            named = [features] if isinstance(features, str | int | np.integer) else features
            shown = [fits[self._position(feature)] for feature in named]
        if not shown:
            raise ValueError("features is empty. Name a feature, or leave it out.")
        return fit_quantiles.draw(self._fit, shown, features is None, ax)

    def samples(self, x: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
        """Sampled and real rows in two features, by default two that are strongly linked."""
        # Features with many values show more, and a near copy of a feature shows little.
        detail = np.array([min(len(np.unique(values)), 30) for values in self._fit.rows[0].T])
        strength = np.abs(self._fit.correlations[0])
        appeal = (np.minimum(strength, 9 - 9 * strength) + 1e-3) * np.outer(detail, detail)
        np.fill_diagonal(appeal, -1)
        first, second = (None if given is None else self._position(given) for given in (x, y))
        if first is None:
            first = int((appeal.max(axis=1) if second is None else appeal[second]).argmax())
        if second is None:
            second = int(appeal[first].argmax())
        return fit_samples.draw(self._fit, first, second, ax)

    def _position(self, feature: Any) -> int:
        names = self._fit.names
        if isinstance(feature, int | np.integer) and -len(names) <= feature < len(names):
            return int(feature) % len(names)
        return find_columns([str(feature)], names, "The background")[0]
