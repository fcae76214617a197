"""Plots of every row's value of the strongest features: the beeswarm and the heatmap."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.data import as_ranks, sample_rows, strongest_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_BEESWARM_ROWS = 3000
_BINS = 120
_HALF_HEIGHT = 0.38
_HEATMAP_ROWS = 400
_TICKS = 5


def draw_beeswarm(explanation: Explanation, max_features: int, ax: Axes | None) -> Axes:
    shown = explanation.fold(strongest_features(explanation, max_features))
    sample = shown[sample_rows(shown.values, _BEESWARM_ROWS)]
    labels, values = words.feature_labels(shown), sample.values
    ax = canvas.line_axes(ax, labels, 0.4)
    canvas.zero_line(ax)
    bins = np.rint((values - values.min()) / (np.ptp(values) or 1) * _BINS).astype(int)
    heights = np.column_stack([line + _offsets(column) for line, column in enumerate(bins.T)])
    ranks = np.column_stack([as_ranks(sample.feature_data(n)) for n in sample.feature_names])
    ordered = ~np.isnan(ranks)
    style: dict[str, Any] = {
        "s": np.interp(len(sample), [20, 300, _BEESWARM_ROWS], [26, 10, 5]),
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


def draw_heatmap(explanation: Explanation, max_features: int, ax: Axes | None) -> Axes:
    shown = explanation.fold(strongest_features(explanation, max_features))
    labels = words.feature_labels(shown)
    rows = np.argsort(shown.predictions, kind="stable")[_evenly(len(shown), _HEATMAP_ROWS)]
    values = shown.values[rows]
    sizes = np.abs(values)
    # A few outliers would otherwise leave the rest of the picture white.
    limit = np.quantile(sizes, 0.995, method="higher") or sizes.max() or 1.0
    colors = canvas.lowers_to_raises()

    ax = canvas.line_axes(ax, labels)
    ax.grid(visible=False)
    image = ax.imshow(
        values.T, colors, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    for line in range(1, len(labels)):
        ax.axhline(line - 0.5, color="white", linewidth=1.5)
    ticks = _evenly(len(rows), _TICKS)
    ax.set_xticks(ticks, _distinct_numbers(shown.predictions[rows[ticks]]))
    extend = "both" if sizes.max() > limit else "neither"
    canvas.color_bar(ax, image, words.value_label(shown), extend=extend)
    notes = words.error_notes(shown, bars=False) + words.caveats(shown, labels)
    if len(rows) < len(shown):
        notes.insert(0, f"{len(rows)} of {len(shown):,} rows are drawn, evenly spaced by rank.")
    xlabel = "Rows, in the order of their predictions (marked)"
    return canvas.caption(ax, "Shapley values across rows", words.subtitle(shown), xlabel, notes)


def _evenly(size: int, most: int) -> np.ndarray:
    return np.rint(np.linspace(0, size - 1, min(size, most))).astype(int)


def _distinct_numbers(numbers: np.ndarray) -> list[str]:
    """The fewest digits that tell the numbers apart."""
    for digits in range(3, 11):
        texts = [words.number(number, digits) for number in numbers]
        if len(set(texts)) == len(set(numbers)):
            break
    return texts
