"""A dot for each row and feature."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.scales import as_ranks
from kinshap.plots.selection import sample_rows, strongest_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_MAX_ROWS = 3000
_BINS = 120
_HALF_HEIGHT = 0.38


def draw(explanation: Explanation, max_features: int, ax: Axes | None) -> Axes:
    shown = explanation.fold(strongest_features(explanation, max_features))
    sample = shown[sample_rows(shown.values, _MAX_ROWS)]
    labels, values = words.feature_labels(shown), sample.values
    ax = canvas.line_axes(ax, labels, 0.4)
    canvas.zero_line(ax)
    bins = np.rint((values - values.min()) / (np.ptp(values) or 1) * _BINS).astype(int)
    heights = np.column_stack([line + _offsets(column) for line, column in enumerate(bins.T)])
    ranks = np.column_stack([as_ranks(sample.feature_data(n)) for n in sample.feature_names])
    ordered = ~np.isnan(ranks)
    style: dict[str, Any] = {
        "s": np.interp(len(sample), [20, 300, _MAX_ROWS], [26, 10, 5]),
        "linewidths": 0,
        "rasterized": values.size > canvas.MAX_VECTOR_DOTS,
    }
    notes = words.sample_note(len(sample), len(shown))
    colors = {"c": ranks.ravel(), "cmap": canvas.low_to_high(), "vmin": 0, "vmax": 1}
    dots = ax.scatter(values.ravel(), heights.ravel(), plotnonfinite=True, **colors, **style)
    if not ordered.all():
        notes.append("Grey: missing, or without an order (labels, groups, sums).")
    if ordered.any():
        canvas.color_bar(ax, dots, "Data value, by rank").set_ticks([0, 1], labels=["low", "high"])
    notes += words.error_notes(explanation, bars=False) + words.caveats(shown, labels)
    title = "Shapley values of each row"
    return canvas.caption(ax, title, words.subtitle(shown), words.value_label(shown), notes)


def _offsets(bins: Any) -> Floats:
    """Dots in one bin stack outwards from the line, to each side in turn."""
    order = np.argsort(bins, kind="stable")
    place = np.empty(len(bins), dtype=int)
    place[order] = np.arange(len(bins)) - np.searchsorted(bins[order], bins[order])
    steps = (place + 1) // 2 * np.where(place % 2, 1, -1)
    return steps * _HALF_HEIGHT / max(np.abs(steps).max(), 4)
